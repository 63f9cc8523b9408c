"""Exporting a model with `torch.export`, so that plain PyTorch loads it without fu-flower."""

import io
import warnings

import torch
from torch import Tensor, nn

from fu_flower.engine import Batch, Weights
from fu_flower.models.architecture import Architecture
from fu_flower.models.extension import extension_of
from fu_flower.models.networks import restore
from fu_flower.tasks import task_of


class _Pipeline(nn.Module):
    """Turns stored samples into logits, with one client's constants and the extra inputs."""

    def __init__(self, architecture: Architecture, weights: Weights, constants: Batch) -> None:
        super().__init__()
        self.network = restore(architecture, weights)
        self.extra_inputs = extension_of(architecture).export_module()
        self.constant_names = list(constants)
        for name, value in constants.items():
            self.register_buffer(name, value)

    def forward(self, *inputs: Tensor) -> Tensor:
        batch = {name: getattr(self, name) for name in self.constant_names}
        batch[self.network.task.key] = inputs[0]
        if self.extra_inputs is not None:
            batch.update(self.extra_inputs(*inputs[1:]))
        return self.network.logits(batch)


@torch.no_grad()
def program(
    architecture: Architecture, weights: Weights, label_distribution: list[float] | None
) -> bytes:
    """Return the content of a `.pt2` file, which takes any number of samples in stored form.

    A personalised network is fixed to the client with `label_distribution`.
    """
    extension, constants = extension_of(architecture), dict[str, Tensor]()
    if label_distribution is not None:
        constants.update(extension.client_constants(torch.tensor(label_distribution)))
    pipeline = _Pipeline(architecture, weights, constants)
    tasks = task_of(architecture), *extension.extra_tasks()
    example = tuple(torch.from_numpy(task.blank_samples(2)) for task in tasks)
    pipeline(*example)  # A network may set itself up at its first call.
    any_batch = {"inputs": tuple({0: torch.export.Dim.DYNAMIC} for _ in example)}
    with warnings.catch_warnings(action="ignore"):
        try:
            traced = torch.export.export(pipeline, example, dynamic_shapes=any_batch)
        except Exception:  # `len(batch)` fixes the batch's size, except under the slower tracer.
            traced = torch.export.export(pipeline, example, dynamic_shapes=any_batch, strict=True)
        torch.export.save(traced, content := io.BytesIO())
    return content.getvalue()
