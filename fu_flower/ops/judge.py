"""What an audit and a comparison share: training the references, and judging models."""

import platform
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from flwr.serverapp import Grid
from threadpoolctl import threadpool_limits

from fu_flower import __version__
from fu_flower.audits.canaries import record_canaries
from fu_flower.audits.collector import MetricCollector
from fu_flower.audits.learning import audit_warning, check_learning
from fu_flower.audits.model_set import AuditedModel, Family, ModelSet, masked
from fu_flower.audits.rows import Findings
from fu_flower.audits.server_metrics import record_distance
from fu_flower.audits.summary import record_metrics
from fu_flower.audits.verdict import RULE
from fu_flower.federation import Federation
from fu_flower.federation.disclosures import Disclosure
from fu_flower.federation.workers import Work
from fu_flower.ops.originals import Original, train_as
from fu_flower.ops.references import Reference, References
from fu_flower.ops.run_method import server_data_for
from fu_flower.requests.request import Request
from fu_flower.settings import as_flat
from fu_flower.store.audit_schema import LayerDistances, Row
from fu_flower.store.evaluations import Weakness, read_evaluation
from fu_flower.store.inputs import DecidedInput
from fu_flower.store.layout import COST_FILE, GENERATED_IMAGES
from fu_flower.store.model import Model
from fu_flower.store.records import read_json
from fu_flower.store.run import Run
from fu_flower.strategies import Stage, StrategyContext, make_trainer, registry
from fu_flower.utils.errors import RunFailed
from fu_flower.utils.progress import log, track


@dataclass(frozen=True)
class Judgement:
    """The models' rows, the evidence behind them, and what could not be measured.

    `absences` are the sentences on that which name clients, and `limits` are the others.
    """

    rows: list[Row]
    absences: list[str]
    limits: list[str]
    findings: Findings
    layers: LayerDistances


class Judge:
    """Judges models that are meant to have forgotten what `request` erases from `original`."""

    def __init__(self, federation: Federation, original: Original, request: Request) -> None:
        self._federation, self._original, self._request = federation, original, request
        self._run, self._settings, self._grid = federation.run, federation.settings, federation.grid
        self.references, self.seconds_retraining = References(original, request), 0.0
        stage, members = Stage("relearning", request.id), original.retained
        self._context = StrategyContext(
            self._run, self._settings, federation.router, stage, self._run.path, members
        )
        # A site that was away for the request is never sent the original.
        self._present = {name: c for name, c in members.items() if name not in request.away}

    def controls(
        self, family: Family, families: Mapping[Family, str], name: str = "original"
    ) -> list[AuditedModel]:
        """Return the original, to be judged against `family`, and the first references."""
        model, rounds = self.references.model, self._original.checkpoints
        original = AuditedModel(name, "original", None, model, rounds, family=family)
        return [original, *self._trained(families, self.references.first_replicates)]

    def remote_tasks(self, families: Mapping[Family, str], replicates: range) -> list[Work]:
        """Return the training of each of those references that is not cached, for a worker."""
        left = (
            reference
            for reference in self.references.needed(families, replicates)
            if reference.rounds_left()
        )
        return [partial(_retrain, self._original, self._request, needed) for needed in left]

    def reference(self, needed: Reference) -> AuditedModel:
        """Train a reference, unless it is cached."""
        run, family, members = self._run, needed.family, self._context.members
        if needed.rounds_left():
            sources = run.inherited.union(run.record.sources(members))
            if DecidedInput.of(Run.open(run.path)) != DecidedInput.of(run):
                sources = sources.union(self._request.to_forget)  # Its classes or its input are.
            run.store.record(needed.folder, "references", sources)
        stage = Stage("reference", None, needed.replicate, needed.name, family.start)
        method, settings = self.references.training_of(family)
        context = replace(self._context, stage=stage, folder=needed.checkpoints)
        if family.method:
            federation = self._federation.using(settings)
            public = server_data_for(registry.find(family.method), federation, self._request)
            context = replace(context, settings=settings, router=federation.router)
            context = replace(context, server_data=public)
        model = train_as(method, context, self._grid, family.architecture, needed.rounds)
        return AuditedModel(needed.id, "reference", "retrain", model, context.folder, family=family)

    def verdicts(
        self,
        controls: list[AuditedModel],
        judged: list[AuditedModel],
        families: Mapping[Family, str],
    ) -> Judgement:
        """Have the clients score the models, and add references while a verdict is open.

        Args:
            controls: The original, and the references that there are so far.
            judged: The models that are meant to have forgotten.
            families: The name of each family of references.
        """
        original, classes = controls[0], self._run.record.classes
        trained = [entry for entry in controls if entry.role == "reference"]
        if erased := self._request.named("class"):
            judged = [masked(original, [classes.index(name) for name in erased]), *judged]
        while True:
            in_order = [entry for family in families for entry in trained if entry.family == family]
            findings = self._measure(ModelSet([original, *in_order, *judged]))
            counts = {f: sum(entry.family == f for entry in trained) for f in _open(findings)}
            counts = {f: n for f, n in counts.items() if n < self._settings.max_retrainings}
            if not counts:
                return self._conclude(findings)
            log.info("A verdict is still open, so the audit adds a reference")
            for family, count in counts.items():
                trained += self._trained({family: families[family]}, range(count + 1, count + 2))

    def heading(self, judgements: Iterable[Judgement], notes: Iterable[str] = ()) -> dict[str, Any]:
        """Return the fields that an audit and a comparison share. `notes` join their limits."""
        request, judgements = self._request, list(judgements)
        limits = (
            text for judgement in judgements for text in judgement.absences + judgement.limits
        )
        releases = {name: version(name) for name in ("flwr", "torch", "numpy", "scikit-learn")}
        return {
            "request": request.id,
            "leavers": request.to_forget,
            "subject": request.subject if request.parts else None,
            "rule": RULE,
            "margin": self._settings.audit.margin,
            "limits": list(dict.fromkeys([*notes, *limits])),
            "absences": sorted({text for judgement in judgements for text in judgement.absences}),
            "warnings": [audit_warning(self._weakness)] if self._weakness else [],
            "versions": {"fu-flower": __version__, "python": platform.python_version()} | releases,
            "settings": as_flat(self._settings),
        }

    @cached_property
    def _weakness(self) -> Weakness | None:
        """What the original's training found. Without such a check, the clients make one now."""
        original = self.references.model
        check = read_evaluation(self._run, "check", original.hash)
        return (check or check_learning(self._federation, original, list(self._present))).weakness

    def _trained(self, families: Mapping[Family, str], replicates: range) -> list[AuditedModel]:
        """Return those references of each family. Workers, if there are any, train side by side."""
        began = time.perf_counter()
        self._federation.workers().spread("references", self.remote_tasks(families, replicates))
        trained = list(map(self.reference, self.references.needed(families, replicates)))
        self.seconds_retraining += time.perf_counter() - began
        return trained

    def _measure(self, model_set: ModelSet) -> Findings:
        run, settings, request = self._run, self._settings, self._request
        holders = self._federation.wait_for(()).keys() & request.holders
        is_scored = len(holders) > len(
            self._federation.router.withholding(Disclosure.FIGURES, holders)
        )
        if settings.audit.relearning_rounds and is_scored:
            self._relearn(model_set.models)
        record_canaries(run, settings, model_set, request.leavers)
        log.info("The clients score %d models", len(model_set.models))
        refits, erased = is_scored and settings.max_retrainings > 1, run.record.erased_by(request)
        collector = MetricCollector(self._federation, self._present)
        return Findings(
            model_set,
            *collector.evaluate(model_set, request.to_forget, refits),
            erased,
            settings,
            self._weakness,
            is_imported=run.record.imported and not self._original.folder,
            is_inherited=bool(erased.among(run.inherited)),
            parts=request.parts,
        )

    def _conclude(self, findings: Findings) -> Judgement:
        """Complete the metrics that no verdict rests on, and return the rows."""
        model_set = findings.model_set
        layers = {e.id: record_distance(model_set, n) for n, e in enumerate(model_set.models)}
        findings.record_traces()
        with threadpool_limits(1):
            record_metrics(
                self._run.path, self._settings, model_set, findings.retained, findings.leavers
            )
        sides = (side.absent for side in (findings.leavers, findings.retained))
        absences = [f"No answer from {absent}." for absent in sides if absent]
        if away := self._request.away:
            absences.append(f"Not scored, as they were away for the request: {', '.join(away)}.")
        rows = findings.rows()
        verdicts = {(row.verdict, row.basis) for row in rows if row.is_judged}
        is_exact = verdicts == {("forgotten", "by-construction")}
        return Judgement(rows, absences, self._limits(findings, is_exact), findings, layers)

    def _relearn(self, entries: list[AuditedModel]) -> None:
        """Give every model the same rounds, with the same batches, on retained data alone.

        Of a model with a student for each client, the first student trains on.
        """
        context = replace(self._context, members=self._present)
        rounds = context.settings.audit.relearning_rounds
        left = [e for e in entries if not e.relearned and not e.relearning_failed]
        trainer = make_trainer(context)
        for entry in track("relearning", left, metrics=lambda: trainer.last_metrics):  # noqa: B023
            model = entry.model.used_by(next(iter(entry.model.networks)))
            trainer = make_trainer(replace(context, architecture=model.architecture))
            try:
                entry.relearned = trainer.train_unsaved(self._grid, model, rounds)
            except RunFailed as error:
                log.warning("%s could not train on for the relearning test. %s", entry.id, error)
                entry.relearning_failed = True

    def _limits(self, findings: Findings, is_exact: bool) -> list[str]:
        """Return what was not measured. If every result `is_exact`, no verdict needs a test."""
        limits, audit = [], self._settings.audit
        if is_exact:
            limits.append("The verdict rests on how the model was made, and not on tests of it.")
        elif self._settings.max_retrainings < 2:
            fewer = (
                "With one retraining" if self._settings.max_retrainings else "Without retrainings"
            )
            limits.append(f"{fewer} to compare with, no test can show that the data is forgotten.")
        elif not audit.relearning_rounds:
            limits.append("Whether more training brings the data back was not tested.")
        if self._request.parts and not any(part.examples for part in self._request.parts):
            limits.append("None of the erased samples was in a training split.")
        if deleted := sum(part.deleted for part in self._request.parts):
            limits.append(
                f"Not scored, as they were deleted before the request: {deleted} samples."
            )
        if findings.is_imported:
            limits.append(
                "The original was trained elsewhere. Retraining follows this run's train.* "
                "settings, which may not be the procedure that made it."
            )
        return limits


def _open(findings: Findings) -> list[Family]:
    """Return the families that another reference should join, since a verdict is still open."""
    models, families = findings.model_set.models, []
    for position, entry in enumerate(models):
        if entry.role in ("unlearned", "external") and findings.decision(position).is_open:
            is_alike = findings.model_set.is_like_original(position)
            families += [entry.family, None if is_alike else models[0].family]
    return list(dict.fromkeys(filter(None, families)))


def _retrain(original: Original, request: Request, needed: Reference, grid: Grid) -> None:
    Judge(Federation.of(original.run, original.settings, grid), original, request).reference(needed)


def unlearned(name: str, method: str, result: Path, family: Family) -> AuditedModel:
    """Return the entry of a method's result, with what it left beside that file."""
    model, rounds = Model.load(result), result.with_name("rounds")
    entry = AuditedModel(name, "unlearned", method, model, rounds, family=family)
    if (images := result.parent / GENERATED_IMAGES).exists():
        entry.generated = images
    if (cost := result.with_name(COST_FILE)).exists():
        entry.cost = {key: value for key, value in read_json(cost).items() if key != "format"}
    return entry
