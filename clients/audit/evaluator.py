"""What a retained client and a leaver both need in an audit: the models, run on its samples."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fu_flower.clients.features import inputs
from fu_flower.clients.node import Node
from fu_flower.clients.score import is_right, scored_network
from fu_flower.data.source import Index
from fu_flower.engine import Batch, Weights, infer
from fu_flower.engine.weights import strip_prefix
from fu_flower.federation.protocol import Candidate, ClientMetrics, Evaluate, MetricsReply, Network
from fu_flower.models import Classifier
from fu_flower.stats.estimate import Estimate, Floats
from fu_flower.utils.hashing import derive_seed

Rows = Mapping[str, Index]
"""A choice of samples: for each split, positions within it."""
Scores = dict[str, Floats]
"""For each figure, the score of each sample."""


class Seen(NamedTuple):
    """What a network made of some samples. `features` are its head's input."""

    features: Tensor
    logits: Tensor
    labels: Tensor

    def right(self) -> Floats:
        """Return 1 for each correct answer."""
        return is_right(self.logits, self.labels).double().numpy()


class Evaluator:
    """The candidates of one question, and one client's data."""

    def __init__(self, node: Node, instruction: Evaluate, client: str) -> None:
        self.node, self.instruction, self.client = node, instruction, client
        self.client_data = node.client_data(client)
        self.rng = np.random.default_rng(derive_seed(instruction.settings.seed, "audit", client))
        self.classes = instruction.candidates[0].architecture.classes
        self.shares = node.label_shares(client, self.classes)

    def whole(self, part: str) -> Index:
        """Return every position in a split."""
        return np.arange(len(self.client_data.rows.get(part, ())))

    def unmarked(self) -> Index:
        """Return the positions of the training samples that carry no backdoor."""
        if self.client_data.backdoor is None:
            return self.whole("train")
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

    def look(self, network: Classifier, samples: Batch) -> Seen:
        """Run `network` as this client would."""
        device = self.node.hardware.device
        own = {"shares": self.shares.to(device)}
        features = infer(lambda batch: network.embed({**batch, **own}), samples, device)
        return _headed(features, network.head.state_dict(), samples["label"])

    def with_old_head(self, candidate: Candidate, seen: Seen) -> Seen:
        """Return the answers with the original's last layer in place of the candidate's."""
        if not candidate.takes_old_head:
            return seen
        head = strip_prefix(
            self.instruction.tensors, self.instruction.candidates[0].networks[0].key, "head."
        )
        return _headed(seen.features, head, seen.labels)

    def shared_features(self) -> Weights:
        """Return each candidate's personal features of as many training as test samples."""
        splits = {"train": self.unmarked(), "test": self.whole("test")}
        count = min(self.instruction.features, *map(len, splits.values()))
        if not count:
            return {}
        rows = {part: self.rng.permutation(chosen)[:count] for part, chosen in splits.items()}
        shared = {}
        for position, candidate in enumerate(self.instruction.candidates):
            network = self.load(candidate, self.own_network(candidate))
            features, _, shared["labels"] = self.look(network, self.samples(candidate, rows))
            personal = features.chunk(2 if candidate.architecture.conditioned else 1, dim=1)[0]
            shared[str(position)] = personal.nan_to_num(0, 0, 0).clone()
        return shared

    def own_network(self, candidate: Candidate) -> Network:
        """Return this client's student if it has one, and else the candidate's first network."""
        owned = (network for network in candidate.networks if network.owner == self.client)
        return next(owned, candidate.networks[0])


def collect_metrics(
    node: Node, instruction: Evaluate, fill: Callable[[Evaluator], ClientMetrics]
) -> MetricsReply:
    """Have each client `fill` its sheet, and add what this node is allowed to share."""
    sheets = MetricsReply()
    for place, client in enumerate(instruction.clients):
        evaluator = Evaluator(node, instruction, client)
        client_metrics = sheets.sheets[client] = fill(evaluator)
        if node.shares_scores:
            labels = node.samples(client, "train")["label"]
            client_metrics.labels = labels.bincount(minlength=evaluator.classes).tolist()
            sheets.tensors |= {f"{place}/{k}": v for k, v in evaluator.shared_features().items()}
    return sheets


def estimates(scores: Sequence[Scores]) -> dict[str, Estimate]:
    """Sum up each candidate's scores. A figure without samples is left out."""
    like = {name: rows for own in scores for name, rows in own.items() if len(rows)}
    return {
        name: Estimate.of_means(np.stack([own.get(name, rows * np.nan) for own in scores]))
        for name, rows in like.items()
    }


def _headed(features: Tensor, head: Weights, labels: Tensor) -> Seen:
    return Seen(features, F.linear(features, head["weight"].cpu(), head["bias"].cpu()), labels)
