"""What runs in the `fu` process: checking a command, starting a runtime, sweeping."""
