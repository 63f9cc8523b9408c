"""Evaluates the current model on the members' data, in the ServerApp."""

from collections.abc import Sequence

from flwr.serverapp import Grid

from fu_flower.audits.evaluation import ModelEvaluator
from fu_flower.audits.learning import check_learning
from fu_flower.federation import ClientRouter, Outcome
from fu_flower.settings import Settings
from fu_flower.store.evaluations import Evaluation, current_evaluation, save_evaluation
from fu_flower.store.model import Model
from fu_flower.store.run import Run
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.progress import log


def evaluate(
    run: Run, settings: Settings, grid: Grid, router: ClientRouter, chosen: Sequence[str]
) -> None:
    """Store the current model's evaluation on the test data of `chosen`, or of every member."""
    evaluator, model = ModelEvaluator(run, settings, grid, router), run.model()
    meant, recipients = chosen or list(run.members), _recipients(run)
    asked = [client for client in meant if client in recipients]
    if settings.is_remote:
        router.directory.wait_for(grid, asked, 0)
    found = evaluator.evaluate(model, asked, "test")
    if away := [client for client in meant if client not in recipients]:
        found.absent |= dict.fromkeys(away, "it was away for the request that is not applied yet")
        found.limits.append(f"Not scored, as they were away for the request: {', '.join(away)}.")
    if not found.per_client:
        raise RunFailed(f"No answer from {Outcome(failures=found.absent).explain()}.")
    if chosen:  # One client's data cannot show whether the federation has learnt.
        check = current_evaluation(run, "check") or _check(evaluator, model, recipients)
    else:
        check = _check(evaluator, model, list(found.per_client))
    if not found.examples:
        who = f"Client {chosen[0]} has no" if chosen else "No client that answered has"
        raise BadInput(
            f"{who} test data. That takes a run with data.test above 0, and enough samples for "
            "that share."
        )
    if pending := run.pending:
        found.limits.append(
            f"Request {pending.id} is not applied yet, so this model still holds "
            f"{pending.subject}, whose data is left out here."
        )
    found.weakness, found.warnings = check.weakness, check.warnings
    save_evaluation(run, "client" if chosen else "test", found)


def warn_if_weak(run: Run, settings: Settings, grid: Grid, router: ClientRouter) -> None:
    """Check whether the current model has learnt, store the result, and warn if it has not."""
    evaluator = ModelEvaluator(run, settings, grid, router)
    for text in _check(evaluator, run.model(), _recipients(run)).warnings:
        log.warning("%s", text)


def _check(evaluator: ModelEvaluator, model: Model, clients: list[str]) -> Evaluation:
    check = check_learning(evaluator, model, clients)
    if check.per_client:
        save_evaluation(evaluator.run, "check", check)
    return check


def _recipients(run: Run) -> list[str]:
    """Return the members that may be sent the current model.

    A site that was away for a pending request never gets the model that still holds the leaver.
    """
    away = run.pending.away if run.pending else []
    return [client for client in run.members if client not in away]
