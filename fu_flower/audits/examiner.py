"""Measuring a model by asking the clients. The server sees their counts, and no data."""

from collections.abc import Iterable, Iterator

from flwr.serverapp import Grid

from fu_flower import protocol
from fu_flower.audits.findings import Findings
from fu_flower.engine import Weights
from fu_flower.nodes import Nodes, Outcome
from fu_flower.protocol import Score, Scorecard, Scores, Tally
from fu_flower.settings import Settings
from fu_flower.store.model import Model
from fu_flower.store.run import Run


class Examiner:
    """Scores models on the test splits of a run's members, and of the `leavers`."""

    def __init__(self, run: Run, settings: Settings, grid: Grid, nodes: Nodes, leavers: list[str]):
        self._run, self._settings, self._grid, self._nodes = run, settings, grid, nodes
        self._leavers = leavers
        self._counts = run.label_counts()

    def examine(self, model: Model) -> Findings:
        """Return all figures of `model`."""
        findings = Findings(model.hash, model.ancestry)
        findings.metrics["seconds"] = model.seconds
        self._score_retained(model, findings)
        self._score_leavers(model, findings)
        findings.reasons["asr"] = "The leaver's data carries no backdoor."
        findings.reasons["mia_auc"] = "This audit makes no membership attack."
        findings.reasons["domain_inconsistency"] = "The clients' data has no domains."
        return findings

    def _score_retained(self, model: Model, findings: Findings) -> None:
        cards: list[Scorecard] = []
        for weights, users in self._in_use(model):
            answers = self._ask(model, weights, users).whole()
            cards += [answer.cards[client] for clients, answer in answers for client in clients]
        own = _total(card.own for card in cards)
        findings.record_rate("retained_acc", own, "The retained clients have no test samples.")

    def _score_leavers(self, model: Model, findings: Findings) -> None:
        """Swapping the condition alone looks like forgetting, so both are scored."""
        cards: list[Scorecard] = []
        missing = "The leaver has no test samples."
        for weights, users in self._in_use(model):
            conditions = [_shares(self._counts[c]) for c in users] if self._counts else []
            outcome = self._ask(model, weights, self._leavers, conditions)
            if outcome.failures:
                cards, missing = [], f"No answer from {outcome.explain()}."
                break
            cards += [card for _, answer in outcome.answers for card in answer.cards.values()]
        own = _total(card.own for card in cards)
        findings.record_rate("forgotten_acc", own, missing, repeats=len(model.students) or 1)
        if not model.architecture.conditioned:
            missing = "The model has no conditions, so forgotten_acc holds for every client."
        swapped = _total(tally for card in cards for tally in card.conditions)
        findings.record_rate("forgotten_acc_as_retained", swapped, missing, len(self._run.members))

    def _in_use(self, model: Model) -> Iterator[tuple[Weights, list[str]]]:
        """Yield each network of `model`, with the members that would use it."""
        if model.students:
            yield from ((weights, [client]) for client, weights in model.students.items())
        else:
            yield model.weights, list(self._run.members)

    def _ask(
        self,
        model: Model,
        weights: Weights,
        clients: list[str],
        conditions: Iterable[list[float]] = (),
    ) -> Outcome[Scores]:
        question = Score(
            settings=self._settings,
            architecture=model.architecture,
            classes=self._run.record.classes,
            tensors=weights,
            split="test",
            conditions=list(conditions),
        )
        work = {c.id: c.examples for c in self._run.record.clients if c.id in clients}
        return self._nodes.ask(self._grid, protocol.SCORE, question, work)


def _total(tallies: Iterable[Tally]) -> Tally:
    return sum(tallies, Tally())


def _shares(counts: list[int]) -> list[float]:
    return [count / sum(counts) for count in counts]
