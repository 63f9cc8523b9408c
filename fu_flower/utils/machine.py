"""Using this machine: how much memory is free, and spreading work over its cores in forks."""

import gc
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil

_CGROUP = Path("/sys/fs/cgroup")
T = TypeVar("T")
_MOST_FORKS = 8
_inherited: list[Callable[[], Any]] = []


def free_memory() -> int:
    """Return the available memory in bytes, within the container's limit if there is one."""
    free = int(psutil.virtual_memory().available)
    with suppress(OSError, ValueError, KeyError):
        used = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())
        free = min(free, int((_CGROUP / "memory.max").read_text()) - int(used["anon"]))
    return max(free, 0)


def total_memory() -> int:
    """Return this machine's memory in bytes, or the container's limit if that is lower."""
    total = int(psutil.virtual_memory().total)
    with suppress(OSError, ValueError):
        return min(total, int((_CGROUP / "memory.max").read_text()))
    return total


def fits_in_memory(size: int) -> bool:
    """Return whether a copy of `size` bytes for each core takes under half the free memory."""
    return size * (os.cpu_count() or 1) < free_memory() // 2


@contextmanager
def without_collection() -> Iterator[None]:
    """Pause the garbage collector within the block."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def call_in_forks(calls: Sequence[Callable[[], T]]) -> list[T]:
    """Return each call's result. Only the results are pickled, and no call may use PyTorch.

    Forks are safe only on Linux, so elsewhere the calls are made here.
    """
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    if (count := min(cores, len(calls) // 2, _MOST_FORKS)) < 2:
        return [call() for call in calls]
    forks = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(count, forks, _inherited.extend, (calls,)) as pool:
        return list(pool.map(_call, range(len(calls))))


def _call(position: int) -> Any:
    return _inherited[position]()
