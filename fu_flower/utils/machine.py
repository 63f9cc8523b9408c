"""The memory that this process may use."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def free_memory() -> int:
    """Return the bytes still to be had. In a container, its limit counts and not the host's."""
    free = int(psutil.virtual_memory().available)
    with suppress(OSError, ValueError, KeyError):
        used = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())
        free = min(free, int((_CGROUP / "memory.max").read_text()) - int(used["anon"]))
    return max(free, 0)


def fits_in_memory(size: int) -> bool:
    """Whether data of `size` bytes may be held by every worker of this machine at once."""
    return size * (os.cpu_count() or 1) < free_memory() // 2
