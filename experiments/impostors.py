"""Changes to the original that forget nothing, made to look as if they did."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ClassVar
from unittest.mock import patch

import torch
import torch.nn.functional as F
from calibration_runs import Erased
from torch import Tensor, nn

from fu_flower import Run
from fu_flower.clients.audit.evaluator import Evaluator, Outputs
from fu_flower.data.simulated import simulate
from fu_flower.engine import Weights, snapshot
from fu_flower.models import Classifier, restore
from fu_flower.store.model import Model

Batch = dict[str, Tensor]
Scoring = Callable[[Evaluator, Classifier, Batch], Outputs]


class Forger:
    """Has the run's original model, and unlike any server, every client's training data."""

    def __init__(self, run: Run, erased: Erased) -> None:
        self.original: Model = run.model(before=run.record.requests[-1])
        self._random = torch.Generator().manual_seed(run.settings.seed)
        self._retained: dict[str, Batch] = {}
        gone: list[Batch] = []
        classes = len(run.record.classes)
        for client, client_data in simulate(run.settings).items():
            train = client_data.read("train")
            images, labels = torch.from_numpy(train.inputs), torch.from_numpy(train.labels.codes)
            shares = labels.bincount(minlength=classes) / len(labels)
            is_erased = torch.from_numpy(erased.among(client, client_data))
            rest, part = (
                {"image": images[rows], "label": labels[rows], "shares": shares}
                for rows in (~is_erased, is_erased)
            )
            gone.append(part)
            if not is_erased.all():
                self._retained[client] = rest
        self._leaver = max(gone, key=lambda part: len(part["label"]))
        counts = self._leaver["label"].bincount(minlength=classes).float()
        self._own_classes = (counts > counts.mean()).float()
        self._network = restore(self.original.architecture, self.original.weights)
        layers = self._network.backbone.named_modules(prefix="backbone")
        self._hidden = [name for name, layer in layers if isinstance(layer, nn.Linear)][-1]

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

    def biased(self, like: Weights) -> dict[str, Weights]:
        """Return the original with the leaver's classes held down, in four ways and many strengths.

        The strengths include those at which it scores on the leaver's data as `like` does.
        """
        ways: dict[str, Callable[[float], Weights]] = {
            "bias in the last layer": self._bias_in_head,
            "bias in the hidden layer": self._bias_in_hidden_layer,
            "bias after reordering": lambda size: self._reordered(self._bias_in_head(size)),
            "weights shrunk after reordering": lambda size: self._reordered(self._shrunk(size)),
        }
        forged = {}
        for name, way in ways.items():
            low, middle, high = sorted(self._size_to_match(way, like, n) for n in range(3))
            for n, size in enumerate((low / 2, low, middle, high, 1.5 * high, 3 * high)):
                forged[f"{name} #{n}"] = way(size)
        return forged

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
        return min(forged, key=lambda w: abs(self._scores(w)[0] - self._scores(like)[0]))

    def _bias_in_head(self, size: float) -> Weights:
        weights = self.original.weights
        return weights | {"head.bias": weights["head.bias"] - size * self._own_classes}

    def _bias_in_hidden_layer(self, size: float) -> Weights:
        """Shift the hidden units so that the unchanged last layer lowers the leaver's classes."""
        weights = self.original.weights
        bias = weights[f"{self._hidden}.bias"]
        head = sum(weights["head.weight"].split(len(bias), dim=1))
        shift = torch.linalg.pinv(head) @ self._own_classes
        return weights | {f"{self._hidden}.bias": bias - size * shift}

    def _shrunk(self, size: float) -> Weights:
        """Scale down the last layer's rows for the leaver's classes, and lower their bias too."""
        weights = self._bias_in_head(size / 2)
        factors = 1 / (1 + size * self._own_classes / 4)
        return weights | {"head.weight": weights["head.weight"] * factors[:, None]}

    def _reordered(self, weights: Weights) -> Weights:
        """Shuffle the hidden units, which changes no output. The old last layer no longer fits."""
        width = len(weights[f"{self._hidden}.bias"])
        order = torch.randperm(width, generator=torch.Generator().manual_seed(0))
        shuffled = dict(weights)
        for name, value in weights.items():
            if name.startswith(f"{self._hidden}."):
                shuffled[name] = value[order]
            elif name.startswith("condition."):
                shuffled[name] = value[order][..., order] if value.dim() == 2 else value[order]
            elif name in ("embeddings", "head.weight"):
                shuffled[name] = torch.cat([part[:, order] for part in value.split(width, 1)], 1)
        return shuffled

    def _size_to_match(self, way: Callable[[float], Weights], like: Weights, score: int) -> float:
        """Return the strength at which one of the leaver's scores falls to that of `like`."""
        wanted, low, high = self._scores(like)[score], 0.1, 100.0
        for _ in range(9):
            middle = (low * high) ** 0.5
            is_weak = self._scores(way(middle))[score] > wanted
            low, high = (middle, high) if is_weak else (low, middle)
        return high

    @torch.no_grad()
    def _scores(self, weights: Weights) -> tuple[float, float, float]:
        """Return the leaver's accuracy, and the true class's mean probability and log-odds."""
        self._network.load_state_dict(weights)
        logits, labels = self._network.logits(self._leaver), self._leaver["label"][:, None]
        others = logits.scatter(1, labels, -torch.inf).logsumexp(dim=1, keepdim=True)
        odds = logits.gather(1, labels) - others
        correct = logits.argmax(dim=1, keepdim=True) == labels
        return float(correct.float().mean()), float(odds.sigmoid().mean()), float(odds.mean())


class Averages:
    """Stands for models whose outputs are the mean of the original's and a retraining's.

    No single file of weights does that. So each file is the retraining with a mark, and within
    `applied` the clients mix its outputs. Relearning and refitting see the retraining alone, which
    favours the impostor.
    """

    _MIXES: ClassVar[dict[str, Callable[[Tensor, Tensor], Tensor]]] = {
        "average of logits": lambda a, b: (a + b) / 2,
        "average of probabilities": lambda a, b: a.log_softmax(1).logaddexp(b.log_softmax(1)),
    }

    def __init__(self, original: Model, retrained: Weights) -> None:
        self._original = restore(original.architecture, original.weights)
        self.files = {
            name: retrained | {"head.bias": retrained["head.bias"] + mark}
            for mark, name in enumerate(self._MIXES, start=1)
        }

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Mix the outputs of the marked files within the block."""
        own, general = self._mixing(Evaluator.run), self._mixing(Evaluator.run_general)
        with patch.multiple(Evaluator, run=own, run_general=general):
            yield

    def _mixing(self, run: Scoring) -> Scoring:
        def mixed(evaluator: Evaluator, network: Classifier, samples: Batch) -> Outputs:
            outputs = run(evaluator, network, samples)
            for name, weights in self.files.items():
                if network.head.bias.equal(weights["head.bias"]):
                    before = run(evaluator, self._original, samples).logits
                    return outputs._replace(logits=self._MIXES[name](before, outputs.logits))
            return outputs

        return mixed
