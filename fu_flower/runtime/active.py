"""Which job holds a run, so that the same command can attach to it instead of being refused."""

from dataclasses import dataclass
from pathlib import Path

from fu_flower.errors import BadInput
from fu_flower.files import write_json
from fu_flower.hashing import fingerprint
from fu_flower.progress import log
from fu_flower.runtime.events import follow
from fu_flower.store.lock import is_locked
from fu_flower.store.records import FORMAT, read_json


@dataclass(frozen=True)
class ActiveJob:
    """The fingerprint of the job that last took a run's lock, and the file of its events."""

    job: str
    events: Path


def announce(run: Path, job: str, events: Path) -> None:
    """Say that the JSON `job` holds the run's lock now."""
    write_json(_file(run), {"format": FORMAT, "job": fingerprint(job), "events": str(events)})


def active_job(run: Path) -> ActiveJob | None:
    """Return what was last announced."""
    try:
        content = read_json(_file(run))
    except BadInput:
        return None
    return ActiveJob(content["job"], Path(content["events"]))


def attach(run: Path, job: str) -> bool:
    """If this very job is at work on the run, follow it to its end and return True."""
    active = active_job(run)
    if not (
        active and active.job == fingerprint(job) and active.events.exists() and is_locked(run)
    ):
        return False
    log.info("This job is still running, so this command attaches to it.")
    with active.events.open("rb") as reader:
        follow(reader, lambda: is_locked(run), run / "logs" / "flower.log")
    return True


def _file(run: Path) -> Path:
    return run / "logs" / "active.json"
