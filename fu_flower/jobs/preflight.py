"""Checking the runtime and the data before Flower starts, so that bad input costs no time."""

import numpy as np

from fu_flower.clients.roster import profile
from fu_flower.data.client_dataset import ClientDataset
from fu_flower.data.overview import account_lines
from fu_flower.data.public import load_public
from fu_flower.data.simulated import simulate
from fu_flower.data.tracked import TrackedSource
from fu_flower.engine import choose_device
from fu_flower.federation import ClientRouter
from fu_flower.planning.job import Job, started_run
from fu_flower.planning.requests import leavers_of
from fu_flower.planning.targets import named_in, not_held
from fu_flower.runtime.control import check_connection
from fu_flower.runtime.placement import check_address
from fu_flower.steps.create_run import first_record
from fu_flower.steps.external import read_external
from fu_flower.steps.import_model import check_present, read_model
from fu_flower.steps.sites import changed_without_ledger
from fu_flower.store.canary_key import key_of, named_key
from fu_flower.store.exclusions import Exclusions
from fu_flower.store.id_key import IdKey
from fu_flower.store.lock import locked
from fu_flower.store.run import Run
from fu_flower.strategies import registry
from fu_flower.utils.progress import log


def preflight(job: Job, has_grid: bool = False) -> int:
    """Raise BadInput for what would be refused later, or return the number of simulated clients."""
    run = started_run(job.out)
    if run:
        with locked(job.out):
            for path in job.models:
                read_external(run, path)
    _check_canary_key(run, job)
    if {"forget", "compare"} & set(job.steps) and job.settings.server.data:
        load_public(job.settings, run.record.input_spec if run else None)
    if job.settings.is_remote:
        if not has_grid:
            check_connection(job.settings.runtime)
        return 0
    if job.settings.engine.ray_address and job.settings.runtime == "simulation":
        check_address(job.settings.engine.ray_address)
    else:
        choose_device(job.settings.device)
    if run is None:
        client_datasets = simulate(job.settings)
        for line in account_lines(client_datasets, job.settings):
            log.info("%s", line)
        record = first_record(job, {c: profile(held, False) for c, held in client_datasets.items()})
        if job.id_names:
            _check_held(client_datasets, job)
        if "import" in job.steps:
            check_present(job, list(client_datasets))
            read_model(job.models[0], record.architecture)
        return len(client_datasets)
    is_partial = job.settings.forget.is_partial and "forget" in job.steps
    leavers = leavers_of(run, job.settings)[0] if "forget" in job.steps and not is_partial else []
    reads_data = {"train", "evaluate", "audit", "compare"} & set(job.steps)
    if reads_data or is_partial or (leavers and _method_reads_data(job)):
        _check_data(run, job, leavers)
    return len(run.record.clients)


def _check_canary_key(run: Run | None, job: Job) -> None:
    """Refuse a key that the job needs and cannot use. A method that asks no client needs none."""
    audit, steps = job.settings.audit, set(job.steps)
    if audit.canary_key and not audit.canaries and run is None:
        log.warning("audit.canary-key has no effect without audit.canaries.")
    if run is None:
        named_key(job.settings)
    elif audit.canaries and (
        {"train", "audit", "compare"} & steps or ("forget" in steps and _method_reads_data(job))
    ):
        key_of(run, job.settings)


def _check_held(client_datasets: dict[str, ClientDataset], job: Job) -> None:
    """Refuse, before any training, the ids of groups and samples that no simulated client holds."""
    forget, key = job.settings.forget, IdKey(job.id_key or "")
    held: set[str] = set()
    for own in (client_datasets[client] for client in forget.client or client_datasets):
        rows, groups = np.concatenate(list(own.rows.values())), own.dataset.metadata.get("group")
        held.update(key.hashed("sample", name) for name in own.dataset.ids[rows])
        held.update(key.hashed("group", n) for n in (groups.take(rows).present() if groups else ()))
    for scope, ids in named_in(job.settings).items():
        if strange := [name for name in ids if name in job.id_names and name not in held]:
            raise not_held(scope, strange, forget.client)


def _check_data(run: Run, job: Job, leavers: list[str]) -> None:
    """Refuse data that is not the run's. A run without a ledger cannot follow any change."""
    exclusions = ClientRouter.of(run, job.settings).exclusions or Exclusions(key="").under(
        run.record
    )
    with locked(job.out):
        holdings = TrackedSource(job.settings, run.record.input_spec, exclusions).open()
    needs_leaver = "leaver-online" in registry.find(job.settings.forget.method).needs
    for client in run.record.clients:
        if "evaluate" in job.steps if not client.digest else holdings.is_recorded:
            continue  # One without a digest was not there at the import, or is purged.
        digest = own.digest() if (own := holdings.clients.get(client.id)) else None
        is_read = needs_leaver if client.id in leavers else client.state == "member"
        scored = {"audit", "compare"} & set(job.steps) and digest and client.digest
        if (is_read or scored) and digest != client.digest:
            raise changed_without_ledger(client.id, job.settings)


def _method_reads_data(job: Job) -> bool:
    needs = registry.find(job.settings.forget.method).needs
    return bool(job.settings.forget.recovery_rounds or needs & {"retained-data", "leaver-online"})
