"""Recording which job holds a run's lock, so that a repeated command can attach to that job."""

from dataclasses import dataclass
from pathlib import Path

from fu_flower.runtime.control import stopped_by_ctrl_c
from fu_flower.runtime.job_folder import JobFolder, follow
from fu_flower.store.folder import is_locked
from fu_flower.store.layout import FORMAT
from fu_flower.store.records import read_json
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import write_json
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.progress import log


@dataclass(frozen=True)
class ActiveJob:
    """The fingerprint of the job that last took a run's lock, its folder, and Flower's run id."""

    job: str
    job_folder: JobFolder
    run_id: str


def flower_log(run: Path) -> Path:
    """Return the file for Flower's own output."""
    return run / "logs" / "flower.log"


def record_active_job(run: Path, job: str, job_folder: JobFolder, run_id: int) -> None:
    """Record that the JSON `job` holds the run's lock, and remove the previous job's folder.

    That folder is still there if its `fu` was killed.
    """
    if earlier := active_job(run):
        JobFolder(run / "logs" / earlier.job_folder.path.name).remove()
    content = {"job": fingerprint(job), "handover": str(job_folder.path), "run_id": str(run_id)}
    write_json(_file(run), {"format": FORMAT} | content)


def active_job(run: Path) -> ActiveJob | None:
    """Return the job that was last recorded, or None if there is no valid record."""
    try:
        content = read_json(_file(run))
        active = ActiveJob(content["job"], JobFolder(Path(content["handover"])), content["run_id"])
    except (BadInput, KeyError):
        return None
    return active if active.job_folder.path.name.startswith("job") else None


def attach(run: Path, job: str, link: str | None) -> bool:
    """Follow `job` to its end if it is already running on `run`, and return whether it was.

    On the SuperLink `link`, Ctrl-C stops the job. A simulation stops only with its own `fu`.
    """
    active = active_job(run)
    if not (active and active.job == fingerprint(job) and is_locked(run)):
        return False
    try:
        reader = active.job_folder.events.open("rb")
    except FileNotFoundError:
        return False
    log.info("This job is still running, so this command attaches to it.")
    with reader, stopped_by_ctrl_c(link, active.run_id, lambda: is_locked(run)):
        follow(reader, lambda: is_locked(run), flower_log(run))
    return True


def _file(run: Path) -> Path:
    return run / "logs" / "active.json"
