"""Tracing a model with all that comes before it, so that it takes what a server has."""

import warnings

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from fu_flower.engine import Batch, Weights
from fu_flower.models.adapters import merge_adapters
from fu_flower.models.architecture import Architecture
from fu_flower.models.extension import extension_of
from fu_flower.models.networks import restore
from fu_flower.serving.resizing import resized
from fu_flower.tasks import Task, task_of
from fu_flower.tasks.image import ImageTask
from fu_flower.tasks.text import TextTask, TokenTask
from fu_flower.tasks.transformer import MeanOfTokens

_OF_THE_SOURCE = ("stack_trace", "nn_module_stack", "source_fn_stack", "from_node", "torch_fn")
"""What a traced graph records of the code that made it, with its paths."""


class _Pipeline(nn.Module):
    """Turns pixels of any size, tokens or other stored samples into one client's logits."""

    def __init__(
        self, architecture: Architecture, weights: Weights, constants: Batch, resample: str
    ) -> None:
        super().__init__()
        self.network, extension = restore(architecture, weights), extension_of(architecture)
        merge_adapters(self.network)
        self.extra_inputs, self.extra_tasks = extension.export_module(), extension.extra_tasks()
        if isinstance(task := self.network.task, TextTask):
            self.encoder = MeanOfTokens(task.encoder, is_pretrained=True).eval()
        self.resample, self.constant_names = resample, list(constants)
        for name, value in constants.items():
            self.register_buffer(name, value)

    def forward(self, *inputs: Tensor) -> Tensor:
        batch = {name: getattr(self, name) for name in self.constant_names}
        batch[self.network.task.key] = self._stored(self.network.task, *inputs)
        if self.extra_inputs is not None:
            batch.update(self.extra_inputs(*(self._stored(t, *inputs) for t in self.extra_tasks)))
        return self.network.logits(batch)

    def _stored(self, task: Task, *inputs: Tensor) -> Tensor:
        if isinstance(task, ImageTask):
            return resized(inputs[0], task.size, self.resample)
        if not isinstance(task, TextTask | TokenTask):
            return inputs[0]
        tokens = inputs[0].where(inputs[1] > 0, -1)
        return nn.functional.normalize(self.encoder(tokens)) if task.name == "text" else tokens


def inputs_of(task: Task) -> dict[str, tuple[Tensor, list[int]]]:
    """Return an example of each of a program's inputs, with the axes that may have any length."""
    if isinstance(task, TextTask | TokenTask):
        ids, mask = (
            torch.arange(14).view(2, 7) % 5,
            torch.ones(2, 7, dtype=torch.int64).triu().flip(1),
        )
        return {"input_ids": (ids, [0, 1]), "attention_mask": (mask, [0, 1])}
    blank = torch.from_numpy(task.blank_samples(2))
    if not isinstance(task, ImageTask):
        return {"samples": (blank, [0])}
    pixels = blank.new_zeros(*blank.shape[:-3], 37, 41, task.channels)
    return {"pixels": (pixels, [0, pixels.ndim - 3, pixels.ndim - 2])}


@torch.no_grad()
def program(
    architecture: Architecture,
    weights: Weights,
    label_distribution: list[float] | None,
    resample: str = "bilinear",
) -> ExportedProgram:
    """Return a program of `inputs_of`. A personalised one is fixed to `label_distribution`."""
    extension, constants = extension_of(architecture), dict[str, Tensor]()
    if label_distribution is not None:
        constants.update(extension.client_constants(torch.tensor(label_distribution)))
    pipeline = _Pipeline(architecture, weights, constants, resample).eval()
    example, axes = zip(*inputs_of(task_of(architecture)).values(), strict=True)
    pipeline(*example)  # A network may set itself up at its first call.
    shapes = {"inputs": tuple(dict.fromkeys(own, Dim.DYNAMIC) for own in axes)}
    with warnings.catch_warnings(action="ignore"):
        try:
            traced = torch.export.export(pipeline, example, dynamic_shapes=shapes)
        except Exception:  # `len(batch)` fixes the batch's size, except under the slower tracer.
            traced = torch.export.export(pipeline, example, dynamic_shapes=shapes, strict=True)
    for module in traced.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            node.meta = {key: item for key, item in node.meta.items() if key not in _OF_THE_SOURCE}
    return traced
