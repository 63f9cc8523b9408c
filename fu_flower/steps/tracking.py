"""What `log.to` asks of a job as a whole. The round loop sends each round as it ends."""

from collections.abc import Iterator
from contextlib import contextmanager

from fu_flower.planning.job import STEPS_WITH_ROUNDS, Job, started_run
from fu_flower.store.run import Run
from fu_flower.trackers.delivery import send_missing_rounds
from fu_flower.trackers.registry import find_trackers


@contextmanager
def tracked(job: Job) -> Iterator[None]:
    """Check the trackers before the job's steps, and send them what they lack afterwards.

    A training command records `log.to` even if it has no round left to train.
    """
    if not STEPS_WITH_ROUNDS.intersection(job.steps):
        yield
        return
    for tracker in find_trackers(job.settings).values():
        tracker.check()
    run = started_run(job.out) if "train" in job.steps else None
    if run and run.settings.log != job.settings.log:
        run.record.settings["log.to"] = list(job.settings.log.to)
        run.save()
    yield
    send_missing_rounds(Run.open(job.out), job.settings)
