"""Running a job on a SuperLink that is already running, and attaching to a job that goes on."""

import json
import os
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fu_flower.runtime.control import start_run, stop_run, stopped_by_ctrl_c, streaming_log
from fu_flower.runtime.job_folder import CONFIG_KEY, JobFolder, ServerAppLost, follow
from fu_flower.store.folder import is_locked
from fu_flower.store.layout import FORMAT
from fu_flower.store.records import read_json
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.files import write_json
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.progress import log

_ACTIVE_FILE = "logs/active.json"


@dataclass(frozen=True)
class _ActiveJob:
    """The fingerprint of the job that last took a run's lock, its folder, and Flower's run id."""

    job: str
    job_folder: JobFolder
    run_id: str


def submit(job: str, link: str, run: Path) -> None:
    """Run the JSON `job` on the SuperLink `link`, and show its progress until it ends.

    Ctrl-C stops the job. If `fu` is killed, the job goes on.
    """
    log.info("Sending the job to the SuperLink %s", link)
    job_folder = JobFolder.create(job, run / "logs" / f"job-{uuid.uuid4().hex}")
    try:
        _start_and_follow(job_folder, link, run)
    except BadInput:
        # The same job, sent by a `fu` that was killed a moment ago, may have got the lock first.
        if not attach(run, job, link):
            raise
    finally:
        job_folder.remove()


def attach(run: Path, job: str, link: str | None) -> bool:
    """Follow `job` to its end if it is already running on `run`, and return whether it was.

    On the SuperLink `link`, Ctrl-C stops the job. A simulation stops only with its own `fu`.
    """
    active = _active_job(run)
    if not (active and active.job == _identity(job) and is_locked(run)):
        return False
    try:
        reader = active.job_folder.events.open("rb")
    except FileNotFoundError:
        return False
    log.info("This job is still running, so this command attaches to it.")
    with reader, stopped_by_ctrl_c(link, active.run_id, lambda: is_locked(run)):
        follow(reader, lambda: is_locked(run), flower_log(run))
    return True


def flower_log(run: Path) -> Path:
    """Return the file for Flower's own output."""
    return run / "logs" / "flower.log"


def record_active_job(run: Path, job: str, job_folder: JobFolder, run_id: int) -> None:
    """Record that the JSON `job` holds the run's lock, and remove the previous job's folder.

    That folder is still there if its `fu` was killed.
    """
    if earlier := _active_job(run):
        JobFolder(run / "logs" / earlier.job_folder.path.name).remove()
    content = {"job": _identity(job), "handover": str(job_folder.path), "run_id": str(run_id)}
    write_json(run / _ACTIVE_FILE, {"format": FORMAT} | content)


@contextmanager
def exit_with_parent(grace: float = 15.0) -> Iterator[None]:
    """Exit this process if its parent ends and the block is still running `grace` seconds later.

    So a ServerApp that outlives its SuperLink releases the run's lock. Flower tries that with a
    signal, which a main thread that waits for a transfer never wakes to handle.
    """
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


def _identity(job: str) -> str:
    """Return a hash of a job, without the restarts of the schedule, which it records itself."""
    content = json.loads(job)
    for key in ("restarts", "restart-rates"):
        del content["settings"]["train"][key]
    return fingerprint(content)


def _active_job(run: Path) -> _ActiveJob | None:
    """Return the job that was last recorded, or None if there is no valid record."""
    try:
        content = read_json(run / _ACTIVE_FILE)
        folder = Path(content["handover"])
        active = _ActiveJob(content["job"], JobFolder(folder), content["run_id"])
    except (BadInput, KeyError):
        return None
    return active if folder.name.startswith("job") else None


def _start_and_follow(job_folder: JobFolder, link: str, run: Path) -> None:
    began = False

    def holds_run() -> bool:
        nonlocal began
        active = _active_job(run)
        is_ours = active is not None and active.job_folder == job_folder
        began |= is_ours
        return is_ours and is_locked(run)

    def is_alive() -> bool:
        return holds_run() or (not began and stream.poll() is None)

    with job_folder.events.open("rb") as reader:
        run_id = start_run(link, {CONFIG_KEY: str(job_folder.path)})
        with (
            stopped_by_ctrl_c(link, run_id, holds_run),
            streaming_log(link, run_id, flower_log(run)) as stream,
        ):
            try:
                follow(reader, is_alive, flower_log(run))
            except ServerAppLost:
                stop_run(link, run_id)
                if began:
                    raise
                raise RunFailed(
                    f"The job did not begin; {flower_log(run)} has Flower's output. The SuperLink "
                    f"{link} must run, have fu-flower installed, and be able to write to {run}."
                ) from None
