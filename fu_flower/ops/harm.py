"""Holding back a result that serves the retained clients clearly worse than the current model."""

import math

from fu_flower.audits.evaluation import evaluate_model
from fu_flower.federation import Federation
from fu_flower.requests.request import Request
from fu_flower.store.evaluations import Evaluation
from fu_flower.store.model import Model
from fu_flower.tasks.base import shape_fields
from fu_flower.utils.errors import BadInput, FuError
from fu_flower.utils.progress import log

_STANDARD_ERRORS = 1.96


def check_harmless(federation: Federation, request: Request, result: Model, method: str) -> None:
    """Refuse a result whose validation accuracy is clearly below the current model's.

    Only members that are online score the two, and none that was away for the request.
    """
    try:
        before, after = _evaluations(federation, request, result)
    except FuError as error:
        log.info("The result is not compared with the current model. %s", error)
        return
    if not (count := after.examples):
        log.info("The result is not compared with the current model, for lack of validation data.")
        return
    old, new = before.accuracy or 0, after.accuracy or 0
    figures = f"{new:.1%} of {count:,} validation samples, and the model before it on {old:.1%}"
    if is_clearly_worse(old, new, count, federation.settings.audit.margin):
        raise BadInput(
            f"The result of {method} is right on {figures}. So the model is unchanged, and request "
            f"{request.id} is recorded. Repeat the command with --force to accept the result, or "
            "with --method retrain while all sites are online."
        )
    log.info("The result is right on %s.", figures)


def is_clearly_worse(old: float, new: float, count: int, margin: float) -> bool:
    """Return whether an accuracy on `count` samples fell beyond both its error and `margin`."""
    error = math.sqrt((old * (1 - old) + new * (1 - new)) / count)
    return old - new > max(margin, _STANDARD_ERRORS * error)


def _evaluations(
    federation: Federation, request: Request, result: Model
) -> tuple[Evaluation, Evaluation]:
    run, current = federation.run, federation.run.model()
    old, new = current.architecture, result.architecture
    if (old.classes, shape_fields(old)) != (new.classes, shape_fields(new)):
        raise FuError("They differ in their classes or inputs.")
    clients = [client for client in run.members if client not in request.away]
    before = evaluate_model(federation, current, clients, "validation")
    after = evaluate_model(federation, result, list(before.per_client), "validation")
    if after.per_client and after.absent:
        before = evaluate_model(federation, current, list(after.per_client), "validation")
    if before.per_client.keys() != after.per_client.keys():
        raise FuError("A site dropped out meanwhile.")
    return before, after
