"""Collects the models' metrics from the clients. The server sees no client's samples."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

import torch
from flwr.serverapp import Grid
from safetensors.torch import load_file

from fu_flower.audits.model_set import AuditedModel, ModelSet
from fu_flower.engine import Weights
from fu_flower.engine.weights import strip_prefix
from fu_flower.federation import ClientRouter, Outcome, protocol
from fu_flower.federation.protocol import (
    Candidate,
    ClientMetrics,
    Evaluate,
    MessageSpec,
    MetricsReply,
    Network,
)
from fu_flower.models.checkpoint_io import state_dict_mismatch
from fu_flower.settings import Settings
from fu_flower.stats.distances import Distances
from fu_flower.stats.estimate import Estimate
from fu_flower.store.run import Run
from fu_flower.utils.names import sort_names

_FITS = 0.8
"""The old last layer fits a model if it keeps this share of the model's retained accuracy."""
_MOST_REFITTING = 16
"""Only this many of the retained clients, the largest, refit the models' last layers."""


@dataclass
class GroupMetrics:
    """The metrics from one group of clients: the retained clients, or the leavers.

    Attributes:
        by_client: The metrics of each client that replied.
        features: The samples' features, from each client that shares them.
        heads: Each client's refitted last layers, by the model's position.
        absent: Which clients did not reply and why, or an empty string.
    """

    by_client: dict[str, ClientMetrics] = field(default_factory=dict)
    features: dict[str, Weights] = field(default_factory=dict)
    heads: dict[str, Weights] = field(default_factory=dict)
    absent: str = ""

    def estimates(self) -> dict[str, Estimate]:
        """Return each metric, pooled over the clients that have it."""
        return _pooled([client_metrics.estimates for client_metrics in self.by_client.values()])

    def distances(self) -> dict[str, Distances]:
        """Return the distances between the models for each statistic, pooled over the clients."""
        each = [client_metrics.distances for client_metrics in self.by_client.values()]
        names = {name for own in each for name in own}
        return {
            name: Distances.pooled([own[name] for own in each if name in own]) for name in names
        }

    def domains(self) -> dict[str, Estimate]:
        """Return the accuracy on each domain."""
        return _pooled([client_metrics.domains for client_metrics in self.by_client.values()])


class MetricCollector:
    """Sends a set of models to the retained `members` and to the leavers for evaluation."""

    def __init__(
        self,
        run: Run,
        settings: Settings,
        grid: Grid,
        router: ClientRouter,
        members: Collection[str],
    ) -> None:
        self._settings, self._grid, self._router, self._members = settings, grid, router, members
        self._examples = {client.id: client.examples for client in run.record.with_parts()}
        self._counts = run.label_counts()

    def evaluate(
        self, model_set: ModelSet, leavers: list[str], refits: bool
    ) -> tuple[GroupMetrics, GroupMetrics]:
        """Return the metrics of the members and of the leavers, with refitted heads if `refits`."""
        instruction = self._for_members(model_set)
        if refits:
            by_size = sorted(self._members, key=lambda client: -self._examples[client])
            instruction.refitting = by_size[:_MOST_REFITTING]
        retained = self._collect(protocol.EVALUATE_MEMBER, instruction, self._members)
        instruction = self._for_leavers(model_set, retained, len(leavers))
        return retained, self._collect(protocol.EVALUATE_LEAVER, instruction, leavers)

    def _for_members(self, model_set: ModelSet) -> Evaluate:
        instruction = self._instruction(
            model_set, self._settings.audit.features / 3 / len(self._members)
        )
        for n, (audited, spec) in enumerate(
            zip(model_set.models, instruction.candidates, strict=True)
        ):
            if audited.generated:
                spec.generated = _attach(
                    instruction, f"{n}/generated/", load_file(audited.generated)
                )
        return instruction

    def _for_leavers(self, model_set: ModelSet, retained: GroupMetrics, count: int) -> Evaluate:
        instruction = self._instruction(model_set, self._settings.audit.features / 6 / count)
        estimates = retained.estimates()
        for n, (audited, spec) in enumerate(
            zip(model_set.models, instruction.candidates, strict=True)
        ):
            spec.takes_old_head &= _old_head_fits(estimates, n)
            if audited.relearned:
                key = _attach(instruction, f"{n}/relearned/", audited.relearned.weights)
                spec.relearned = Network(key=key)
            for network in spec.networks:
                users = [network.owner] if network.owner else self._members
                if spec.architecture.conditioned:
                    network.conditions = sorted(
                        _label_distribution(self._counts[user]) for user in users
                    )
                if head := self._mean_head(retained, users, n, audited):
                    network.refitted = _attach(instruction, f"refitted/{network.key}", head)
                network.owner = None
        return instruction

    def _mean_head(
        self, retained: GroupMetrics, users: Collection[str], position: int, audited: AuditedModel
    ) -> Weights:
        """Return the mean of the last layers that `users` refitted for a model, if any did."""
        like = strip_prefix(audited.model.weights_for(min(users)), "head.")
        heads = {c: strip_prefix(retained.heads.get(c, {}), f"{position}/") for c in sorted(users)}
        heads = {c: head for c, head in heads.items() if not state_dict_mismatch(head, like)}
        total = sum(self._examples[client] for client in heads)
        return {
            name: torch.stack([h[name] * self._examples[c] / total for c, h in heads.items()]).sum(
                0
            )
            for name in (like if heads else ())
        }

    def _instruction(self, model_set: ModelSet, features: float) -> Evaluate:
        instruction = Evaluate(settings=self._settings, candidates=[], features=math.ceil(features))
        for n, audited in enumerate(model_set.models):
            model = audited.model
            owned: list[tuple[str | None, Weights]] = [*model.students.items()]
            networks = [
                Network(key=_attach(instruction, f"{n}/{k}/", weights), owner=owner)
                for k, (owner, weights) in enumerate(owned or [(None, model.weights)])
            ]
            spec = Candidate(
                architecture=model.architecture,
                networks=networks,
                references=model_set.references(n),
                takes_old_head=_same_head(audited, model_set.models[0]),
            )
            instruction.candidates.append(spec)
        return instruction

    def _collect(
        self, kind: MessageSpec[Evaluate, MetricsReply], instruction: Evaluate, who: Collection[str]
    ) -> GroupMetrics:
        work = {client: self._examples[client] for client in who}
        outcome = self._router.ask(
            self._grid, kind, lambda own: _for_clients(instruction, own), work
        )
        return _group_metrics(outcome, len(instruction.candidates))


def _for_clients(instruction: Evaluate, clients: list[str]) -> Evaluate:
    """Return a copy of the instruction without the student models of other clients."""
    instruction = instruction.model_copy(
        update={
            "candidates": [spec.model_copy() for spec in instruction.candidates],
            "refitting": [client for client in instruction.refitting if client in clients],
        }
    )
    for spec in instruction.candidates:
        others = [n for n in spec.networks if n.owner not in (None, *clients)]
        spec.networks = [n for n in spec.networks if n not in others]
        keys = tuple(network.key for network in others)
        instruction.tensors = {
            k: v for k, v in instruction.tensors.items() if not k.startswith(keys)
        }
    return instruction


def _group_metrics(outcome: Outcome[MetricsReply], models: int) -> GroupMetrics:
    """Gather the replies by client. One that does not cover all `models` counts as a failure."""
    metrics, features, heads = {}, {}, {}
    for clients, reply in outcome.replies:
        places = {client: place for place, client in enumerate(reply.by_client)}
        for client in clients:
            if client not in places or not _covers(reply.by_client[client], models):
                outcome.failures[client] = "its figures are not for these models"
                continue
            metrics[client] = reply.by_client[client]
            features[client] = strip_prefix(reply.tensors, f"{places[client]}/")
            heads[client] = strip_prefix(reply.extras, f"{places[client]}/")
    order = sort_names(metrics)
    return GroupMetrics(
        {client: metrics[client] for client in order},
        {client: features[client] for client in order if features[client]},
        heads,
        outcome.explain(),
    )


def _covers(client_metrics: ClientMetrics, models: int) -> bool:
    figures = (*client_metrics.estimates.values(), *client_metrics.domains.values())
    sizes = {len(e.values) for e in figures} | {len(client_metrics.roc) or models}
    return sizes | {len(d.squares) for d in client_metrics.distances.values()} == {models}


def _pooled(each: list[dict[str, Estimate]]) -> dict[str, Estimate]:
    names = sort_names({name for own in each for name in own})
    return {name: Estimate.pooled([own[name] for own in each if name in own]) for name in names}


def _attach(instruction: Evaluate, key: str, tensors: Weights) -> str:
    """Add `tensors` to the instruction under the prefix `key`, and return that prefix."""
    instruction.tensors = instruction.tensors | {
        key + name: v.clone() for name, v in tensors.items()
    }
    return key


def _same_head(audited: AuditedModel, original: AuditedModel) -> bool:
    return audited.model.architecture == original.model.architecture


def _old_head_fits(retained: dict[str, Estimate], model: int) -> bool:
    """Return whether the original's last layer still works on this model's features.

    On features that were learnt afresh it predicts at random, which shows nothing.
    """
    if "retained_acc" not in retained:
        return False
    own, old = (retained[name].values[model] for name in ("retained_acc", "retained_acc_old_head"))
    return (old or 0) >= _FITS * (own or 0)


def _label_distribution(counts: list[int]) -> list[float]:
    return [count / sum(counts) for count in counts]
