"""Making torchvision, timm and transformers networks by name, and fetching their weights."""

import copy
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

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
_STRETCH, _USUAL_SIZE, _BICUBIC = "interpolate_pos_encoding", 224, 3


class Preprocessing(NamedTuple):
    """The mean and std of pixels from 0 to 1, the pixels a side, and how they were resized."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    size: int
    is_bicubic: bool


def is_named(name: str) -> bool:
    """Return whether `model.name` is that of a timm or transformers network."""
    return name.startswith((HUB, TIMM))


def factory_of(name: str, has_own_pooling: bool) -> Callable[..., nn.Module]:
    """Return the factory of a classifier of images or tokens, or of an encoder of tokens."""

    def make(classes: int, channels: int = 3, size: int = 0, tokens: int = 0) -> nn.Module:
        if tokens and not has_own_pooling:
            return MeanOfTokens(name)
        if name.startswith((TIMM, TIMM_ON_THE_HUB)):
            network = _timm(name.removeprefix(TIMM).removeprefix(TIMM_ON_THE_HUB), classes, size)
        else:
            config = copy.deepcopy(config_of(name))
            config.num_labels = classes
            with loading(name) as library:
                network = _auto(library, bool(tokens)).from_config(config, dtype=torch.float32)
            may_stretch = _STRETCH in inspect.signature(network.forward).parameters
            if may_stretch and size != getattr(config, "image_size", size):
                network.register_forward_pre_hook(_stretched, with_kwargs=True)
        if channels == 1:
            network.register_forward_pre_hook(_in_colour)
        return network

    return make


def has_text_classifier(name: str) -> bool:
    """Return whether transformers has a classifier of padded texts for this encoder."""
    config = config_of(name)
    with loading(name) as library:
        is_known = type(config) in library.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING
    return is_known and config.pad_token_id is not None and not config.is_encoder_decoder


def transformers_weights(name: str, pooling: str) -> Weights:
    """Return a transformers model's weights under its network's names, which its file may lack.

    Only a model of text has a `pooling`.
    """
    if pooling == "mean":
        return dict(MeanOfTokens(name, is_pretrained=True).state_dict())
    with loading(name) as library, seeded(0):
        kind = _auto(library, bool(pooling))
        return dict(kind.from_pretrained(name.removeprefix(HUB), dtype=torch.float32).state_dict())


def preprocessing(name: str, weights: str | None) -> Preprocessing | None:
    """Return how the images were prepared on which pretrained weights have learnt, if known."""
    if not weights:
        return None
    if weights.startswith(TIMM_ON_THE_HUB):
        import timm

        with suppress(RuntimeError):  # This release of timm does not know those weights.
            if known := timm.get_pretrained_cfg(weights.removeprefix(TIMM_ON_THE_HUB)):
                is_bicubic = known.interpolation == "bicubic"
                return Preprocessing(known.mean, known.std, known.input_size[-1], is_bicubic)
    elif weights.startswith(HUB) and name.startswith(HUB):
        with suppress(BadInput), loading(weights) as library:  # It may have no such file.
            file, _ = library.ImageProcessingMixin.get_image_processor_dict(weights[len(HUB) :])
            size = file.get("crop_size") or file.get("size") or _USUAL_SIZE
            size = min(filter(None, size.values())) if isinstance(size, dict) else size
            is_normalised = file.get("do_normalize", True)
            mean, std = (file["image_mean"], file["image_std"]) if is_normalised else ([0], [1])
            return Preprocessing(tuple(mean), tuple(std), size, file.get("resample") == _BICUBIC)
    if not is_torchvision(name):
        return None
    from torchvision import models

    sets = models.get_model_weights(name := _torchvision_spelling(name)).__members__
    if (chosen := sets.get(weights.upper())) is None:  # A file may hold any weights.
        return None
    steps = chosen.transforms()
    # These two are built without the layer that turns ImageNet's values into a range of -1 to 1.
    mean, std = ([0.5], [0.5]) if name in ("googlenet", "inception_v3") else (steps.mean, steps.std)
    is_bicubic = steps.interpolation.value == "bicubic"
    return Preprocessing(tuple(mean), tuple(std), steps.crop_size[0], is_bicubic)


def _auto(library: Any, is_text: bool) -> Any:
    return getattr(library, f"AutoModelFor{'Sequence' if is_text else 'Image'}Classification")


def _stretched(network: nn.Module, inputs: Any, options: dict[str, Any]) -> tuple[Any, Any]:
    return inputs, options | {_STRETCH: True}


def _timm(name: str, classes: int, size: int) -> nn.Module:
    import timm

    if not timm.is_model(name):
        raise unknown("timm model", name, timm.list_models(), 5)
    network: Any = timm.create_model(name, num_classes=classes)
    known = network.pretrained_cfg
    if known.get("fixed_input_size") and size != known["input_size"][-1]:
        dynamic = {"dynamic_img_size": True, "dynamic_img_pad": True}
        has_positions = hasattr(network, "dynamic_img_size") and hasattr(network, "pos_embed")
        options = dynamic if has_positions else {"img_size": size}
        network = timm.create_model(name, num_classes=classes, **options)
    assert isinstance(network, nn.Module)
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


def torchvision_weights(name: str, weights: str, size: int) -> Weights:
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
        network = models.get_model(name, weights=weights.upper(), progress=False)
    except (OSError, RuntimeError) as error:
        raise BadInput(
            f"Cannot download {known[weights.upper()].url} ({describe(error)}). Fetch it "
            "elsewhere, and give its path in model.weights."
        ) from error
    if name.startswith("vit_"):
        stretch = models.vision_transformer.interpolate_embeddings
        return dict(stretch(size, network.patch_size, network.state_dict()))
    return dict(network.state_dict())


def _torchvision_spelling(name: str) -> str:
    return name.removeprefix(TORCHVISION).replace("-", "_").lower()
