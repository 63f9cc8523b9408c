"""Making timm and transformers networks by name, and fetching their pretrained weights."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from fu_flower.engine import Weights, seeded
from fu_flower.tasks.transformer import MeanOfTokens, config_of, loading
from fu_flower.utils.errors import unknown
from fu_flower.utils.files import HUB

TIMM = "timm:"
TIMM_ON_THE_HUB = f"{HUB}timm/"


def is_named(name: str) -> bool:
    """Return whether `model.name` is that of a timm or transformers network."""
    return name.startswith((HUB, TIMM))


def factory_of(name: str) -> Callable[..., nn.Module]:
    """Return the factory of a classifier of images, or of an encoder of tokens."""

    def make(classes: int, channels: int = 3, tokens: int = 0) -> nn.Module:
        if tokens:
            return MeanOfTokens(name)
        if name.startswith((TIMM, TIMM_ON_THE_HUB)):
            network = _timm(name.removeprefix(TIMM).removeprefix(TIMM_ON_THE_HUB), classes)
        else:
            config = copy.deepcopy(config_of(name))
            config.num_labels = classes
            with loading(name) as library:
                network = library.AutoModelForImageClassification.from_config(
                    config, dtype=torch.float32
                )
        if channels == 1:
            network.register_forward_pre_hook(_in_colour)
        return network

    return make


def transformers_weights(name: str, is_text: bool) -> Weights:
    """Return a transformers model's weights under its network's names, which its file may lack."""
    if is_text:
        return dict(MeanOfTokens(name, is_pretrained=True).state_dict())
    with loading(name) as library, seeded(0):
        kind = library.AutoModelForImageClassification
        return dict(kind.from_pretrained(name.removeprefix(HUB), dtype=torch.float32).state_dict())


def _timm(name: str, classes: int) -> nn.Module:
    import timm

    if not timm.is_model(name):
        raise unknown("timm model", name, timm.list_models(), 5)
    network: nn.Module = timm.create_model(name, num_classes=classes)
    return network


def _in_colour(network: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return inputs[0].expand(-1, 3, -1, -1)
