"""Audits the latest request, in the ServerApp."""

import platform
import time
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from flwr.serverapp import Grid
from threadpoolctl import threadpool_limits

from fu_flower import __version__
from fu_flower.audits.details import details
from fu_flower.audits.model_set import AuditedModel, ModelSet
from fu_flower.federation import ClientRouter
from fu_flower.planning import references
from fu_flower.planning.requests import audited
from fu_flower.settings import Settings, as_flat
from fu_flower.steps.external import read_external
from fu_flower.steps.judge import Judge, unlearned
from fu_flower.store.audit_schema import AUDIT_FILE, DETAILS_FILE, Audit
from fu_flower.store.records import Request
from fu_flower.store.run import Run


def audit(
    run: Run, settings: Settings, grid: Grid, router: ClientRouter, files: Sequence[Path]
) -> None:
    """Write `audit.json`, in the run folder and beside the request's result.

    `files` are models that were made elsewhere. Each gets a row of its own.
    """
    request = audited(run)
    folder = run.result_path(request).parent
    judge = Judge(run, request, settings, grid, router)
    model_set = _model_set(run, settings, request, judge, files)
    retrained = time.perf_counter()
    found = judge.verdicts(model_set)
    with threadpool_limits(1):
        plotted = details(run, model_set, found.retained, found.leavers, found.layers)

    sources = sorted(model_set.models[0].model.ancestry | {*request.leavers, *run.members})
    details_folder = run.mark_derived(folder / "details", "audit details", sources)
    plotted.write(details_folder / DETAILS_FILE)
    content = Audit(
        request=request.id,
        leavers=request.leavers,
        margin=settings.audit.margin,
        rows=found.rows,
        limits=found.limits,
        warnings=judge.warnings(),
        details=details_folder.relative_to(run.path).as_posix(),
        seconds={
            "training": model_set.models[0].model.seconds,
            "retraining": sum(e.model.seconds for e in model_set.models if e.role == "reference"),
            "measuring": time.perf_counter() - retrained,
        },
        versions=versions(),
        settings=as_flat(settings),
        derives_from=sources,
    )
    run.drop_audit()
    content.write(folder / AUDIT_FILE)
    content.write(run.path / AUDIT_FILE)


def versions() -> dict[str, str]:
    """Return the releases of the packages that the metrics depend on."""
    own = {"fu-flower": __version__, "python": platform.python_version()}
    return own | {name: version(name) for name in ("flwr", "torch", "numpy", "scikit-learn")}


def _model_set(
    run: Run, settings: Settings, request: Request, judge: Judge, files: Sequence[Path]
) -> ModelSet:
    """Return the original, its references, the request's result and the models in `files`."""
    models = [judge.original()]
    models += judge.references(references.for_audit(run, settings, request))
    models.append(result := unlearned(request.method, request.method, run.result_path(request)))
    ancestry = result.model.ancestry.union(run.unverified_leavers(request))
    result.model = result.model.replace(ancestry=ancestry)
    for path in files:
        taken = {model.id for model in models}
        name = next(name for name in (path.stem, path.name, str(path)) if name not in taken)
        models.append(AuditedModel(name, "external", None, read_external(run, path)))
    return ModelSet(models)
