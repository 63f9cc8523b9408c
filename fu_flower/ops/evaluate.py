"""`fu evaluate`: measuring the current model on the members' data."""

from fu_flower.audits.evaluation import evaluate_model
from fu_flower.audits.learning import check_learning
from fu_flower.federation import Federation, Outcome
from fu_flower.ops.checks import check_member
from fu_flower.ops.job import Job, Step
from fu_flower.ops.sites import refresh
from fu_flower.store.evaluations import Evaluation, current_evaluation, save_evaluation
from fu_flower.store.model import Model
from fu_flower.store.run import Run
from fu_flower.store.superseded import drop_superseded
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.progress import log


class Evaluate(Step):
    """Stores the current model's evaluation on the test data of one `client`, or all members."""

    client: str | None = None

    def check(self, job: Job, run: Run | None) -> None:
        if run and self.client is not None:
            check_member(run, self.client)

    def run(self, federation: Federation, job: Job) -> None:
        drop_superseded(federation.run)  # A request may be recorded, and not applied yet.
        refresh(federation)
        run, model, allowed = federation.run, federation.run.model(), recipients(federation.run)
        meant = list(run.members) if self.client is None else [self.client]
        federation.wait_for(asked := [client for client in meant if client in allowed])
        result = evaluate_model(federation, model, asked, "test")
        if away := [client for client in meant if client not in allowed]:
            result.absent |= dict.fromkeys(
                away, "it was away for the request that is not applied yet"
            )
            result.limits.append(
                f"Not scored, as they were away for the request: {', '.join(away)}."
            )
        if not result.per_client:
            raise RunFailed(f"No answer from {Outcome(failures=result.absent).explain()}.")
        if self.client is None:
            check = _check(federation, model, list(result.per_client))
        else:  # One client's data cannot show whether the federation has learnt.
            check = current_evaluation(run, "check") or _check(federation, model, allowed)
        if not result.examples:
            who = f"Client {self.client} has no" if self.client else "No client that answered has"
            raise BadInput(
                f"{who} test data. That takes a run with data.test above 0, and enough samples for "
                "that share."
            )
        if pending := run.pending:
            result.limits.append(
                f"Request {pending.id} is not applied yet, so this model still holds "
                f"{pending.subject}, whose data is left out here."
            )
        result.weakness, result.warnings = check.weakness, check.warnings
        save_evaluation(run, "test" if self.client is None else "client", result)


def warn_if_weak(federation: Federation) -> None:
    """Check whether the current model has learnt, store the result, and warn if it has not."""
    for text in _check(federation, federation.run.model(), recipients(federation.run)).warnings:
        log.warning("%s", text)


def recipients(run: Run) -> list[str]:
    """Return the members that may be sent the current model.

    A site that was away for a pending request never gets the model that still holds the leaver.
    """
    away = run.pending.away if run.pending else []
    return [client for client in run.members if client not in away]


def _check(federation: Federation, model: Model, clients: list[str]) -> Evaluation:
    check = check_learning(federation, model, clients)
    if check.per_client:
        save_evaluation(federation.run, "check", check)
    return check
