"""Flower's ServerApp: does the job that `fu` sent, or under plain `flwr run` the main job."""

import logging
import os
from collections.abc import Mapping
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fu_flower.cli import tables
from fu_flower.ops.arguments import naming
from fu_flower.ops.job import Job, default_folder
from fu_flower.runtime.job_folder import CONFIG_KEY, JobFolder, writing_events
from fu_flower.runtime.remote import exit_with_parent, record_active_job
from fu_flower.settings import gather
from fu_flower.store.folder import locked
from fu_flower.store.keys import HASHED, OPERATOR_KEY
from fu_flower.store.records import read_json
from fu_flower.store.run import Run
from fu_flower.utils.errors import BadInput
from fu_flower.utils.progress import Event, listening
from fu_flower.utils.terminal import as_message, escaped, one_line

app = ServerApp()
_flower_log = logging.getLogger("flwr")


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Run one job. An error is raised on, so that Flower marks the run as failed."""
    config = context.run_config
    with exit_with_parent(), listening(_to_flower_log), ExitStack() as held:
        if CONFIG_KEY in config:
            job_folder = JobFolder(Path(str(config[CONFIG_KEY])))
            text = job_folder.job()
            with writing_events(
                job_folder.events
            ):  # It writes the outcome while the lock is still held.
                job = Job.model_validate_json(text)
                os.environ[OPERATOR_KEY] = str(job.operator_key)
                held.enter_context(locked(job.out))
                record_active_job(job.out, text, job_folder, context.run_id)
                job.execute(grid)
        else:
            # Flower imports that in another thread, and two that import one package can fail.
            import_module("fu_flower.client_app")
            job = _main_job(config)
            held.enter_context(locked(job.out))
            with naming(job.id_names):
                job.execute(grid)
            table = tables.as_text(tables.audit(escaped(read_json(job.out / "audit.json"))))
            _flower_log.info("\n%sThe report is %s", table, _report(job.out))


def _main_job(config: Mapping[str, Any]) -> Job:
    from fu_flower.ops.main import main_job  # Late, as only the audit needs scikit-learn.

    given = {key: value for key, value in config.items() if value != ""}
    preset, out = given.pop("preset", None), given.pop("out", None)
    job = Job.draft(out or default_folder(), gather(preset, given), is_new=True)
    if job.settings.is_remote and not all(map(HASHED.fullmatch, job.id_names.values())):
        raise BadInput(
            "`flwr run` stores an id as it is, and sends it to every site. Name a person or a "
            "sample with `fu forget`, which hashes the id first."
        )
    return main_job(job)


def _report(run: Path) -> Path:
    from fu_flower.reports.write import write_report

    return write_report(Run.open(run))


def _to_flower_log(event: Event) -> None:
    if event.total is None:
        _flower_log.log(event.level, "%s", as_message(event.text))
    elif event.total <= 100 or event.done % 50 == 0 or event.done == event.total:
        _flower_log.info("%s", one_line(event.as_line()))
