"""The folder through which `fu` passes a job to the ServerApp, and reads back its events.

Flower stores its run config and sends it to every site, so the config holds only this folder's
path. The events carry the job's progress and its outcome, because Flower's own status says only
that a run failed, and `flwr run` exits with 0 even then.
"""

import json
import shutil
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO

from fu_flower.utils.errors import BadInput, FuError, RunFailed, describe
from fu_flower.utils.progress import Event, emit, listening

CONFIG_KEY = "handover"


@dataclass(frozen=True)
class JobFolder:
    """A folder with a job's JSON and events. Removing it cancels a job that has not begun."""

    path: Path

    @classmethod
    def create(cls, job: str, path: Path) -> "JobFolder":
        """Create the folder `path`, with the JSON `job` and no events."""
        job_folder = cls(path)
        path.mkdir(0o700, parents=True)
        (path / "job.json").write_text(job, encoding="utf-8")
        job_folder.events.touch()
        return job_folder

    @property
    def events(self) -> Path:
        """The file to which the ServerApp appends its events."""
        return self.path / "events.jsonl"

    def job(self) -> str:
        """Return the job's JSON."""
        try:
            return (self.path / "job.json").read_text(encoding="utf-8")
        except OSError as error:
            raise RunFailed(
                f"The job in {self.path} was withdrawn, or the SuperLink cannot read it."
            ) from error

    def remove(self) -> None:
        """Delete the folder, if it is still there."""
        shutil.rmtree(self.path, ignore_errors=True)


class ServerAppLost(RunFailed):
    """Raised when the ServerApp has ended without writing the outcome of its job."""


@contextmanager
def writing_events(path: Path) -> Iterator[None]:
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
            raise ServerAppLost(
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
            kind = BadInput if content["exit"] == BadInput.exit_status else RunFailed
            raise kind(content["text"])
        else:
            return True
    file.seek(-len(line), 1)
    return False
