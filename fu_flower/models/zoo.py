"""Making backbones from torchvision's classifiers, by name."""

from typing import Any

import torch
from torch import nn

from fu_flower.engine import Weights
from fu_flower.models.heads import return_features
from fu_flower.utils.errors import BadInput, describe, unknown

PREFIX = "torchvision.models:"


def names() -> list[str]:
    """Return the names of torchvision's classifiers, written with hyphens."""
    from torchvision import models

    return [name.replace("_", "-") for name in models.list_models(models)]


def own_name(name: str) -> str:
    """Return a model's name as torchvision spells it."""
    return name.removeprefix(PREFIX).replace("-", "_").lower()


def features_of(name: str, size: int) -> nn.Module:
    """Return the network without its last layer and its auxiliary heads."""
    from torchvision import models

    name = own_name(name)
    options: dict[str, Any] = {"image_size": size} if name.startswith("vit_") else {}
    if name in ("googlenet", "inception_v3"):
        options = {"aux_logits": False, "init_weights": True}
    network: nn.Module = models.get_model(name, **options)
    if name.startswith("squeezenet"):  # Its last layer is a convolution.
        network.classifier = nn.AdaptiveAvgPool2d(1)
    else:
        return_features(network, torch.zeros(2, 3, size, size), None)
    return network


def published(name: str, weights: str) -> Weights:
    """Return weights that torchvision names, such as `DEFAULT`. It downloads them once."""
    from torchvision import models

    if own_name(name).replace("_", "-") not in names():
        raise BadInput(
            f"model.weights={weights} is no file, and {name} is not torchvision's. Give a path."
        )
    known = models.get_model_weights(own_name(name)).__members__
    if weights.upper() not in known:
        raise unknown("file or set of weights", weights, known)
    try:
        return dict(
            models.get_model(own_name(name), weights=weights.upper(), progress=False).state_dict()
        )
    except (OSError, RuntimeError) as error:
        raise BadInput(
            f"Cannot download {known[weights.upper()].url} ({describe(error)}). Fetch it "
            "elsewhere, and give its path in model.weights."
        ) from error
