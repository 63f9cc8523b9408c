"""Collects the models' metrics from the clients. The server sees no client's samples."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

import torch
from safetensors.torch import load_file

from fu_flower.audits.model_set import ModelSet
from fu_flower.engine import Weights
from fu_flower.engine.sums import FIGURES, HEADS
from fu_flower.engine.weights import strip_prefix
from fu_flower.federation import Federation, Outcome, protocol
from fu_flower.federation.protocol import (
    Candidate,
    ClientSummary,
    Evaluate,
    MessageSpec,
    MetricsReply,
    Network,
)
from fu_flower.models.extension import is_personalised
from fu_flower.stats.distances import Distances
from fu_flower.stats.estimate import Estimate, Floats
from fu_flower.stats.membership import FPR_GRID
from fu_flower.store.audit_metrics import LEAVER, METRICS
from fu_flower.tasks import task_of
from fu_flower.utils.errors import RunFailed
from fu_flower.utils.names import sort_names

_FITS = 0.8
"""The old last layer fits a model if it keeps this share of the model's retained accuracy."""
_MOST_REFITTING = 16
"""Only this many of the retained clients, the largest, refit the models' last layers."""


@dataclass
class GroupMetrics:
    """The metrics from one group of clients: the retained clients, or the leavers.

    Attributes:
        by_client: What is known of each client that replied.
        estimates: Each metric, pooled over the clients that have it.
        distances: The distances between the models for each statistic, likewise.
        domains: The accuracy on each domain.
        roc: Each model's curve of the membership attack, averaged by the clients' samples.
        features: The samples' features, from each client that shares them.
        heads: The mean of the refitted last layers, by the key of their network.
        absent: Which clients did not reply and why, or an empty string.
    """

    by_client: dict[str, ClientSummary] = field(default_factory=dict)
    estimates: dict[str, Estimate] = field(default_factory=dict)
    distances: dict[str, Distances] = field(default_factory=dict)
    domains: dict[str, Estimate] = field(default_factory=dict)
    roc: Floats | None = None
    features: dict[str, Weights] = field(default_factory=dict)
    heads: dict[str, Weights] = field(default_factory=dict)
    absent: str = ""


class MetricCollector:
    """Sends a set of models to the retained `members` and to the leavers for evaluation."""

    def __init__(self, federation: Federation, members: Collection[str]) -> None:
        self._federation, self._settings, self._members = federation, federation.settings, members
        participants = federation.run.record.participants.values()
        self._examples = {participant.id: participant.examples for participant in participants}
        self._counts = federation.run.label_counts()

    def evaluate(
        self, model_set: ModelSet, leavers: Collection[str], refits: bool
    ) -> tuple[GroupMetrics, GroupMetrics]:
        """Return the metrics of the members and of the leavers, with refitted heads if `refits`."""
        instruction = self._for_members(model_set)
        if refits:
            largest = sorted(self._members, key=lambda c: -self._examples[c])[:_MOST_REFITTING]
            total = sum(self._examples[client] for client in largest) or 1
            instruction.refitting = {client: self._examples[client] / total for client in largest}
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
        for n, (audited, spec) in enumerate(
            zip(model_set.models, instruction.candidates, strict=True)
        ):
            spec.takes_old_head &= _old_head_fits(retained.estimates, n)
            if audited.relearned:
                key = _attach(instruction, f"{n}/relearned/", audited.relearned.weights)
                spec.relearned = Network(key=key)
            for network in spec.networks:
                users = [network.owner] if network.owner else self._members
                if is_personalised(spec.architecture):
                    network.conditions = sorted(
                        _label_distribution(self._counts[user])
                        for user in users
                        if user in self._counts
                    )
                if head := retained.heads.get(network.key):
                    network.refitted = _attach(instruction, f"refitted/{network.key}", head)
                network.owner = None
        return instruction

    def _instruction(self, model_set: ModelSet, features: float) -> Evaluate:
        instruction = Evaluate(settings=self._settings, candidates=[], features=math.ceil(features))
        for n, audited in enumerate(model_set.models):
            model = audited.model
            networks = [
                Network(key=_attach(instruction, f"{n}/{k}/", weights), owner=owner)
                for k, (owner, weights) in enumerate(model.networks.items())
            ]
            spec = Candidate(
                architecture=model.architecture,
                networks=networks,
                references=model_set.references(n),
                takes_old_head=model.architecture == model_set.models[0].model.architecture,
            )
            instruction.candidates.append(spec)
        return instruction

    def _collect(
        self, kind: MessageSpec[Evaluate, MetricsReply], instruction: Evaluate, who: Collection[str]
    ) -> GroupMetrics:
        models, heads = len(instruction.candidates), _head_shapes(instruction)
        zeros = {
            "estimate/": FIGURES.zeros(models + 3, models),
            "domain/": FIGURES.zeros(models + 3, models),
            "distance/": FIGURES.zeros(models + 2, models),
            "roc/": FIGURES.zeros(models + 1, len(FPR_GRID)),
        }
        zeros |= {
            f"head {n}/": HEADS.zeros(rows + 1, width + 1) for n, (rows, width) in enumerate(heads)
        }

        def fits(clients: list[str], reply: MetricsReply) -> bool:
            accuracies = (summary.accuracy for summary in reply.by_client.values())
            sizes = {len(accuracy.values) for accuracy in accuracies if accuracy}
            return reply.by_client.keys() >= set(clients) and sizes <= {models}

        router = self._federation.router
        outcome = router.sum(
            self._federation.grid,
            kind,
            partial(_for_clients, instruction, router.masks),
            {client: self._examples[client] for client in who},
            zeros,
            fits,
            names=self._members_terms(instruction) if router.masks else (),
        )
        return _group_metrics(outcome, models)

    def _members_terms(self, instruction: Evaluate) -> list[str]:
        """Return the names of all terms that a member may send."""
        record = self._federation.run.record
        domains = {domain for client in record.clients for domain in client.domains}
        if not domains and task_of(record.architecture).reports_by_class:
            domains = set(record.classes)
        estimates = [name for name, metric in METRICS.items() if metric.describes != LEAVER]
        names = [f"estimate/{name}" for name in {*estimates, "retained_acc_old_head"}]
        names += [f"domain/{name}" for name in domains]
        for n, candidate in enumerate(instruction.candidates if instruction.refitting else ()):
            names.append(f"head {n}/{candidate.networks[0].key}")
        return sorted(names)


def _head_shapes(instruction: Evaluate) -> list[torch.Size]:
    keys = (candidate.networks[0].key for candidate in instruction.candidates)
    return [instruction.tensors[f"{key}head.weight"].shape for key in keys]


def _for_clients(instruction: Evaluate, is_masked: bool, clients: list[str]) -> Evaluate:
    """Return a copy of the instruction without the student models of other clients."""
    shares = {c: share for c, share in instruction.refitting.items() if is_masked or c in clients}
    instruction = instruction.model_copy(
        update={
            "candidates": [spec.model_copy() for spec in instruction.candidates],
            "refitting": shares,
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
    """Return what the clients' sums and their own replies say."""

    def decoded(family: str) -> dict[str, Floats]:
        totals = outcome.total.named(family)
        return {name: FIGURES.decode(totals[name]).numpy() for name in sort_names(totals)}

    if outcome.has_crashed:
        raise RunFailed(
            f"The audit lost figures to a crash at {outcome.explain()}. Mend that, and repeat it."
        )
    replies = outcome.by_client
    group = GroupMetrics(
        by_client={client: replies[client].by_client[client] for client in sort_names(replies)},
        estimates={name: Estimate.of_terms(t) for name, t in decoded("estimate").items()},
        distances={name: Distances.of_terms(t) for name, t in decoded("distance").items()},
        domains={name: Estimate.of_terms(t) for name, t in decoded("domain").items()},
        roc=next((terms[1:] / terms[0] for terms in decoded("roc").values()), None),
        absent=outcome.explain(),
    )
    for client in group.by_client:
        place = list(replies[client].by_client).index(client)
        if features := strip_prefix(replies[client].tensors, f"{place}/"):
            group.features[client] = features
    for position in range(models):
        for key, total in outcome.total.named(f"head {position}").items():
            terms = HEADS.decode(total)
            if share := terms[0, 0]:
                head = (terms[1:] / share).float()
                group.heads[key] = {"weight": head[:, :-1], "bias": head[:, -1]}
    return group


def _attach(instruction: Evaluate, key: str, tensors: Weights) -> str:
    """Add `tensors` to the instruction under the prefix `key`, and return that prefix."""
    instruction.tensors = instruction.tensors | {
        key + name: v.clone() for name, v in tensors.items()
    }
    return key


def _old_head_fits(retained: dict[str, Estimate], model: int) -> bool:
    """Return whether the original's last layer still works on this model's features.

    On features that were learnt afresh it predicts at random, which shows nothing.
    """
    if "retained_acc" not in retained:
        return False
    new, old = (retained[name].values[model] for name in ("retained_acc", "retained_acc_old_head"))
    return (old or 0) >= _FITS * (new or 0)


def _label_distribution(counts: list[int]) -> list[float]:
    return [count / sum(counts) for count in counts]
