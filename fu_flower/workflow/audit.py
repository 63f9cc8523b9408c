"""Auditing the latest request: training its references, and setting the models side by side."""

import platform
import time
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from flwr.serverapp import Grid
from threadpoolctl import threadpool_limits

from fu_flower import __version__
from fu_flower.audits.details import details
from fu_flower.audits.distance import note_distance
from fu_flower.audits.examiner import Examiner, Testimony
from fu_flower.audits.figures import note_figures
from fu_flower.audits.lineup import Entry, Lineup
from fu_flower.audits.table import audit_rows
from fu_flower.errors import RunFailed
from fu_flower.files import write_json
from fu_flower.nodes import Nodes
from fu_flower.progress import log, track
from fu_flower.settings import Settings, as_flat
from fu_flower.store.model import Model
from fu_flower.store.records import FORMAT, GENERATED_IMAGES, Request
from fu_flower.store.run import Run
from fu_flower.strategies import FedAvg, Retrain, Setup, Stage
from fu_flower.workflow import references
from fu_flower.workflow.external import read_external
from fu_flower.workflow.requests import audited


def audit(run: Run, settings: Settings, grid: Grid, nodes: Nodes, files: Sequence[Path]) -> None:
    """Write `audit.json`, in the run folder and beside the request's result."""
    request = audited(run)
    folder, members = run.result_path(request).parent, references.retained_by(run, request)
    setup = Setup(run, settings, nodes, Stage("relearning", request.id), folder, members)
    lineup = _line_up(setup, grid, request, files)
    retrained = time.perf_counter()

    # A site that was away for the request is never sent the original.
    present = {name: client for name, client in members.items() if name not in request.away}
    if settings.audit.relearning_rounds:
        is_scored = nodes.directory.hosts(grid).keys() & request.leavers
        _relearn(replace(setup, members=present), grid, lineup.entries if is_scored else [])
    log.info("The clients score %d models", len(lineup.entries))
    retained, gone = Examiner(run, settings, grid, nodes, present).examine(lineup, request.leavers)
    layers = {entry.id: note_distance(lineup, n) for n, entry in enumerate(lineup.entries)}
    with threadpool_limits(1):
        note_figures(run.path, settings, lineup, retained, gone)
        drawn = details(run, lineup, retained, gone, layers)

    sources = sorted(lineup.entries[0].model.ancestry | {*request.leavers, *run.members})
    write_json(
        run.mark_derived(folder / "details", "audit details", sources) / "details.json", drawn
    )
    table = {
        "format": FORMAT,
        "request": request.id,
        "leavers": request.leavers,
        "margin": settings.audit.margin,
        "rows": audit_rows(lineup, retained, gone, request.leavers, settings.audit.margin),
        "limits": _limits(settings, request, retained, gone),
        "details": (folder / "details").relative_to(run.path).as_posix(),
        "seconds": {
            "training": lineup.entries[0].model.seconds,
            "retraining": sum(e.model.seconds for e in lineup.entries if e.role == "reference"),
            "measuring": time.perf_counter() - retrained,
        },
        "versions": {"fu-flower": __version__, "python": platform.python_version()}
        | {name: version(name) for name in ("flwr", "torch", "numpy", "scikit-learn")},
        "settings": as_flat(settings),
        "derives_from": sources,
    }
    run.drop_audit()
    write_json(folder / "audit.json", table)
    write_json(run.path / "audit.json", table)


def _line_up(setup: Setup, grid: Grid, request: Request, files: Sequence[Path]) -> Lineup:
    run, result = setup.run, setup.run.result_path(request)
    original = run.model(before=request)
    entries = [Entry("original", "original", None, original, run.training_folder(request))]
    for needed in references.needed(run, setup.settings, request):
        stage = Stage("reference", None, needed.replicate, needed.family)
        strategy = Retrain(replace(setup, stage=stage, folder=needed.folder))
        model = strategy.forget(grid, original.but(architecture=needed.architecture))
        entries.append(Entry(needed.id, "reference", "retrain", model, needed.folder))
    images, method = result.parent / GENERATED_IMAGES, request.method
    unlearned = Entry(method, "unlearned", method, Model.load(result), result.with_name("rounds"))
    entries.append(replace(unlearned, generated=images if images.exists() else None))
    for path in files:
        taken = {entry.id for entry in entries}
        name = next(name for name in (path.stem, path.name, str(path)) if name not in taken)
        entries.append(Entry(name, "external", None, read_external(run, path)))
    return Lineup(entries)


def _relearn(setup: Setup, grid: Grid, entries: list[Entry]) -> None:
    """Give every model the same rounds, with the same batches, on retained data alone."""
    for entry in track("relearning", entries):
        if entry.model.students:
            entry.findings.excuse("One student for each client cannot train on.", "relearned_acc")
            continue
        try:
            rounds = setup.settings.audit.relearning_rounds
            entry.relearned = FedAvg(setup).try_out(grid, entry.model, rounds)
        except RunFailed as error:
            log.debug("%s: %s", entry.id, error)
            entry.findings.excuse("Too few clients could train this model on.", "relearned_acc")


def _limits(
    settings: Settings, request: Request, retained: Testimony, gone: Testimony
) -> list[str]:
    limits = [f"No answer from {side.absent}." for side in (gone, retained) if side.absent]
    if request.away:
        limits.append(f"Not scored, as they were away for the request: {', '.join(request.away)}.")
    if not settings.retrainings:
        limits.append(
            "Without retrainings nothing can be measured as forgotten, and RMIA is reduced to the "
            "plain confidence attack."
        )
    elif settings.retrainings < 3:
        limits.append(
            "Fewer than three retrainings cannot show how much retraining varies, so a gap must be "
            "wider to count."
        )
    return limits
