"""Exact forgetting with a closed-form head: the server's side. The clients' is `clients.ridge`."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import torch
from flwr.serverapp import Grid
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from fu_flower.engine import Weights, threads
from fu_flower.engine.weights import ungroup
from fu_flower.models import initial_weights
from fu_flower.settings.options import Options, positive
from fu_flower.store import lineage
from fu_flower.store.derived import remove
from fu_flower.store.model import Model
from fu_flower.store.records import Client
from fu_flower.strategies.method import EVERY_SCOPE, Method, Need
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.files import write_bytes
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.progress import log

_MOST_FEATURES = 4096
_BYTES_A_QUERY = 64e6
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
        "To the server, which stores them: each client's sums of the products of its samples' "
        "features and labels. They give **its label counts and each class's mean features**. Their "
        "change in a request gives the same of the erased data, and so all features of one sample."
    )
    options: RidgeOptions

    def after_training(self, grid: Grid) -> None:
        """Keep each member's sums, so that a request asks only the holders of its data."""
        if failures := self._collect(grid):
            log.warning("No sums for ridge came from %s. A request asks again.", failures)

    def forget(self, grid: Grid, original: Model) -> Model:
        if not self._frozen.architecture.pretrained and ":" not in self.settings.model.name:
            log.warning("ridge freezes a network with random weights. Train with model.weights.")
        if failures := self._collect(grid):
            raise RunFailed(f"ridge cannot go on without {failures}. Repeat the request.")
        total = self._zeros()
        for client in self.context.members.values():
            lineage.note_read([client.source or client.id])
            total = {name: total[name] + own for name, own in self._stored(client).items()}
        with threads(1):
            weight, bias = solve(total["gram"], total["labels"], self.options.penalty)
        head = {"head.weight": weight.T, "head.bias": bias}
        head = {name: (self.options.scale * value).float() for name, value in head.items()}
        return self._frozen.replace(weights=self._frozen.weights | head)

    @cached_property
    def _frozen(self) -> Model:
        """The network of `model.name` and `model.weights`, which owes nothing to any client."""
        plain = self.context.run.record.architecture.model_copy(update={"conditioned": False})
        weights = initial_weights(plain, 0)
        if (width := weights["head.weight"].shape[1]) > _MOST_FEATURES:
            raise BadInput(
                f"ridge takes up to {_MOST_FEATURES:,} features, and this network has {width:,}. "
                "Choose another method."
            )
        has_weights = any(name.startswith("backbone.") for name in weights)
        return Model(plain.model_copy(update={"freeze": ("backbone",) * has_weights}), weights)

    @cached_property
    def _key(self) -> str:
        return fingerprint(self._frozen.architecture.model_dump(mode="json"), self._frozen.hash)

    def _zeros(self) -> Weights:
        """Return the sums over no sample: ΦᵀΦ's upper triangle and ΦᵀY, where Φ ends in ones."""
        classes, width = self._frozen.weights["head.weight"].shape
        shapes = {"gram": ((width + 1) * (width + 2) // 2,), "labels": (width + 1, classes)}
        return {name: torch.zeros(shape, dtype=torch.float64) for name, shape in shapes.items()}

    def _fits(self, sums: Mapping[str, Tensor]) -> bool:
        shapes = {name: zeros.shape for name, zeros in self._zeros().items()}
        is_finite = all(own.isfinite().all() for own in sums.values())
        return is_finite and {name: own.shape for name, own in sums.items()} == shapes

    def _path(self, client: Client) -> Path:
        folder = self.context.run.path / "ridge" / fingerprint(client.source or client.id)
        return folder / f"{fingerprint(self._key, client.digest)}.safetensors"

    def _stored(self, client: Client) -> Weights:
        """Return a client's sums, or nothing if they are missing, outdated or damaged."""
        try:
            sums = load_file(self._path(client))
        except (FileNotFoundError, SafetensorError):
            return {}
        return sums if self._fits(sums) else {}

    def _collect(self, grid: Grid) -> str:
        """Store the sums that the run lacks, and return which clients sent none, and why."""
        lacking = [client for client in self.context.members.values() if not self._stored(client)]
        failures: list[str] = []
        at_once = max(1, int(_BYTES_A_QUERY // self._zeros()["gram"].nbytes))
        at_once = len(self.context.members) if self.settings.is_remote else at_once
        for first in range(0, len(lacking), at_once):
            asked = {client.id: client for client in lacking[first : first + at_once]}
            outcome = self.query(
                grid,
                "fu_flower.clients.ridge:sums",
                asked,
                self._frozen,
                0,
                lambda _: {"key": self._key},
            )
            for clients, reply in outcome.replies:
                for client, sums in ungroup(reply.tensors, clients).items():
                    if self._fits(sums):
                        self._store(asked[client], sums)
                    else:
                        outcome.failures[client] = "its sums are not finite, or not this network's"
            failures += filter(None, [outcome.explain()])
        return "; ".join(failures)

    def _store(self, client: Client, sums: Weights) -> None:
        path = self._path(client)
        self.context.run.mark_derived(path.parent, "sums for ridge", [client.source or client.id])
        for outdated in path.parent.glob("*.safetensors"):
            remove(outdated)
        write_bytes(path, save(sums))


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
