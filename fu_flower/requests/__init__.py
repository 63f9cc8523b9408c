"""What a request names, what it resolves to, and which data it erases. Nothing here does I/O."""
