"""The commands, one module each, with a command's check beside its work.

`job.py` says what a command consists of, and `launch.py` runs it.
"""
