"""Which job holds a run, so that the same command can attach to it instead of being refused."""

from dataclasses import dataclass
from pathlib import Path

from fu_flower.runtime.control import stopped_by_ctrl_c
from fu_flower.runtime.events import follow
from fu_flower.runtime.handover import Handover
from fu_flower.store.lock import is_locked
from fu_flower.store.records import FORMAT, read_json
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import write_json
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.progress import log


@dataclass(frozen=True)
class ActiveJob:
    """The fingerprint of the job that last took a run's lock, its folder, and Flower's run id."""

    job: str
    handover: Handover
    run_id: str


def flower_log(run: Path) -> Path:
    """Return the file for Flower's own output."""
    return run / "logs" / "flower.log"


def announce(run: Path, job: str, handover: Handover, run_id: int) -> None:
    """Say that the JSON `job` holds the run's lock now, and clear away what a killed `fu` left."""
    if earlier := active_job(run):
        Handover(run / "logs" / earlier.handover.folder.name).remove()
    content = {"job": fingerprint(job), "handover": str(handover.folder), "run_id": str(run_id)}
    write_json(_file(run), {"format": FORMAT} | content)


def active_job(run: Path) -> ActiveJob | None:
    """Return what was last announced."""
    try:
        content = read_json(_file(run))
        active = ActiveJob(content["job"], Handover(Path(content["handover"])), content["run_id"])
    except (BadInput, KeyError):
        return None
    return active if active.handover.folder.name.startswith("job") else None


def attach(run: Path, job: str, link: str | None) -> bool:
    """If this very job is at work on the run, follow it to its end and return True.

    On the SuperLink `link`, Ctrl-C stops the job. A simulation stays with the `fu` that began it.
    """
    active = active_job(run)
    if not (active and active.job == fingerprint(job) and is_locked(run)):
        return False
    try:
        reader = active.handover.events.open("rb")
    except FileNotFoundError:
        return False
    log.info("This job is still running, so this command attaches to it.")
    with reader, stopped_by_ctrl_c(link, active.run_id, lambda: is_locked(run)):
        follow(reader, lambda: is_locked(run), flower_log(run))
    return True


def _file(run: Path) -> Path:
    return run / "logs" / "active.json"
