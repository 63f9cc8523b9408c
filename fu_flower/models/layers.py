"""Finding and changing the layers of any network.

This takes out its last layer, fixes its memory layout, freezes layers, and lists its convolutions.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fu_flower.engine.hardware import CONTIGUOUS_ONLY
from fu_flower.models.architecture import FIXED
from fu_flower.models.classifier import Classifier
from fu_flower.utils.errors import BadInput, unknown

_OUTPUT_NAMES = ("logits", "out", "output", "pooler_output")
_WHOLE = "backbone"
_MOST_OFFERED = 60
_NORMS = (nn.BatchNorm2d, nn.GroupNorm, nn.InstanceNorm2d)


@contextmanager
def forward_hooks(
    network: nn.Module, kinds: tuple[type[nn.Module], ...], hook: Callable[..., None]
) -> Iterator[None]:
    """Call `hook(layer, inputs, output)` after each layer of these `kinds`, within the block."""
    with ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, kinds):
                hooks.enter_context(layer.register_forward_hook(hook))
        yield


class _Recorder(nn.Identity):
    """Stands in for a last layer: it keeps its input for the network to return, and gives zeros."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes, self.inputs = classes, list[Tensor]()

    def forward(self, features: Tensor) -> Tensor:
        self.inputs.append(features)
        return features.new_zeros(features.shape[0], self.classes)


def main_output(output: Any) -> Tensor:
    """Return the scores or features (N, width) in a tensor, a tuple, a dict or a model's output."""
    if isinstance(output, Mapping):
        names = (name for name in (*_OUTPUT_NAMES, *output) if output.get(name) is not None)
        return main_output(output[next(names)])
    if isinstance(output, tuple | list):
        return main_output(output[0])
    if not isinstance(output, Tensor):
        return main_output(output.logits)
    return output.flatten(1) if output.shape[2:].numel() == 1 else output


@torch.no_grad()
def return_features(network: nn.Module, inputs: Tensor, classes: int | None) -> str | None:
    """Change `network` so that it returns one tensor of features.

    If it gives a score for each of `classes`, or None for any number, and ends in a linear layer
    with at most a softmax after it, that layer is taken out and its name returned. Otherwise its
    output counts as the features.
    """
    outputs: dict[str, Tensor] = {}
    names = {layer: name for name, layer in network.named_modules()}

    def record(layer: nn.Module, inputs: object, output: Tensor) -> None:
        if layer is not network:
            outputs[names[layer]] = output.clone()

    with forward_hooks(network, (nn.Linear,), record):
        whole = network.eval()(inputs)
    candidates = [main_output(whole), *(whole[1:] if isinstance(whole, tuple | list) else ())]
    matrices = [part for part in candidates if isinstance(part, Tensor) and part.ndim == 2]
    scores = [matrix for matrix in matrices if classes in (None, matrix.shape[1])]
    for key, logits in reversed(outputs.items()):
        if isinstance(whole, Tensor) and scores and torch.equal(logits, whole):
            network.set_submodule(key, nn.Identity())
            return key
        forms = (logits, logits.log_softmax(-1), logits.softmax(-1), logits.sigmoid())
        if any(a.shape == b.shape and a.allclose(b) for a, b in product(scores, forms)):
            network.set_submodule(key, _Recorder(logits.shape[1]))
            network.register_forward_hook(partial(_recorded, key))
            return key
    if candidates[0] is not whole and not (isinstance(whole, Tensor) and whole.ndim == 2):
        network.register_forward_hook(_unwrapped)
    return None


def _recorded(key: str, network: nn.Module, inputs: object, output: object) -> Tensor:
    recorder = network.get_submodule(key)
    assert isinstance(recorder, _Recorder)
    features = recorder.inputs[-1]
    recorder.inputs.clear()
    return features


def _unwrapped(network: nn.Module, inputs: object, output: object) -> Tensor:
    return main_output(output)


@torch.no_grad()
def allow_for_layout(network: nn.Module, inputs: Tensor) -> None:
    """Have `network` get contiguous weights and inputs if channels-last ones make it fail.

    That is so where it flattens with `view`, as many hand-written networks do.
    """
    kernels = {kernel: kernel.data for kernel in network.parameters() if kernel.ndim == 4}
    for kernel in kernels:
        kernel.data = kernel.data.to(memory_format=torch.channels_last)
    try:
        network(inputs.movedim(1, -1).contiguous().movedim(-1, 1))
    except RuntimeError:
        setattr(network, CONTIGUOUS_ONLY, True)
        network.register_forward_pre_hook(_contiguous)
    finally:
        for kernel, data in kernels.items():
            kernel.data = data


def _contiguous(network: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return inputs[0].clone(memory_format=torch.contiguous_format)


def freeze(network: Classifier, inner: nn.Module, patterns: Sequence[str]) -> None:
    """Freeze the layers and parameters of `inner`, a part of `network`, that `patterns` match.

    The patterns hold the names that the layers have in the user's own network, which `inner` is.

    Raises:
        BadInput: A pattern matches nothing, or what they all match has no weights.
    """
    matched = [part for pattern in patterns for part in _matches(inner, pattern)]
    layers = [m for part in matched if isinstance(part, nn.Module) for m in part.modules()]
    parameters = [part for part in matched if isinstance(part, nn.Parameter)]
    parameters += [p for layer in layers for p in layer.parameters(recurse=False)]
    frozen = {id(t) for t in (*parameters, *(b for layer in layers for b in layer.buffers()))}
    if not frozen:
        raise BadInput(
            f"model.freeze={','.join(patterns)} names no layer that has weights. Choose from: "
            f"{', '.join(_offered(inner))}."
        )
    for parameter in parameters:
        parameter.requires_grad_(False)
    state = network.state_dict(keep_vars=True)
    network.frozen = tuple(name for name, tensor in state.items() if id(tensor) in frozen)
    network.train()


def _matches(inner: nn.Module, pattern: str) -> list[nn.Module | nn.Parameter]:
    """Return what `pattern` names in `inner`, or else below `backbone`, as in a run's files."""
    if pattern == FIXED:
        return _fixed(inner)
    for prefix in ("", _WHOLE):
        named: list[tuple[str, nn.Module | nn.Parameter]] = [
            *inner.named_modules(prefix=prefix, remove_duplicate=False),
            *inner.named_parameters(prefix=prefix, remove_duplicate=False),
        ]
        # The last layer was taken out, and an Identity stands under its name.
        parts = (part for name, part in named if fnmatchcase(name, pattern))
        if matches := [part for part in parts if not isinstance(part, nn.Identity)]:
            return matches
    error = unknown("layer", pattern, _offered(inner, near=pattern), _MOST_OFFERED)
    raise BadInput(f"model.freeze: {error} The last layer is the head, which always trains.")


def _fixed(inner: nn.Module) -> list[nn.Module | nn.Parameter]:
    """Return the parameters that need no gradient, and beside adapters their layers too."""
    fixed = [parameter for parameter in inner.parameters() if not parameter.requires_grad]
    if not any(hasattr(layer, "base_layer") for layer in inner.modules()):
        return [*fixed]
    layers = (m for m in inner.modules() if not any(p.requires_grad for p in m.parameters()))
    return [*fixed, *layers]


def _offered(inner: nn.Module, near: str = "") -> list[str]:
    """Return the names of the outer layers that have weights, and of those beside `near`."""
    layers = inner.named_modules(remove_duplicate=False)
    names = [name for name, layer in layers if name and layer.state_dict()]
    outer = [name for name in names if name.count(".") < 2]
    if len(outer) >= _MOST_OFFERED:
        outer = [name for name in names if "." not in name]
    beside = [name for name in names if name.rpartition(".")[0] == near.rpartition(".")[0]]
    return list(dict.fromkeys([*outer, *beside, _WHOLE]))


class Convolution(NamedTuple):
    """The names of a convolution and of any normalisation after it, and its number of channels."""

    layers: tuple[str, ...]
    channels: int


def convolutions(network: Classifier) -> list[Convolution]:
    """Return the backbone's convolutions that train, in the order in which they first run."""
    names = {layer: name for name, layer in network.backbone.named_modules(prefix="backbone")}
    by_layer: dict[nn.Module, Convolution] = {}
    outputs: list[tuple[Tensor, nn.Module]] = []

    def record(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(layer, nn.Conv2d) and layer.weight.requires_grad:
            by_layer.setdefault(layer, Convolution((names[layer],), layer.out_channels))
            outputs.append((output, layer))
        for before in (source for result, source in outputs if result is inputs[0]):
            if isinstance(layer, _NORMS):
                by_layer[before] = by_layer[before]._replace(layers=(names[before], names[layer]))

    blank = torch.from_numpy(network.task.blank_samples(2)).to(network.head.weight.device)
    with torch.no_grad(), forward_hooks(network.backbone, (nn.Conv2d, *_NORMS), record):
        network.eval().backbone(network.prepare({network.task.key: blank}))
    return list(by_layer.values())
