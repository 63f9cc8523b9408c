"""`fu audit`: judging a request's result, and saying what that would cost."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any, ClassVar

from threadpoolctl import threadpool_limits

from fu_flower.audits.details import details
from fu_flower.audits.model_set import AuditedModel, Family
from fu_flower.federation import Federation
from fu_flower.models import from_classifier
from fu_flower.models.architecture import Architecture
from fu_flower.models.checkpoint_io import read_weights, state_dict_mismatch
from fu_flower.models.extension import is_plain
from fu_flower.ops import inputs
from fu_flower.ops.checks import check_applied, check_not_purged
from fu_flower.ops.job import Job, Step
from fu_flower.ops.judge import Judge, unlearned
from fu_flower.ops.originals import Original
from fu_flower.ops.references import References
from fu_flower.ops.repeats import values_of
from fu_flower.requests.request import NO_METHOD, Request
from fu_flower.settings import AUTO, Settings
from fu_flower.store import audit_schema
from fu_flower.store.inputs import DecidedInput
from fu_flower.store.layout import AUDIT_FILE, FORMAT, METRICS_FILE
from fu_flower.store.metrics import read_all
from fu_flower.store.model import Model
from fu_flower.store.run import Run
from fu_flower.strategies import registry
from fu_flower.utils.errors import BadInput

_LATER = "The retrainings also lack what later requests erased, which the two models still had."


class Audit(Step):
    """Writes `audit.json`, in the run folder and beside the request's result.

    `request` is a number or a ticket, and by default the latest. `models` are files that were made
    elsewhere. Each gets a row of its own.
    """

    has_rounds: ClassVar[bool] = True
    admits_sites: ClassVar[bool] = True

    request: str | None = None
    models: tuple[Path, ...] = ()

    def check(self, job: Job, run: Run | None) -> None:
        if run and job.steps[0] is self:
            request = _auditable(run, self.request)
            for path in self.models:
                _read_external(run, request, path)

    def reads(self, job: Job, run: Run) -> Collection[str]:
        return [client.id for client in run.record.clients]

    def run(self, federation: Federation, job: Job) -> None:
        request = _auditable(federation.run, self.request)
        classes = DecidedInput.after(federation.run, request).classes
        federation = inputs.before(federation, request)
        run, stored = federation.run, Model.load(federation.run.result_path(request))
        result = inputs.widened(stored, classes, run.record.classes)
        judge = Judge(federation, Original(run, job.settings, request), request)
        began, folder = time.perf_counter(), run.result_path(request).parent
        external = {path: _read_external(run, request, path) for path in self.models}
        for path, model in external.items():
            if model.architecture == stored.architecture:
                external[path] = inputs.widened(model, classes, run.record.classes)
        networks = [model.architecture for model in external.values()]
        families, before, after = _families(judge.references, result, networks)
        judged = [unlearned(request.method, request.method, run.result_path(request), after)]
        judged[0].model, judged[0].stored_hash = result, stored.hash
        replicates = range(1, job.settings.max_retrainings + 1)
        taken = {
            "original",
            "masked",
            *(f"{name}-{n}" for name in families.values() for n in replicates),
        }
        for path, model in external.items():
            taken |= {entry.id for entry in judged}
            name = next(name for name in (path.stem, path.name, str(path)) if name not in taken)
            judged.append(
                AuditedModel(name, "external", None, model, family=Family(model.architecture))
            )
        judgement = judge.verdicts(judge.controls(before, families), judged, families)
        findings, original = judgement.findings, judge.references.model
        with threadpool_limits(1):
            plotted = details(
                run, findings.model_set, findings.retained, findings.leavers, judgement.layers
            )
        sources = original.ancestry.union(request.to_forget, run.record.sources(run.members))
        details_folder = run.store.record(folder / "details", "audit details", sources)
        plotted.write(details_folder / audit_schema.DETAILS_FILE)
        references = (entry for entry in findings.model_set.models if entry.role == "reference")
        content = audit_schema.Audit(
            **judge.heading([judgement], [_LATER] * (request.id != run.record.requests[-1].id)),
            rows=judgement.rows,
            details=details_folder.relative_to(run.path).as_posix(),
            seconds={
                "training": original.seconds,
                "retraining": sum(entry.model.seconds for entry in references),
                "measuring": time.perf_counter() - began - judge.seconds_retraining,
            },
            derives_from=sorted(sources),
        )
        run.drop_audit()
        content.write(folder / AUDIT_FILE)
        content.write(run.path / AUDIT_FILE)


def cost(run: Run, settings: Settings, external: int, name: str | None) -> dict[str, Any]:
    """Say what an audit would train, and guess its time from that of the run's own rounds.

    The keys that begin with `most_` hold for an audit whose verdict stays open.
    """
    request = _auditable(run, name)
    references = References(original := Original(run, settings, request), request)
    earlier, later = (of(run, request).classes for of in (DecidedInput.before, DecidedInput.after))
    result = inputs.widened(Model.load(run.result_path(request)), later, earlier)
    families, *_ = _families(references, result, [result.architecture] * external)
    first = references.needed(families, references.first_replicates)
    added = references.needed(
        families, range(settings.retrainings + 1, settings.max_retrainings + 1)
    )
    more = sum(reference.rounds_left() + settings.audit.relearning_rounds for reference in added)
    left = [rounds for reference in first if (rounds := reference.rounds_left())]
    models = 2 + len(first) + external + ("class" in request.scopes)
    relearning = models * settings.audit.relearning_rounds
    kept = sum(client.examples for client in original.retained.values())
    gone = sum(run.record.participants[name].examples for name in request.to_forget)
    lines = (line for line in read_all(run.path / METRICS_FILE) if line["stage"] == "train")
    a_round = median([line.get("seconds", 0.0) for line in lines] or [0.0]) * kept / (kept + gone)
    return {
        "format": FORMAT,
        "request": request.id,
        "models": models,
        "retrainings": len(first),
        "retrainings_cached": len(first) - len(left),
        "retraining_rounds": sum(left),
        "relearning_rounds": relearning,
        "estimated_seconds": (sum(left) + relearning) * a_round,
        "most_retrainings": len(first) + len(added),
        "most_seconds": (sum(left) + relearning + more) * a_round,
        "estimated_bytes": len(left)
        * min(2, references.model.rounds)
        * original.path.stat().st_size,
    }


def _auditable(run: Run, name: str | None) -> Request:
    if not run.record.requests:
        raise BadInput("There is no request to audit. Make one with `fu forget RUN --client ID`.")
    check_applied(run)
    check_not_purged(run, request := run.request(name), "audited")
    return request


def _families(
    references: References, model: Model, external: Sequence[Architecture]
) -> tuple[dict[Family, str], Family, Family]:
    """Return the families of an audit with their names, the original's family and the result's."""
    result = references.family_of(model, *_method_of(references))
    original = references.family_of_original([result])
    names = {original: "plain-reference"} | {result: "reference"}
    for architecture in external:
        names.setdefault(Family(architecture), "independent-reference")
    return names, original, result


def _method_of(references: References) -> tuple[str, Settings]:
    """Return the request's method and settings. A user's is loaded only if it read server data."""
    request, settings = references.request, references.original.settings
    if request.method == NO_METHOD or (request.source and "server.data" not in request.settings):
        return "", settings
    settings = registry.resolve(values_of(request), settings)
    return "" if settings.forget.method == AUTO else settings.forget.method, settings


def _read_external(run: Run, request: Request, path: Path) -> Model:
    """Return the file's weights, which must fit the network before or after the request.

    A plain network's may have the names of the user's classifier, as an export's
    `classifier.safetensors` has.
    """
    tensors = read_weights(path)
    for like in (Model.load(run.result_path(request)), run.model(before=request)):
        wanted = next(iter(like.networks.values()))
        if is_plain(like.architecture) and state_dict_mismatch(tensors, wanted):
            with suppress(BadInput):
                tensors = from_classifier(like.architecture, tensors)
        if not (cause := state_dict_mismatch(tensors, wanted)):
            model = Model(like.architecture, {k: tensors[k].to(v.dtype) for k, v in wanted.items()})
            if not model.is_finite():
                raise BadInput(f"{path} holds NaN or infinity. Give a model that works.")
            return model
    raise BadInput(
        f"{path} is not this run's {like.architecture.title}: {cause}. "
        "`fu export` writes a file with the right names and shapes."
    )
