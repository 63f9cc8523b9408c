"""The file through which the ServerApp tells `fu` its progress and how it ended.

Flower's own status says only that a run failed, and `flwr run` exits with 0 even then.
"""

import json
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import BinaryIO

from fu_flower.utils.errors import BadInput, FuError, RunFailed, describe
from fu_flower.utils.progress import Event, emit, listening


class Vanished(RunFailed):
    """The ServerApp is gone, and did not say how its job ended."""


@contextmanager
def reporting(path: Path) -> Iterator[None]:
    """Append this process's events to `path`, and then the outcome of the block."""
    with path.open("a", encoding="utf-8", buffering=1) as file:

        def write(line: object) -> None:
            file.write(json.dumps(line) + "\n")

        try:
            with listening(lambda event: write(asdict(event))):
                yield
        except Exception as error:
            if not isinstance(error, FuError):
                with suppress(OSError):  # The log may be on the disk that is full.
                    traceback.print_exc()  # Now, before `fu` ends this process.
            status = error.exit_status if isinstance(error, FuError) else 1
            write({"exit": status, "text": describe(error)})
            raise
        write({"exit": 0})


def follow(file: BinaryIO, is_alive: Callable[[], bool], log_file: Path) -> None:
    """Show the events of `file` until its job is done, or raise the error that ended it."""
    while True:
        alive = is_alive()
        if _relay(file):
            return
        if not alive:
            raise Vanished(
                f"Flower ended before the job did; {log_file} has its output. "
                "Repeat the command to resume."
            )
        time.sleep(0.05)


def _relay(file: BinaryIO) -> bool:
    """Emit the new events of `file` here. Return whether the job is done, or raise its error."""
    while (line := file.readline()).endswith(b"\n"):
        content = json.loads(line)
        if "exit" not in content:
            emit(Event(**content))
        elif content["exit"]:
            raise (BadInput if content["exit"] == BadInput.exit_status else RunFailed)(
                content["text"]
            )
        else:
            return True
    file.seek(-len(line), 1)
    return False
