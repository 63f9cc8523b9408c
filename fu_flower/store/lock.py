"""One writer at a time in a run folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import private_folder

LOCK_FILE = ".lock"


@contextmanager
def locked(run: Path) -> Iterator[None]:
    """Hold the run for writing. The system lets go of it when the process ends, however it ends."""
    lock = FileLock(private_folder(run) / LOCK_FILE, timeout=1)
    try:
        lock.acquire()
    except Timeout:
        raise BadInput(f"Another command is working on {run}. Wait for it to end.") from None
    try:
        yield
    finally:
        lock.release()


def is_locked(run: Path) -> bool:
    """Whether a process is at work on the run."""
    if not (run / LOCK_FILE).exists():
        return False
    try:
        with FileLock(run / LOCK_FILE, timeout=0):
            return False
    except Timeout:
        return True
