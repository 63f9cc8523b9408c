"""What an audit and a comparison share: training the references, and judging models."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from flwr.serverapp import Grid
from threadpoolctl import threadpool_limits

from fu_flower.audits.canaries import record_canaries
from fu_flower.audits.collector import MetricCollector
from fu_flower.audits.control import masked
from fu_flower.audits.evaluation import ModelEvaluator
from fu_flower.audits.learning import audit_warning, check_learning
from fu_flower.audits.model_set import AuditedModel, Family, ModelSet
from fu_flower.audits.rows import Findings
from fu_flower.audits.server_metrics import record_distance
from fu_flower.audits.summary import record_metrics
from fu_flower.federation import ClientRouter, Workers
from fu_flower.federation.workers import Work
from fu_flower.planning import references
from fu_flower.planning.references import Reference, first_replicates, retained_by
from fu_flower.settings import Settings
from fu_flower.steps.method_training import train_as
from fu_flower.store.audit_schema import LayerDistances, Row
from fu_flower.store.evaluations import Weakness, read_evaluation
from fu_flower.store.model import Model
from fu_flower.store.records import COST_FILE, GENERATED_IMAGES, Request, read_json
from fu_flower.store.run import Run
from fu_flower.strategies import Method, Stage, StrategyContext, make_trainer
from fu_flower.strategies.retrain import Retrain
from fu_flower.utils.errors import RunFailed
from fu_flower.utils.progress import log, track


@dataclass(frozen=True)
class Judgement:
    """The models' rows, what could not be measured, and the evidence behind both."""

    rows: list[Row]
    limits: list[str]
    findings: Findings
    layers: LayerDistances


class Judge:
    """Judges models that are meant to have forgotten the leavers of `request`.

    The references train as `method` does. `training` is the key of a training of its own.
    """

    def __init__(
        self,
        run: Run,
        request: Request,
        settings: Settings,
        grid: Grid,
        router: ClientRouter,
        method: type[Method] = Retrain,
        training: Sequence[object] = (),
    ) -> None:
        self._run, self._request, self._settings, self._grid = run, request, settings, grid
        self._method, self._training = method, training
        self.seconds_retraining = 0.0
        stage, members = Stage("relearning", request.id), retained_by(run, request)
        self._context = StrategyContext(run, settings, router, stage, run.path, members)
        # A site that was away for the request is never sent the original.
        self._present = {name: c for name, c in members.items() if name not in request.away}

    def original(self, family: Family, name: str = "original") -> AuditedModel:
        """Return the model before the request, to be judged against `family`."""
        model, folder = self._run.model(self._request), self._run.training_folder(self._request)
        return AuditedModel(name, "original", None, model, folder, family=family)

    def references(self, families: Mapping[Family, str], replicates: range) -> list[AuditedModel]:
        """Return those references of each family. Workers, if there are any, train side by side."""
        began = time.perf_counter()
        workers = Workers(self._grid, self._context.router, self._settings, self._run.path)
        workers.spread("references", self.remote_tasks(families, replicates))
        trained = [self.reference(needed) for needed in self._needed(families, replicates)]
        self.seconds_retraining += time.perf_counter() - began
        return trained

    def remote_tasks(self, families: Mapping[Family, str], replicates: range) -> list[Work]:
        """Return the training of each of those references that is not cached, for a worker."""
        retrain = partial(_retrain, self._run, self._request, self._settings, self._method)
        left = (needed for needed in self._needed(families, replicates) if needed.rounds_left())
        return [partial(retrain, needed) for needed in left]

    def reference(self, needed: Reference) -> AuditedModel:
        """Train a reference, unless it is cached."""
        family = needed.family
        stage = Stage("reference", None, needed.replicate, needed.name, family.start)
        context = replace(self._context, stage=stage, folder=needed.folder)
        model = train_as(self._method, context, self._grid, family.architecture, needed.rounds)
        return AuditedModel(needed.id, "reference", "retrain", model, needed.folder, family=family)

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
                trained += self.references({family: families[family]}, range(count + 1, count + 2))

    def first_references(self, families: Mapping[Family, str]) -> list[AuditedModel]:
        """Return the references that an audit begins with."""
        return self.references(families, first_replicates(self._settings))

    def warnings(self) -> list[str]:
        """Return a warning if the original has hardly learnt."""
        return [audit_warning(self._weakness)] if self._weakness else []

    @cached_property
    def _weakness(self) -> Weakness | None:
        """What the original's training found. Without such a check, the clients make one now."""
        original = self._run.model(self._request)
        if (check := read_evaluation(self._run, "check", original.hash)) is None:
            evaluator = ModelEvaluator(self._run, self._settings, self._grid, self._context.router)
            check = check_learning(evaluator, original, list(self._present))
        return check.weakness

    def _needed(self, families: Mapping[Family, str], replicates: range) -> list[Reference]:
        run, settings, request = self._run, self._settings, self._request
        return references.needed(run, settings, request, families, replicates, self._training)

    def _measure(self, model_set: ModelSet) -> Findings:
        run, settings, request = self._run, self._settings, self._request
        router = self._context.router
        is_scored = bool(router.directory.hosts(self._grid).keys() & request.holders)
        if settings.audit.relearning_rounds and is_scored:
            self._relearn(model_set.models)
        record_canaries(run, settings, model_set, request.leavers)
        log.info("The clients score %d models", len(model_set.models))
        collector = MetricCollector(run, settings, self._grid, router, self._present)
        refits = is_scored and settings.max_retrainings > 1
        scores, erased = (
            collector.evaluate(model_set, request.to_forget, refits),
            run.record.erased_by(request),
        )
        return Findings(
            model_set, *scores, erased, settings, self._weakness, run.is_imported, request.parts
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
        return Judgement(findings.rows(), self._limits(findings), findings, layers)

    def _relearn(self, entries: list[AuditedModel]) -> None:
        """Give every model the same rounds, with the same batches, on retained data alone.

        Of a model with a student for each client, the first student trains on.
        """
        context = replace(self._context, members=self._present)
        rounds = context.settings.audit.relearning_rounds
        left = [e for e in entries if not e.relearned and not e.relearning_failed]
        trainer = make_trainer(context)
        for entry in track("relearning", left, metrics=lambda: trainer.last_metrics):  # noqa: B023
            weights = next(iter(entry.model.students.values()), entry.model.weights)
            model, trainer = (
                entry.model.replace(weights=weights, students={}),
                make_trainer(context),
            )
            try:
                entry.relearned = trainer.train_unsaved(self._grid, model, rounds)
            except RunFailed as error:
                log.warning("%s could not train on for the relearning test. %s", entry.id, error)
                entry.relearning_failed = True

    def _limits(self, findings: Findings) -> list[str]:
        sides, audit = (findings.leavers, findings.retained), self._settings.audit
        limits = [f"No answer from {side.absent}." for side in sides if side.absent]
        if away := self._request.away:
            limits.append(f"Not scored, as they were away for the request: {', '.join(away)}.")
        if self._settings.max_retrainings < 2:
            fewer = (
                "With one retraining" if self._settings.max_retrainings else "Without retrainings"
            )
            limits.append(f"{fewer} to compare with, nothing can be measured as forgotten.")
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
            is_alike = entry.model.architecture == models[0].model.architecture
            families += [entry.family, None if is_alike else models[0].family]
    return list(dict.fromkeys(filter(None, families)))


def _retrain(
    run: Run,
    request: Request,
    settings: Settings,
    method: type[Method],
    needed: Reference,
    grid: Grid,
) -> None:
    router = ClientRouter.of(run, settings)
    Judge(run, request, settings, grid, router, method).reference(needed)


def unlearned(name: str, method: str, result: Path, family: Family) -> AuditedModel:
    """Return the entry of a method's result, with what it left beside that file."""
    model, rounds = Model.load(result), result.with_name("rounds")
    entry = AuditedModel(name, "unlearned", method, model, rounds, family=family)
    if (images := result.parent / GENERATED_IMAGES).exists():
        entry.generated = images
    if (cost := result.with_name(COST_FILE)).exists():
        entry.cost = {key: value for key, value in read_json(cost).items() if key != "format"}
    return entry
