"""What an audit and a comparison share: training the references, and judging models."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from flwr.serverapp import Grid
from threadpoolctl import threadpool_limits

from fu_flower.audits.canaries import record_canaries
from fu_flower.audits.collector import GroupMetrics, MetricCollector
from fu_flower.audits.evaluation import ModelEvaluator
from fu_flower.audits.learning import audit_warning, check_learning
from fu_flower.audits.model_set import AuditedModel, ModelSet
from fu_flower.audits.rows import audit_rows
from fu_flower.audits.server_metrics import record_distance
from fu_flower.audits.summary import record_metrics
from fu_flower.federation import ClientRouter, Workers
from fu_flower.federation.workers import Work
from fu_flower.planning.references import Reference, retained_by
from fu_flower.settings import Settings
from fu_flower.steps.method_training import train_as
from fu_flower.store.audit_schema import Row
from fu_flower.store.evaluations import read_evaluation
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
    retained: GroupMetrics
    leavers: GroupMetrics
    layers: dict[str, dict[str, float]]


class Judge:
    """Judges models that are meant to have forgotten the leavers of `request`."""

    def __init__(
        self, run: Run, request: Request, settings: Settings, grid: Grid, router: ClientRouter
    ) -> None:
        self._run, self._request, self._settings, self._grid = run, request, settings, grid
        stage, members = Stage("relearning", request.id), retained_by(run, request)
        self._context = StrategyContext(run, settings, router, stage, run.path, members)

    def original(self, name: str = "original") -> AuditedModel:
        """Return the model before the request."""
        run, request = self._run, self._request
        return AuditedModel(
            name, "original", None, run.model(request), run.training_folder(request)
        )

    def references(
        self, needed: list[Reference], method: type[Method] = Retrain
    ) -> list[AuditedModel]:
        """Train the references that are not cached, side by side if there are workers for it."""
        workers = Workers(self._grid, self._context.router, self._settings, self._run.path)
        workers.spread("references", self.remote_tasks(needed, method))
        return [self.reference(reference, method) for reference in needed]

    def remote_tasks(self, needed: list[Reference], method: type[Method] = Retrain) -> list[Work]:
        """Return the training of each reference that is not cached, for a worker to do."""
        retrain = partial(_retrain, self._run, self._request, self._settings, method)
        return [partial(retrain, reference) for reference in needed if reference.rounds_left()]

    def reference(self, needed: Reference, method: type[Method] = Retrain) -> AuditedModel:
        """Train a reference, unless it is cached."""
        stage = Stage("reference", None, needed.replicate, needed.family)
        context = replace(self._context, stage=stage, folder=needed.folder)
        model = train_as(method, context, self._grid, needed.architecture, needed.rounds)
        return AuditedModel(needed.id, "reference", "retrain", model, needed.folder)

    def verdicts(self, model_set: ModelSet) -> Judgement:
        """Have the clients score every model, and give each its verdict."""
        run, request, settings, context = self._run, self._request, self._settings, self._context
        # A site that was away for the request is never sent the original.
        present = {name: c for name, c in context.members.items() if name not in request.away}
        is_scored = context.router.directory.hosts(self._grid).keys() & request.leavers
        if settings.audit.relearning_rounds and is_scored:
            self._relearn(replace(context, members=present), model_set.models)
        log.info("The clients score %d models", len(model_set.models))
        collector = MetricCollector(run, settings, self._grid, context.router, present)
        retained, leavers = collector.evaluate(model_set, request.leavers)
        layers = {
            entry.id: record_distance(model_set, n) for n, entry in enumerate(model_set.models)
        }
        with threadpool_limits(1):
            record_metrics(run.path, settings, model_set, retained, leavers)
        record_canaries(run, settings, model_set, request.leavers)
        rows = audit_rows(model_set, retained, leavers, request.leavers, settings.audit.margin)
        return Judgement(rows, self._limits(retained, leavers), retained, leavers, layers)

    def warnings(self) -> list[str]:
        """Return a warning if the original has hardly learnt.

        That is what its training found. Without such a check, the retained clients make one now.
        """
        run, request, context = self._run, self._request, self._context
        original = run.model(request)
        if (check := read_evaluation(run, "check", original.hash)) is None:
            evaluator = ModelEvaluator(run, self._settings, self._grid, context.router)
            present = [client for client in context.members if client not in request.away]
            check = check_learning(evaluator, original, present)
        return [audit_warning(check.weakness)] if check.weakness else []

    def _relearn(self, context: StrategyContext, entries: list[AuditedModel]) -> None:
        """Give every model the same rounds, with the same batches, on retained data alone."""
        rounds = context.settings.audit.relearning_rounds
        left, trainer = [entry for entry in entries if not entry.relearned], make_trainer(context)
        for entry in track("relearning", left, metrics=lambda: trainer.last_metrics):  # noqa: B023
            mark_missing = entry.measurements.mark_missing
            if entry.model.students:
                mark_missing("One student for each client cannot train on.", "relearned_acc")
                continue
            try:
                trainer = make_trainer(context)
                entry.relearned = trainer.train_unsaved(self._grid, entry.model, rounds)
            except RunFailed as error:
                log.debug("%s: %s", entry.id, error)
                mark_missing("Too few clients could train this model on.", "relearned_acc")

    def _limits(self, retained: GroupMetrics, leavers: GroupMetrics) -> list[str]:
        limits = [f"No answer from {side.absent}." for side in (leavers, retained) if side.absent]
        if away := self._request.away:
            limits.append(f"Not scored, as they were away for the request: {', '.join(away)}.")
        if not self._settings.retrainings:
            limits.append(
                "Without retrainings nothing can be measured as forgotten, and RMIA is reduced to "
                "the plain confidence attack."
            )
        elif self._settings.retrainings < 3:
            limits.append(
                "Fewer than three retrainings cannot show how much retraining varies, so a gap "
                "must be wider to count."
            )
        return limits


def _retrain(
    run: Run,
    request: Request,
    settings: Settings,
    method: type[Method],
    needed: Reference,
    grid: Grid,
) -> None:
    Judge(run, request, settings, grid, ClientRouter(settings, run.record)).reference(
        needed, method
    )


def unlearned(name: str, method: str, result: Path) -> AuditedModel:
    """Return the entry of a method's result, with what it left beside that file."""
    entry = AuditedModel(name, "unlearned", method, Model.load(result), result.with_name("rounds"))
    if (images := result.parent / GENERATED_IMAGES).exists():
        entry.generated = images
    if (cost := result.with_name(COST_FILE)).exists():
        entry.cost = {key: value for key, value in read_json(cost).items() if key != "format"}
    return entry
