"""Running a job on a SuperLink that is already there."""

import uuid
from pathlib import Path

from fu_flower.runtime.active import active_job, attach, flower_log
from fu_flower.runtime.control import start_run, stop_run, stopped_by_ctrl_c, streaming_log
from fu_flower.runtime.events import Vanished, follow
from fu_flower.runtime.handover import CONFIG_KEY, Handover
from fu_flower.store.lock import is_locked
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.progress import log


def submit(job: str, link: str, run: Path) -> None:
    """Run the JSON `job` and show its progress. Ctrl-C stops it; if `fu` is killed, it goes on."""
    log.info("Sending the job to the SuperLink %s", link)
    handover = Handover.of(job, run / "logs" / f"job-{uuid.uuid4().hex}")
    try:
        _see_through(handover, link, run)
    except BadInput:
        # The same job, sent by a `fu` that was killed a moment ago, may have got the lock first.
        if not attach(run, job, link):
            raise
    finally:
        handover.remove()


def _see_through(handover: Handover, link: str, run: Path) -> None:
    began = False

    def holds_run() -> bool:
        nonlocal began
        active = active_job(run)
        is_ours = active is not None and active.handover == handover
        began |= is_ours
        return is_ours and is_locked(run)

    with handover.events.open("rb") as reader:
        run_id = start_run(link, {CONFIG_KEY: str(handover.folder)})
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
            except Vanished:
                stop_run(link, run_id)
                if began:
                    raise
                raise RunFailed(
                    f"The job did not begin; {flower_log(run)} has Flower's output. The SuperLink "
                    f"{link} must run, have fu-flower installed, and be able to write to {run}."
                ) from None
