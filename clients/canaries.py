"""Adding a client's canaries to the samples of its ordinary training."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fu_flower.clients.features import inputs
from fu_flower.clients.node import Node
from fu_flower.engine import Augmentation, Batch
from fu_flower.federation.protocol import Train
from fu_flower.models.canaries import Canaries
from fu_flower.utils.errors import RunFailed
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.machine import fits_in_memory


def with_canaries(node: Node, instruction: Train, client: str) -> Batch:
    """Return a client's training split and then its canaries, which `is_canary` marks.

    Raises:
        RunFailed: If the instruction lacks the client's subkey.
    """
    if client not in instruction.canary_subkeys:
        raise RunFailed("it was sent no key for its canaries; train through a trainer's `round`")
    architecture, count = instruction.architecture, instruction.settings.audit.canaries
    canaries = Canaries(instruction.canary_subkeys[client], count)

    def joined() -> Batch:
        own, task = (
            inputs(node, client, "train", architecture),
            node.client_data(client).dataset.task,
        )
        added = {
            **canaries.inputs(task, architecture, node.hardware.device),
            "label": canaries.labels(architecture.classes),
        }
        folder, size = node.caches(client)[-1], len(own["label"])
        rows = {name: _concatenate(own[name], added[name], folder) for name in own}
        return {**rows, "is_canary": torch.arange(size + count) >= size}

    return node.cached(
        ("canaries", client, architecture, fingerprint(canaries.subkey.hex())), joined
    )


def _concatenate(own: Tensor, added: Tensor, folder: Path) -> Tensor:
    """Return the rows of both. If they are too large for memory, a nameless file holds them."""
    if fits_in_memory(own.nbytes):
        return torch.cat([own, added])
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:
        shape = (len(own) + len(added), *own.shape[1:])
        mapped = np.memmap(file, added.numpy().dtype, "w+", shape=shape)
    return torch.cat([own, added], out=torch.from_numpy(mapped))


@dataclass(frozen=True)
class ExceptCanaries:
    """Augments a batch, but leaves its canaries as they are, since that is how they are tested."""

    augmentation: Augmentation

    @property
    def draws(self) -> int:
        """The number of random numbers that it needs for each sample."""
        return self.augmentation.draws

    def __call__(self, batch: Batch, uniform: Tensor) -> Batch:
        """Return the changed batch."""
        changed = dict(self.augmentation(batch, uniform))
        for name, rows in batch.items():
            if changed[name] is not rows:
                is_canary = batch["is_canary"].view(-1, *[1] * (rows.ndim - 1))
                changed[name] = torch.where(is_canary, rows, changed[name])
        return changed
