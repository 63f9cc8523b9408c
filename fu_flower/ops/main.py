"""`fu run`, the main job."""

from fu_flower.ops.audit import Audit
from fu_flower.ops.forget import Forget
from fu_flower.ops.job import Job
from fu_flower.ops.train import Train


def main_job(draft: Job) -> Job:
    """Return the job that trains, forgets and audits."""
    return draft.with_steps(Train(), Forget(is_study=True), Audit())
