"""Running a job on a SuperLink that is already running, as a real federation's is."""

import uuid
from pathlib import Path

from fu_flower.runtime.active import active_job, attach, flower_log
from fu_flower.runtime.control import start_run, stop_run, stopped_by_ctrl_c, streaming_log
from fu_flower.runtime.job_folder import CONFIG_KEY, JobFolder, ServerAppLost, follow
from fu_flower.store.folder import is_locked
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.progress import log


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


def _start_and_follow(job_folder: JobFolder, link: str, run: Path) -> None:
    began = False

    def holds_run() -> bool:
        nonlocal began
        active = active_job(run)
        is_ours = active is not None and active.job_folder == job_folder
        began |= is_ours
        return is_ours and is_locked(run)

    with job_folder.events.open("rb") as reader:
        run_id = start_run(link, {CONFIG_KEY: str(job_folder.path)})
        with (
            stopped_by_ctrl_c(link, run_id, holds_run),
            streaming_log(link, run_id, flower_log(run)) as stream,
        ):
            try:
                follow(
                    reader,
                    lambda: holds_run() or (not began and stream.poll() is None),
                    flower_log(run),
                )
            except ServerAppLost:
                stop_run(link, run_id)
                if began:
                    raise
                raise RunFailed(
                    f"The job did not begin; {flower_log(run)} has Flower's output. The SuperLink "
                    f"{link} must run, have fu-flower installed, and be able to write to {run}."
                ) from None
