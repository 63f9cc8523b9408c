"""One client's canaries, which its site and the server both derive from the client's subkey."""

import hmac
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from fu_flower.engine import Batch
from fu_flower.models.architecture import Architecture
from fu_flower.models.extension import SampleSet, extension_of
from fu_flower.tasks import Task


@dataclass(frozen=True)
class Canaries:
    """Synthetic samples whose labels are uniform, and independent of them and of each other."""

    subkey: bytes = field(repr=False)
    count: int

    def labels(self, classes: int) -> Tensor:
        """Return the class of each canary."""
        return torch.tensor([int.from_bytes(seed) % classes for seed in self._seeds("label")])

    def inputs(self, task: Task, architecture: Architecture, device: torch.device) -> Batch:
        """Return the samples as `task` stores them, with the extra inputs of `architecture`."""
        seeds = self._seeds("sample")
        stored = {task.key: torch.from_numpy(np.stack([task.canary(seed) for seed in seeds]))}
        samples = SampleSet(stored, lambda form: (form.canary(s)[None] for s in seeds), device)
        return {**stored, **extension_of(architecture).extra_inputs(samples)}

    def _seeds(self, use: str) -> list[bytes]:
        return [
            hmac.digest(self.subkey, f"{use} {n}".encode(), "sha256") for n in range(self.count)
        ]
