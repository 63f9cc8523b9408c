"""What a real federation needs beside the app: keys, start scripts, a front, and upkeep."""
