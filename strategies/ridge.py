"""Exact forgetting with a closed-form head: the server's side. The clients' is `clients.ridge`."""

from collections.abc import Callable
from typing import Any

import torch
from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.clients import ridge
from fu_flower.engine import threads
from fu_flower.engine.weights import Weights
from fu_flower.federation.disclosures import Disclosure
from fu_flower.models import initial_weights
from fu_flower.settings.options import Options, positive
from fu_flower.store.model import Model
from fu_flower.strategies.method import EVERY_SCOPE, Method, Need
from fu_flower.strategies.training.scaling import with_members_scaling
from fu_flower.tasks import task_of
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.progress import log

_MOST_FEATURES = 4096
_CANDIDATES = torch.logspace(-4, 2, 25, dtype=torch.float64)
"""The penalties that are tried, relative to the features' mean variance."""


class RidgeOptions(Options):
    """The settings that begin with `ridge.`."""

    penalty: float | None = positive(
        None,
        "λ for each sample, relative to the features' mean variance. Default: chosen by "
        "generalised cross-validation on the data that stays.",
    )
    scale: float = positive(
        10.0, "The factor from fitted labels to logits. No answer depends on it."
    )


class Ridge(Method):
    """Solve for a linear head on the frozen pretrained network, from the retained data."""

    name = "ridge"
    needs = frozenset({Need.RETAINED_DATA})
    scopes = EVERY_SCOPE
    starts_afresh = True
    citation = (
        "Fanì et al., Accelerating Heterogeneous Federated Learning with Closed-form Classifiers, "
        "ICML 2024"
    )
    discloses = (
        "To the server, in a request: each client's sums of the products of its samples' features "
        "and labels. They give **its label counts and each class's mean features**. The server "
        "adds them up, and stores neither them nor their total."
    )
    disclosures = frozenset({Disclosure.RIDGE})
    options: RidgeOptions

    def after_training(self, grid: Grid) -> None:
        """Have the members cache their features, so that a request need not wait for that."""
        if task_of(self.architecture).scaled_width:
            return
        frozen = self._frozen()
        outcome = self.query(grid, ridge.encode, self.context.members, frozen, 0, _config(frozen))
        if outcome.failures:
            log.warning("A first request with ridge will be slower for %s.", outcome.explain())

    def forget(self, grid: Grid, original: Model) -> Model:
        frozen = with_members_scaling(self.context, grid, self._frozen())
        shape = frozen.architecture
        if not (shape.pretrained or shape.backbone == "linear" or ":" in str(shape.backbone)):
            log.warning("ridge freezes a network with random weights. Train with model.weights.")
        total = self._total(grid, frozen)
        with threads(1):
            weight, bias = solve(total["gram"], total["labels"], self.options.penalty)
        head = {"head.weight": weight.T, "head.bias": bias}
        head = {name: (self.options.scale * value).float() for name, value in head.items()}
        return frozen.updated(head)

    def _total(self, grid: Grid, frozen: Model) -> Weights:
        """Return the members' ΦᵀΦ, as its upper triangle, and ΦᵀY, where Φ ends in ones.

        No sum is stored, since its change in a request would be the erased data's own.
        """
        classes, width = frozen.weights["head.weight"].shape
        zeros = {
            "gram": ridge.SUMS.zeros((width + 1) * (width + 2) // 2),
            "labels": ridge.SUMS.zeros(width + 1, classes),
        }
        members = self.context.members
        outcome = self.query(grid, ridge.sums, members, frozen, 0, _config(frozen), zeros)
        if outcome.failures:
            raise RunFailed(f"ridge cannot go on without {outcome.explain()}. Repeat the request.")
        return {name: ridge.SUMS.decode(outcome.total[name]) for name in zeros}

    def _frozen(self) -> Model:
        """Return the network of `model.name` and `model.weights`, which owes nothing to any client.

        An `mlp` without pretrained weights is left out, so the head takes the rows themselves.
        """
        plain = self.context.run.record.architecture.model_copy(update={"conditioned": False})
        if plain.backbone == "mlp" and not plain.pretrained:
            plain = plain.model_copy(update={"backbone": "linear", "freeze": ()})
        weights = initial_weights(plain, 0)
        if (width := weights["head.weight"].shape[1]) > _MOST_FEATURES:
            raise BadInput(
                f"ridge takes up to {_MOST_FEATURES:,} features, and this network has {width:,}. "
                "Choose another method."
            )
        has_weights = any(name.startswith("backbone.") for name in weights)
        return Model(plain.model_copy(update={"freeze": ("backbone",) * has_weights}), weights)


def _config(frozen: Model) -> Callable[[list[str]], dict[str, Any]]:
    """Return a query's config, with the key under which a client caches this network's features."""
    key = fingerprint(frozen.architecture.key, frozen.hash)
    return lambda clients: {"key": key}


def solve(triangle: Tensor, labels: Tensor, penalty: float | None) -> tuple[Tensor, Tensor]:
    """Return the weight (features, classes) and the bias of a ridge regression with a free bias.

    Args:
        triangle: The upper triangle of ΦᵀΦ, where the last column of Φ is ones.
        labels: ΦᵀY, for one-hot labels Y.
        penalty: λ for each sample, relative to the features' mean variance. If None, the candidate
            with the least error in generalised cross-validation (Golub et al., 1979).
    """
    rows, columns = torch.triu_indices(len(labels), len(labels))
    gram = triangle.new_empty(len(labels), len(labels))
    gram[rows, columns] = gram[columns, rows] = triangle
    count = gram[-1, -1]
    mean, shares = gram[-1, :-1] / count, labels[-1] / count
    variances, axes = torch.linalg.eigh(gram[:-1, :-1] / count - mean.outer(mean))
    variances, along = variances.clamp(min=0), axes.T @ (labels[:-1] / count - mean.outer(shares))

    relative = _CANDIDATES if penalty is None else _CANDIDATES.new_tensor([penalty])
    inverses = 1 / (variances + relative[:, None] * variances.mean().clamp(min=1e-12))
    explained = (inverses * (2 - variances * inverses)) @ along.square().sum(dim=1)
    freedom = (1 - (1 + inverses @ variances) / count).clamp(min=1e-12)
    errors = (1 - shares.square().sum() - explained) / freedom.square()
    weight = axes @ (inverses[errors.argmin(), :, None] * along)
    return weight, shares - mean @ weight
