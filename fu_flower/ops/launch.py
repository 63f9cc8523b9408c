"""Checking a job's runtime and data before Flower starts, and running it on that runtime."""

import numpy as np
from flwr.serverapp import Grid

from fu_flower.clients.roster import profile
from fu_flower.data.client_dataset import ClientDataset
from fu_flower.data.public import load_public
from fu_flower.data.simulated import account_lines
from fu_flower.data.simulated import simulate as simulate_clients
from fu_flower.data.tracked import TrackedSource
from fu_flower.engine import choose_device, computing
from fu_flower.engine.gpus import warn_if_gpu_is_unused
from fu_flower.ops.arguments import naming
from fu_flower.ops.create_run import first_record
from fu_flower.ops.job import Job, exclusions_of
from fu_flower.ops.sites import changed_without_ledger
from fu_flower.runtime.control import check_connection
from fu_flower.runtime.placement import check_address
from fu_flower.runtime.remote import attach, flower_log, submit
from fu_flower.runtime.simulation import simulate
from fu_flower.store.folder import locked
from fu_flower.store.keys import IdKey, key_of, named_key
from fu_flower.store.run import Run
from fu_flower.utils.progress import log


def launch(job: Job, grid: Grid | None = None) -> None:
    """Return when the job is done. Within a ServerApp, its `grid` takes the runtime's place."""
    link = job.settings.runtime if job.settings.is_remote else None
    with naming(job.id_names):
        if grid is None and attach(job.out, job.model_dump_json(), link):
            return
        if link is None:
            warn_if_gpu_is_unused(job.settings.device)
        with computing(job.settings.device):
            clients = preflight(job, has_grid=grid is not None)
        job.steps[0].begin(job)
        if grid is None:
            return start(job, clients)
        with locked(job.out):
            job.execute(grid)


def start(job: Job, clients: int) -> None:
    """Run a job that has been checked, and return when it is done."""
    text, settings = job.model_dump_json(), job.settings
    if settings.is_remote:
        submit(text, settings.runtime, job.out)
    elif job.runtime == "simulation":
        simulate(text, settings, clients, flower_log(job.out))
    else:
        from fu_flower.client_app import inline_grid  # Late, as only this runtime needs it here.

        with locked(job.out), inline_grid() as grid:
            job.execute(grid)


def preflight(job: Job, has_grid: bool = False) -> int:
    """Raise BadInput for what would be refused later, or return the number of simulated clients."""
    run, settings = Run.started(job.out), job.settings
    if run:
        with locked(job.out):  # Another command may be at work.
            readers = [step for step in job.steps if step.reads(job, run)]
        if settings.audit.canaries and any(step.has_rounds for step in readers):
            key_of(run, settings)
    elif not named_key(settings) and settings.audit.canary_key:
        log.warning("audit.canary-key has no effect without audit.canaries.")
    if settings.server.data and any(step.runs_methods for step in job.steps):
        load_public(settings, run.record.input_spec if run else None)
    if settings.is_remote:
        if not has_grid:
            check_connection(settings.runtime)
        return 0
    if settings.engine.ray_address and job.runtime == "simulation":
        check_address(settings.engine.ray_address)
    else:
        choose_device(settings.device)
    if run is None:
        return _check_new_data(job)
    if readers:
        _check_data(run, job, {client for step in readers for client in step.reads(job, run)})
    return len(run.record.clients)


def _check_new_data(job: Job) -> int:
    """Refuse data on which a new run cannot do the job, or return the number of its clients."""
    clients = simulate_clients(job.settings)
    for line in account_lines(clients, job.settings):
        log.info("%s", line)
    record = first_record(job, {name: profile(data, False) for name, data in clients.items()})
    if (
        job.id_names
        and (key := job.sealed_key and job.sealed_key.opened())
        and not job.settings.data.public
    ):
        searched = (clients[name] for name in job.targets.clients or clients)
        held = (name for data in searched for name in _hashed_ids(data, key))
        job.targets.check_held({*held, *record.classes})
    return len(clients)


def _hashed_ids(data: ClientDataset, key: IdKey) -> list[str]:
    rows, column = np.concatenate(list(data.rows.values())), data.dataset.metadata.get("group")
    people = column.take(rows).present() if column else ()
    samples = (key.spellings("sample", name) for name in data.dataset.ids[rows])
    groups = (key.spellings("group", name) for name in people)
    return [name for spellings in (*samples, *groups) for name in spellings]


def _check_data(run: Run, job: Job, read: set[str]) -> None:
    """Refuse data that is not the run's. A run without a ledger cannot follow any change."""
    exclusions = exclusions_of(run, job.sealed_key)
    with locked(job.out):
        holdings = (source := TrackedSource(job.settings, run.record.input_spec, exclusions)).open()
    for client in () if holdings.is_recorded else run.record.clients:
        data = holdings.clients.get(client.id)
        is_expected = client.id in read and client.digest and (data or client.state == "member")
        if is_expected and (data and data.digest()) != client.digest:
            never_had = client.samples is None
            raise (
                changed_without_ledger(client.id, job.settings)
                if never_had
                else source.lost_ledger()
            )
