"""Spreading work that holds Python's lock over the cores, in forks of this process."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
_MOST_FORKS = 8
_inherited: list[Callable[[], Any]] = []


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
