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
from fu_flower.audits.model_set import AuditedModel, Family
from fu_flower.audits.verdict import RULE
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
    began = time.perf_counter()
    found = judge.verdicts(*_models(run, settings, request, judge, files))
    model_set, retained = found.findings.model_set, found.findings.retained
    with threadpool_limits(1):
        plotted = details(run, model_set, retained, found.findings.leavers, found.layers)

    scored = {*request.to_forget, *run.record.sources(run.members)}
    sources = sorted(model_set.models[0].model.ancestry | scored)
    details_folder = run.mark_derived(folder / "details", "audit details", sources)
    plotted.write(details_folder / DETAILS_FILE)
    content = Audit(
        request=request.id,
        leavers=request.to_forget,
        subject=request.subject if request.parts else None,
        rule=RULE,
        margin=settings.audit.margin,
        rows=found.rows,
        limits=found.limits,
        warnings=judge.warnings(),
        details=details_folder.relative_to(run.path).as_posix(),
        seconds={
            "training": model_set.models[0].model.seconds,
            "retraining": sum(e.model.seconds for e in model_set.models if e.role == "reference"),
            "measuring": time.perf_counter() - began - judge.seconds_retraining,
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


def _models(
    run: Run, settings: Settings, request: Request, judge: Judge, files: Sequence[Path]
) -> tuple[list[AuditedModel], list[AuditedModel], dict[Family, str]]:
    """Return the original with the first references, the models to judge, and the families."""
    external = [read_external(run, path) for path in files]
    architectures = [model.architecture for model in external]
    families, before, after = references.for_audit(run, settings, request, architectures)
    result = unlearned(request.method, request.method, run.result_path(request), after)
    ancestry = result.model.ancestry.union(run.unverified_leavers(request))
    result.model = result.model.replace(ancestry=ancestry)
    judged, most = [result], range(1, settings.max_retrainings + 1)
    reserved = {"original", "masked", *(f"{name}-{n}" for name in families.values() for n in most)}
    for path, model in zip(files, external, strict=True):
        taken = reserved | {entry.id for entry in judged}
        name = next(name for name in (path.stem, path.name, str(path)) if name not in taken)
        judged.append(
            AuditedModel(name, "external", None, model, family=Family(model.architecture))
        )
    return [judge.original(before), *judge.first_references(families)], judged, families
