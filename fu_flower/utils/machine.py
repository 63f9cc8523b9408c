"""Measuring how much of the machine's memory this process may use."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def free_memory() -> int:
    """Return the available memory in bytes, within the container's limit if there is one."""
    free = int(psutil.virtual_memory().available)
    with suppress(OSError, ValueError, KeyError):
        used = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())
        free = min(free, int((_CGROUP / "memory.max").read_text()) - int(used["anon"]))
    return max(free, 0)


def fits_in_memory(size: int) -> bool:
    """Return whether a copy of `size` bytes for each core takes under half the free memory."""
    return size * (os.cpu_count() or 1) < free_memory() // 2
