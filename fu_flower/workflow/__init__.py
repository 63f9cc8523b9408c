"""The steps of a command: planned and checked first, then carried out where the ServerApp runs."""
