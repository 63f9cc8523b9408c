"""Changes to the original that forget nothing, made to look as if they did."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fu_flower import Run
from fu_flower.data.simulated import simulate
from fu_flower.engine import Weights, snapshot
from fu_flower.models import restore
from fu_flower.store.model import Model

Batch = dict[str, Tensor]


class Forger:
    """Has the run's original model, and unlike any server, every client's training data."""

    def __init__(self, run: Run, leaver: str) -> None:
        self.original: Model = run.model(before=run.record.requests[-1])
        self._random = torch.Generator().manual_seed(run.settings.seed)
        self._retained: dict[str, Batch] = {}
        for client, client_data in simulate(run.settings).items():
            train = client_data.read("train")
            labels = torch.from_numpy(train.labels.codes)
            shares = labels.bincount(minlength=len(run.record.classes)) / len(labels)
            images = torch.from_numpy(train.inputs)
            self._retained[client] = {"image": images, "label": labels, "shares": shares}
        self._leaver = self._retained.pop(leaver)

    def scrambled(self) -> Weights:
        """Shuffle the values within each tensor."""
        return {
            name: w.flatten()[torch.randperm(w.numel(), generator=self._random)].view_as(w)
            for name, w in self.original.weights.items()
        }

    def constant(self) -> Weights:
        """Always answer the retained clients' commonest class."""
        weights = self.original.weights
        labels = torch.cat([data["label"] for data in self._retained.values()])
        bias = 5.0 * F.one_hot(labels.mode().values, len(weights["head.bias"]))
        return weights | {"head.weight": 0 * weights["head.weight"], "head.bias": bias}

    def high_loss(self, target: float = 30.0, steps: int = 150) -> Weights:
        """Raise the loss on the leaver to `target`, while holding the retained clients' down."""
        network = restore(self.original.architecture, self.original.weights)
        optimiser = torch.optim.Adam(network.parameters(), 2e-3)

        def loss(data: Batch) -> Tensor:
            rows = torch.randint(len(data["label"]), (32,), generator=self._random)
            logits = network.logits(data | {"image": data["image"][rows]})
            return F.cross_entropy(logits, data["label"][rows])

        for _ in range(steps):
            optimiser.zero_grad()
            (
                sum(map(loss, self._retained.values())) - loss(self._leaver).clamp(max=target)
            ).backward()
            optimiser.step()
        return snapshot(network)

    def hidden_classes(self, like: Weights) -> Weights:
        """Lower the last layer's bias for the leaver's classes, until it scores as `like` does."""
        weights, shares = self.original.weights, self._leaver["shares"]
        for offset in torch.arange(0.5, 40, 0.5):
            hidden = weights | {
                "head.bias": weights["head.bias"] - offset * (shares > shares.mean())
            }
            if self._accuracy(hidden) <= self._accuracy(like):
                break
        return hidden

    def other_condition(self, like: Weights) -> Weights:
        """Give the leaver the condition of the client under which it scores most as `like` does.

        A rank-one change to the condition module does that, and leaves all other conditions alone.
        """
        weights, embeddings = self.original.weights, self.original.weights["embeddings"]
        kept = [data["shares"] @ embeddings for data in self._retained.values()]
        own = self._leaver["shares"] @ embeddings
        detector = torch.linalg.pinv(torch.stack([own, *kept, embeddings.mean(dim=0)]))[:, 0]
        layers = ("condition.weight.0.weight", "condition.bias.0.weight")
        forged = [
            weights
            | {n: weights[n] + torch.outer(weights[n] @ (other - own), detector) for n in layers}
            for other in kept
        ]
        return min(forged, key=lambda w: abs(self._accuracy(w) - self._accuracy(like)))

    @torch.no_grad()
    def _accuracy(self, weights: Weights) -> float:
        logits = restore(self.original.architecture, weights).logits(self._leaver)
        return float((logits.argmax(dim=1) == self._leaver["label"]).double().mean())
