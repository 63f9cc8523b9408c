"""Separating a classifier's last layer from its features."""

import torch
from torch import Tensor, nn

from fu_flower.utils.errors import BadInput


@torch.no_grad()
def remove_head(network: nn.Module, inputs: Tensor, name: str) -> str:
    """Take out the linear layer whose output `network` returns, and return that layer's name."""
    outputs: dict[str, Tensor] = {}
    hooks = [
        layer.register_forward_hook(lambda _, __, out, key=key: outputs.update({key: out.clone()}))
        for key, layer in network.named_modules()
        if key and isinstance(layer, nn.Linear)
    ]
    logits = network.eval()(inputs)
    for hook in hooks:
        hook.remove()
    for key in reversed(outputs):
        if torch.equal(outputs[key], logits):
            network.set_submodule(key, nn.Identity())
            return key
    raise BadInput(
        f"model.name={name} gives a score for each class, but its last layer cannot be found. "
        "End it in one nn.Linear, with no softmax after it. Or return its features alone, from a "
        "module with the attribute `gives_features = True`."
    )
