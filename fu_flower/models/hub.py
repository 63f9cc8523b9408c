"""Making torchvision, timm and transformers networks by name, and fetching their weights."""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from fu_flower.engine import Weights, seeded
from fu_flower.models.layers import return_features
from fu_flower.tasks.transformer import MeanOfTokens, config_of, loading
from fu_flower.utils.errors import BadInput, describe, unknown
from fu_flower.utils.files import HUB

TORCHVISION = "torchvision.models:"
TIMM = "timm:"
TIMM_ON_THE_HUB = f"{HUB}timm/"
Triple = tuple[float, ...]
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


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
                kind = library.AutoModelForImageClassification
                network = kind.from_config(config, dtype=torch.float32)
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


def normalisation(name: str, weights: str | None) -> tuple[Triple, Triple] | None:
    """Return the mean and std of pixels with which pretrained weights were published, if known."""
    if not weights:
        return None
    if weights.startswith(TIMM_ON_THE_HUB):
        import timm

        tag = weights.removeprefix(TIMM_ON_THE_HUB)
        with suppress(RuntimeError):  # This release of timm does not know those weights.
            if published := timm.get_pretrained_cfg(tag):
                return tuple(published.mean), tuple(published.std)
    elif weights.startswith(HUB) and name.startswith(HUB):
        with suppress(BadInput), loading(weights) as library:  # It may have no such file.
            file, _ = library.ImageProcessingMixin.get_image_processor_dict(weights[len(HUB) :])
            if file.get("do_normalize", True):
                return tuple(file["image_mean"]), tuple(file["image_std"])
            return (0, 0, 0), (1, 1, 1)
    # These two are built without the layer that turns ImageNet's values into a range of -1 to 1.
    is_centred = _torchvision_spelling(name) in ("googlenet", "inception_v3")
    return _IMAGENET if is_torchvision(name) and not is_centred else None


def _timm(name: str, classes: int) -> nn.Module:
    import timm

    if not timm.is_model(name):
        raise unknown("timm model", name, timm.list_models(), 5)
    network: nn.Module = timm.create_model(name, num_classes=classes)
    return network


def _in_colour(network: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return inputs[0].expand(-1, 3, -1, -1)


def torchvision_names() -> list[str]:
    """Return the names of torchvision's classifiers, written with hyphens."""
    from torchvision import models

    return [name.replace("_", "-") for name in models.list_models(models)]


def is_torchvision(name: str) -> bool:
    """Return whether torchvision has a classifier of this name, in any spelling."""
    return _torchvision_spelling(name).replace("_", "-") in torchvision_names()


def torchvision_backbone(name: str, size: int) -> nn.Module:
    """Return the network without its last layer and its auxiliary heads."""
    from torchvision import models

    name = _torchvision_spelling(name)
    options: dict[str, Any] = {"image_size": size} if name.startswith("vit_") else {}
    if name in ("googlenet", "inception_v3"):
        options = {"aux_logits": False, "init_weights": True}
    network: nn.Module = models.get_model(name, **options)
    if name.startswith("squeezenet"):  # Its last layer is a convolution.
        network.classifier = nn.AdaptiveAvgPool2d(1)
    else:
        return_features(network, torch.zeros(2, 3, size, size), None)
    return network


def torchvision_weights(name: str, weights: str) -> Weights:
    """Return weights that torchvision names, such as `DEFAULT`. It downloads them once."""
    from torchvision import models

    if not is_torchvision(name):
        raise BadInput(
            f"model.weights={weights} is no file, and {name} is not torchvision's. Give a path."
        )
    name = _torchvision_spelling(name)
    known = models.get_model_weights(name).__members__
    if weights.upper() not in known:
        raise unknown("file or set of weights", weights, known)
    try:
        return dict(models.get_model(name, weights=weights.upper(), progress=False).state_dict())
    except (OSError, RuntimeError) as error:
        raise BadInput(
            f"Cannot download {known[weights.upper()].url} ({describe(error)}). Fetch it "
            "elsewhere, and give its path in model.weights."
        ) from error


def _torchvision_spelling(name: str) -> str:
    return name.removeprefix(TORCHVISION).replace("-", "_").lower()
