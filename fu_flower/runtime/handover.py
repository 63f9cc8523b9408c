"""The folder through which `fu` hands a job to the ServerApp, and gets its events back.

Flower gives its run config to every site and keeps it, so that holds only this folder's path.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path

from fu_flower.utils.errors import RunFailed

CONFIG_KEY = "handover"


@dataclass(frozen=True)
class Handover:
    """A job's JSON and its events. Removing the folder withdraws a job that has not begun."""

    folder: Path

    @classmethod
    def of(cls, job: str, folder: Path) -> "Handover":
        """Put the JSON `job` into a new folder."""
        handover = cls(folder)
        folder.mkdir(parents=True)
        (folder / "job.json").write_text(job, encoding="utf-8")
        handover.events.touch()
        return handover

    @property
    def events(self) -> Path:
        """The file that the ServerApp appends to."""
        return self.folder / "events.jsonl"

    def job(self) -> str:
        """Return the job's JSON."""
        try:
            return (self.folder / "job.json").read_text(encoding="utf-8")
        except OSError as error:
            raise RunFailed(
                f"The job in {self.folder} was withdrawn, or the SuperLink cannot read it."
            ) from error

    def remove(self) -> None:
        """Delete the folder, if it is still there."""
        shutil.rmtree(self.folder, ignore_errors=True)
