"""Ending a ServerApp that has outlived its SuperLink, so that it releases the run's lock.

Flower tries that with a signal to one of its own threads. A main thread that is then waiting for a
transfer never wakes to handle it, and the transfer is retried without end.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def exit_with_parent(grace: float = 15.0) -> Iterator[None]:
    """Exit this process if its parent ends and the block is still running `grace` seconds later."""
    parent, done = os.getppid(), threading.Event()

    def watch() -> None:
        while os.getppid() == parent:
            if done.wait(0.5):
                return
        if not done.wait(grace):
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
