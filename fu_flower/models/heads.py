"""Making any classifier return its features: the input of its last layer."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

_OUTPUT_NAMES = ("logits", "out", "output", "pooler_output")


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
    hooks = [
        layer.register_forward_hook(lambda _, __, out, key=key: outputs.update({key: out.clone()}))
        for key, layer in network.named_modules()
        if key and isinstance(layer, nn.Linear)
    ]
    whole = network.eval()(inputs)
    for hook in hooks:
        hook.remove()
    candidates = [main_output(whole), *(whole[1:] if isinstance(whole, tuple | list) else ())]
    scores = [
        own
        for own in candidates
        if isinstance(own, Tensor) and own.ndim == 2 and classes in (None, own.shape[1])
    ]
    for key, logits in reversed(outputs.items()):
        if isinstance(whole, Tensor) and scores and torch.equal(logits, whole):
            network.set_submodule(key, nn.Identity())
            return key
        forms = (logits, logits.log_softmax(-1), logits.softmax(-1), logits.sigmoid())
        if any(own.shape == form.shape and own.allclose(form) for own in scores for form in forms):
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
