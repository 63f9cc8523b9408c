"""Running the audited models on one client's samples, for retained clients and leavers alike."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fu_flower.clients.node import Node
from fu_flower.clients.noisy_counts import has_lost_people, noisy_counts
from fu_flower.clients.score import (
    client_offsets,
    inputs,
    is_correct,
    run_as_client,
    scored_network,
)
from fu_flower.data.source import Index
from fu_flower.engine import Batch, Weights, infer
from fu_flower.engine.sums import FIGURES, HEADS, Sum
from fu_flower.engine.weights import strip_prefix
from fu_flower.federation.disclosures import Disclosure
from fu_flower.federation.protocol import Candidate, ClientSummary, Evaluate, MetricsReply, Network
from fu_flower.models import Classifier
from fu_flower.stats.distances import Distances
from fu_flower.stats.estimate import Estimate, Floats
from fu_flower.utils.hashing import derive_seed

Rows = Mapping[str, Index]
"""Chooses samples by their positions within each split."""
Scores = dict[str, Floats]
"""Holds each sample's score, by the name of the metric."""


class Outputs(NamedTuple):
    """Holds a network's outputs for some samples.

    `features` are its head's input, and `offsets` are what it adds to its head's output.
    """

    features: Tensor
    logits: Tensor
    labels: Tensor
    offsets: Tensor | None = None

    def correct(self) -> Floats:
        """Return 1 for each correct prediction, and 0 for each wrong one."""
        return is_correct(self.logits, self.labels).double().numpy()

    def with_head(self, head: Weights) -> "Outputs":
        """Return the outputs that the same features give with another last layer."""
        return _apply_head(self.features, head, self.labels, self.offsets)


@dataclass
class ClientMetrics:
    """One client's figures, each for all candidates. Only their sums over clients are sent.

    Attributes:
        roc: The membership attack's curves, which need the estimate `mia_auc`.
        heads: Its refitted last layers, by the candidate's position and the key of its network.
    """

    estimates: dict[str, Estimate] = field(default_factory=dict)
    domains: dict[str, Estimate] = field(default_factory=dict)
    distances: dict[str, Distances] = field(default_factory=dict)
    roc: list[list[float]] = field(default_factory=list)
    heads: dict[tuple[int, str], Weights] = field(default_factory=dict)

    def as_terms(self, head_share: float) -> Weights:
        """Return the client's terms of the sums. Its heads have `head_share` in their mean."""
        figures = {f"estimate/{name}": figure.as_terms() for name, figure in self.estimates.items()}
        figures |= {f"domain/{name}": figure.as_terms() for name, figure in self.domains.items()}
        figures |= {
            f"distance/{name}": figure.as_terms() for name, figure in self.distances.items()
        }
        if self.roc:
            curves = np.vstack([np.ones_like(self.roc[0]), self.roc])
            figures["roc/"] = self.estimates["mia_auc"].samples * curves
        terms = {name: FIGURES.encode(values) for name, values in figures.items()}
        for (position, key), head in self.heads.items():
            rows = F.pad(torch.column_stack([head["weight"], head["bias"]]), (0, 0, 1, 0), value=1)
            with suppress(ValueError):  # A diverged model gets no refitted head.
                terms[f"head {position}/{key}"] = HEADS.encode(head_share * rows.double())
        return terms


class Evaluator:
    """Runs the candidate models of one instruction on one client's data."""

    def __init__(self, node: Node, instruction: Evaluate, client: str) -> None:
        self.node, self.instruction, self.client = node, instruction, client
        self.client_data = node.client_data(client)
        self.rng = np.random.default_rng(derive_seed(instruction.settings.seed, "audit", client))
        self.classes = instruction.candidates[0].architecture.classes
        self.label_distribution = node.label_distribution(client, self.classes)

    def all_rows(self, part: str) -> Index:
        """Return every position in a split."""
        return np.arange(len(self.client_data.rows.get(part, ())))

    def clean_train_rows(self) -> Index:
        """Return the positions of the training samples that carry no backdoor."""
        if self.client_data.backdoor is None:
            return self.all_rows("train")
        return np.flatnonzero(
            ~np.isin(self.client_data.rows["train"], self.client_data.backdoor.rows)
        )

    def samples(self, candidate: Candidate, rows: Rows) -> Batch:
        """Return the chosen samples, one split after the other."""
        parts = [
            (inputs(self.node, self.client, part, candidate.architecture), chosen)
            for part, chosen in rows.items()
            if len(chosen)
        ]
        return {name: torch.cat([p[name][chosen] for p, chosen in parts]) for name in parts[0][0]}

    def load(self, candidate: Candidate, network: Network) -> Classifier:
        """Return the node's network, which holds these weights until the next call."""
        module = scored_network(self.node, candidate.architecture)
        module.load_state_dict(strip_prefix(self.instruction.tensors, network.key))
        return module

    def run(self, network: Classifier, samples: Batch) -> Outputs:
        """Return the outputs of `network` as this client gets them."""
        features = run_as_client(self.node, network, self.client, samples, network.embed)
        offsets = client_offsets(self.node, network, self.client)
        return _apply_head(features, network.head.state_dict(), samples["label"], offsets)

    def run_general(self, network: Classifier, samples: Batch) -> Outputs:
        """Return the outputs of `network` under no client's condition."""
        features = infer(network.embed, samples, self.node.hardware.device)
        return _apply_head(features, network.head.state_dict(), samples["label"])

    def with_old_head(self, candidate: Candidate, outputs: Outputs) -> Outputs:
        """Return the outputs with the original's last layer in place of the candidate's."""
        return outputs.with_head(self.old_head()) if candidate.takes_old_head else outputs

    def old_head(self) -> Weights:
        """Return the original's last layer."""
        original = self.instruction.candidates[0].networks[0]
        return strip_prefix(self.instruction.tensors, original.key, "head.")

    def label_counts(self) -> list[int]:
        """Return the training samples in each class: none for a part, and noisy ones for a rest."""
        if self.node.version(self.client).is_part:
            return []
        if has_lost_people(self.node, self.client):
            return noisy_counts(self.client_data)
        labels = torch.from_numpy(self.client_data.labels("train"))
        return labels.bincount(minlength=self.classes).tolist()

    def shared_features(self) -> Weights:
        """Return each candidate's personal features of as many training as test samples."""
        splits = {"train": self.clean_train_rows(), "test": self.all_rows("test")}
        count = min(self.instruction.features, *map(len, splits.values()))
        if not count:
            return {}
        rows = {part: self.rng.permutation(chosen)[:count] for part, chosen in splits.items()}
        shared = {}
        for position, candidate in enumerate(self.instruction.candidates):
            network = self.load(candidate, self.own_network(candidate))
            outputs = self.run(network, self.samples(candidate, rows))
            personal, shared["labels"] = network.personal_features(outputs.features), outputs.labels
            shared[str(position)] = personal.nan_to_num(0, 0, 0).clone()
        return shared

    def own_network(self, candidate: Candidate) -> Network:
        """Return this client's student if it has one, and else the candidate's first network."""
        owned = (network for network in candidate.networks if network.owner == self.client)
        return next(owned, candidate.networks[0])


def collect_metrics(
    node: Node, instruction: Evaluate, measure: Callable[[Evaluator], ClientMetrics]
) -> MetricsReply:
    """Return the metrics that `measure` gives for each client, and what this node may share."""
    reply, total = MetricsReply(), Sum()
    for place, client in enumerate(instruction.clients):
        evaluator = Evaluator(node, instruction, client)
        metrics = measure(evaluator)
        total.add(metrics.as_terms(instruction.refitting.get(client, 0.0)))
        reply.by_client[client] = ClientSummary()
        if node.discloses_if_allowed(Disclosure.FIGURES):
            reply.by_client[client].accuracy = metrics.estimates.get("retained_acc")
        if node.shares_scores:
            node.disclosed |= {Disclosure.SCORES, Disclosure.LABEL_COUNTS}
            reply.by_client[client].labels = evaluator.label_counts()
            reply.tensors |= {f"{place}/{k}": v for k, v in evaluator.shared_features().items()}
    reply.sums = total.totals
    return reply


def estimates(scores: Sequence[Scores]) -> dict[str, Estimate]:
    """Return the candidates' mean scores, by metric. A metric without samples is left out."""
    like = {name: rows for model in scores for name, rows in model.items() if len(rows)}
    return {
        name: Estimate.of_means(np.stack([model.get(name, rows * np.nan) for model in scores]))
        for name, rows in like.items()
    }


def _apply_head(
    features: Tensor, head: Weights, labels: Tensor, offsets: Tensor | None = None
) -> Outputs:
    logits = F.linear(features, head["weight"].cpu(), head["bias"].cpu())
    return Outputs(features, logits if offsets is None else logits + offsets, labels, offsets)
