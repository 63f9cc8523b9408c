"""Measuring a model by asking the clients. The server sees their counts, and no data."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from flwr.serverapp import Grid

from fu_flower import protocol
from fu_flower.audits.convergence import note_convergence
from fu_flower.audits.findings import Findings
from fu_flower.engine import Weights
from fu_flower.names import sort_names
from fu_flower.nodes import Nodes, Outcome
from fu_flower.protocol import Score, Scorecard, Scores, Split, Tally
from fu_flower.settings import Settings
from fu_flower.store.metrics import Metrics
from fu_flower.store.model import Model
from fu_flower.store.records import Request
from fu_flower.store.run import Run


class Examiner:
    """Scores models on the test splits of a run's members, and of the `leavers`."""

    def __init__(self, run: Run, settings: Settings, grid: Grid, nodes: Nodes, request: Request):
        self._run, self._settings, self._grid, self._nodes = run, settings, grid, nodes
        self._leavers = request.leavers
        self._members = [client for client in run.members if client not in request.away]
        self._counts = run.label_counts()

    def examine(self, model: Model, checkpoints: Path) -> Findings:
        """Return all figures of `model`, whose rounds, if any, were saved in `checkpoints`."""
        findings = Findings(model.hash, model.architecture, model.ancestry)
        findings.metrics["seconds"] = model.seconds
        note_convergence(findings, Metrics(self._run.path, checkpoints).read(), model.seconds)
        self._score_retained(model, findings)
        self._score_leavers(
            model, findings, "forgotten_acc", "test", "The leaver has no test samples."
        )
        unmarked = "The leaver's test data carries no backdoor; audit.backdoor=true plants one."
        if self._settings.audit.backdoor:
            self._score_leavers(model, findings, "asr", "triggered", unmarked)
        else:
            findings.reasons |= dict.fromkeys(("asr", "asr_as_retained"), unmarked)
        findings.reasons["mia_auc"] = "This audit makes no membership attack."
        return findings

    def _score_retained(self, model: Model, findings: Findings) -> None:
        cards: list[Scorecard] = []
        for weights, users in self._in_use(model):
            answers = self._ask(model, weights, users, "test").whole()
            cards += [answer.cards[client] for clients, answer in answers for client in clients]
        own = _total(card.own for card in cards)
        findings.record_rate("retained_acc", own, "The retained clients have no test samples.")
        for name in sort_names({name for card in cards for name in card.domains}):
            tally = _total(card.domains.get(name, Tally()) for card in cards)
            findings.domains[name] = tally.correct / tally.total

    def _score_leavers(
        self, model: Model, findings: Findings, metric: str, split: Split, missing: str
    ) -> None:
        """Swapping the condition alone looks like forgetting, so both are scored."""
        cards: list[Scorecard] = []
        for weights, users in self._in_use(model):
            conditions = (
                [_shares(self._counts[c]) for c in users] if model.architecture.conditioned else []
            )
            outcome = self._ask(model, weights, self._leavers, split, conditions)
            if outcome.failures:
                cards, missing = [], f"No answer from {outcome.explain()}."
                break
            cards += [card for _, answer in outcome.answers for card in answer.cards.values()]
        own = _total(card.own for card in cards)
        findings.record_rate(metric, own, missing, repeats=len(model.students) or 1)
        if not model.architecture.conditioned:
            missing = f"The model has no conditions, so {metric} holds for every client."
        swapped = _total(tally for card in cards for tally in card.conditions)
        findings.record_rate(f"{metric}_as_retained", swapped, missing, len(self._members))

    def _in_use(self, model: Model) -> Iterator[tuple[Weights, list[str]]]:
        """Yield each network of `model`, with the members that would use it."""
        if model.students:
            yield from ((weights, [client]) for client, weights in model.students.items())
        else:
            yield model.weights, self._members

    def _ask(
        self,
        model: Model,
        weights: Weights,
        clients: list[str],
        split: Split,
        conditions: Iterable[list[float]] = (),
    ) -> Outcome[Scores]:
        question = Score(
            settings=self._settings,
            architecture=model.architecture,
            tensors=weights,
            split=split,
            conditions=list(conditions),
        )
        work = {c.id: c.examples for c in self._run.record.clients if c.id in clients}
        return self._nodes.ask(self._grid, protocol.SCORE, question, work)


def _total(tallies: Iterable[Tally]) -> Tally:
    return sum(tallies, Tally())


def _shares(counts: list[int]) -> list[float]:
    return [count / sum(counts) for count in counts]
