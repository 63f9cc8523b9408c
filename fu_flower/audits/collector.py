"""Measuring the models by asking the clients. The server sees their figures, and no image."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

from flwr.serverapp import Grid
from safetensors.torch import load_file

from fu_flower.audits.model_set import Entry, Lineup
from fu_flower.engine import Weights
from fu_flower.engine.weights import below
from fu_flower.federation import Nodes, Outcome, exchange, protocol
from fu_flower.federation.protocol import Candidate, Examine, Kind, Network, Sheet, Sheets
from fu_flower.settings import Settings
from fu_flower.stats.estimate import Estimate
from fu_flower.store.run import Run
from fu_flower.utils.names import sort_names

_FITS = 0.8
"""The old last layer fits a model if it keeps this share of the model's retained accuracy."""


@dataclass
class Testimony:
    """What one side answered: the retained clients, or the leavers. `absent` says who did not."""

    sheets: dict[str, Sheet] = field(default_factory=dict)
    features: dict[str, Weights] = field(default_factory=dict)
    absent: str = ""

    def estimates(self) -> dict[str, Estimate]:
        """Return each figure, over all the clients that have it."""
        return _pooled([sheet.estimates for sheet in self.sheets.values()])

    def domains(self) -> dict[str, Estimate]:
        """Return the accuracy on each domain."""
        return _pooled([sheet.domains for sheet in self.sheets.values()])


class Examiner:
    """Puts a lineup before the retained `members` in one message, and the leavers in another."""

    def __init__(
        self, run: Run, settings: Settings, grid: Grid, nodes: Nodes, members: Collection[str]
    ) -> None:
        self._settings, self._grid, self._nodes, self._members = settings, grid, nodes, members
        self._examples = {client.id: client.examples for client in run.record.clients}
        self._counts = run.label_counts()

    def examine(self, lineup: Lineup, leavers: list[str]) -> tuple[Testimony, Testimony]:
        """Return the testimony of the members, and of the leavers."""
        retained = self._ask(protocol.EXAMINE_MEMBER, self._for_members(lineup), self._members)
        question = self._for_leavers(lineup, retained.estimates(), len(leavers))
        return retained, self._ask(protocol.EXAMINE_LEAVER, question, leavers)

    def _for_members(self, lineup: Lineup) -> Examine:
        question = self._question(lineup, self._settings.audit.features / 3 / len(self._members))
        for n, (entry, candidate) in enumerate(
            zip(lineup.entries, question.candidates, strict=True)
        ):
            if entry.generated:
                candidate.generated = _add(question, f"{n}/generated/", load_file(entry.generated))
        return question

    def _for_leavers(self, lineup: Lineup, retained: dict[str, Estimate], count: int) -> Examine:
        question = self._question(lineup, self._settings.audit.features / 6 / count)
        for n, (entry, candidate) in enumerate(
            zip(lineup.entries, question.candidates, strict=True)
        ):
            candidate.takes_old_head &= _old_head_fits(retained, n)
            if entry.relearned:
                key = _add(question, f"{n}/relearned/", entry.relearned.weights)
                candidate.relearned = Network(key=key)
            for network in candidate.networks:
                users = [network.owner] if network.owner else self._members
                if candidate.architecture.conditioned:
                    network.conditions = sorted(_shares(self._counts[user]) for user in users)
                network.owner = None
        return question

    def _question(self, lineup: Lineup, features: float) -> Examine:
        question = Examine(settings=self._settings, candidates=[], features=math.ceil(features))
        for n, entry in enumerate(lineup.entries):
            model = entry.model
            owned: list[tuple[str | None, Weights]] = [*model.students.items()]
            networks = [
                Network(key=_add(question, f"{n}/{k}/", weights), owner=owner)
                for k, (owner, weights) in enumerate(owned or [(None, model.weights)])
            ]
            candidate = Candidate(
                architecture=model.architecture,
                networks=networks,
                references=lineup.references(n),
                takes_old_head=_same_head(entry, lineup.entries[0]),
            )
            question.candidates.append(candidate)
        return question

    def _ask(
        self, kind: Kind[Examine, Sheets], question: Examine, who: Collection[str]
    ) -> Testimony:
        work = {client: self._examples[client] for client in who}
        messages = self._nodes.address(self._grid, kind, lambda own: _only(question, own), work)
        replies = exchange(self._grid, messages, self._settings.train.deadline)
        return _testimony(self._nodes.read(kind, replies), len(question.candidates))


def _only(question: Examine, clients: list[str]) -> Examine:
    """Leave out the students of other clients."""
    question = question.model_copy(
        update={"candidates": [candidate.model_copy() for candidate in question.candidates]}
    )
    for candidate in question.candidates:
        others = [n for n in candidate.networks if n.owner not in (None, *clients)]
        candidate.networks = [n for n in candidate.networks if n not in others]
        keys = tuple(network.key for network in others)
        question.tensors = {k: v for k, v in question.tensors.items() if not k.startswith(keys)}
    return question


def _testimony(outcome: Outcome[Sheets], models: int) -> Testimony:
    sheets, features = {}, {}
    for clients, answer in outcome.answers:
        places = {client: place for place, client in enumerate(answer.sheets)}
        for client in clients:
            if client not in places or not _is_for(answer.sheets[client], models):
                outcome.failures[client] = "its figures are not for these models"
                continue
            sheets[client] = answer.sheets[client]
            features[client] = below(answer.tensors, f"{places[client]}/")
    order = sort_names(sheets)
    return Testimony(
        {client: sheets[client] for client in order},
        {client: features[client] for client in order if features[client]},
        outcome.explain(),
    )


def _is_for(sheet: Sheet, models: int) -> bool:
    figures = (*sheet.estimates.values(), *sheet.domains.values())
    return all(len(e.values) == models for e in figures) and len(sheet.roc) in (0, models)


def _pooled(each: list[dict[str, Estimate]]) -> dict[str, Estimate]:
    names = sort_names({name for own in each for name in own})
    return {name: Estimate.pooled([own[name] for own in each if name in own]) for name in names}


def _add(question: Examine, key: str, tensors: Weights) -> str:
    question.tensors = question.tensors | {key + name: v.clone() for name, v in tensors.items()}
    return key


def _same_head(entry: Entry, original: Entry) -> bool:
    return entry.model.architecture == original.model.architecture


def _old_head_fits(retained: dict[str, Estimate], model: int) -> bool:
    """On features that were learnt afresh the old layer answers at random, which shows nothing."""
    if "retained_acc" not in retained:
        return False
    own, old = (retained[name].values[model] for name in ("retained_acc", "retained_acc_old_head"))
    return (old or 0) >= _FITS * (own or 0)


def _shares(counts: list[int]) -> list[float]:
    return [count / sum(counts) for count in counts]
