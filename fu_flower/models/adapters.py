"""LoRA's adapters, through peft: adding them to a network, and merging them into its layers."""

import torch
from torch import Tensor, nn

from fu_flower.models.layers import forward_hooks
from fu_flower.utils.errors import BadInput
from fu_flower.utils.importing import require_extra

_BASE = ".base_layer"


def add_adapters(network: nn.Module, example: Tensor, rank: int) -> None:
    """Give each linear layer that runs on `example` an adapter, and fix all other parameters.

    A network without linear layers gets them on its convolutions.
    """
    require_extra("lora", "model.lora", "peft")
    from peft import LoraConfig, inject_adapter_in_model
    from transformers.pytorch_utils import Conv1D

    if any(_BASE in name for name in network.state_dict()):
        raise BadInput("This network has adapters of its own. Leave out model.lora.")
    called: set[nn.Module] = set()
    kinds = (nn.Linear, Conv1D, nn.Conv2d)
    with torch.no_grad(), forward_hooks(network, kinds, lambda layer, *_: called.add(layer)):
        network.eval()(example)
    layers = {name: layer for name, layer in network.named_modules() if name and layer in called}
    linear = [name for name, layer in layers.items() if not isinstance(layer, nn.Conv2d)]
    dense = [name for name, layer in layers.items() if getattr(layer, "groups", 0) == 1]
    if not (targets := linear if len(linear) >= len(dense) else linear + dense):
        raise BadInput(
            "This network has no layer that could take an adapter. Leave out model.lora."
        )
    pattern = "|".join(name.replace(".", r"\.") for name in targets)
    inject_adapter_in_model(
        LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=pattern), network
    )


def published_names(network: nn.Module) -> dict[str, str]:
    """Return the name in `network` of each tensor that it had before it got adapters."""
    return {name.replace(_BASE, ""): name for name in network.state_dict() if ".lora_" not in name}


def merge_adapters(network: nn.Module) -> None:
    """Replace each layer that has an adapter by a plain one that computes the same."""
    for name, layer in list(network.named_modules()):
        if hasattr(layer, "base_layer") and (merge := getattr(layer, "merge", None)):
            merge()
            network.set_submodule(name, layer.get_submodule("base_layer"))
