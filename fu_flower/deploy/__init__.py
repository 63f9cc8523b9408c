"""Setting up a federation across machines: keys, start scripts, a reverse proxy and upkeep."""
