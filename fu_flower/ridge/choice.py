"""Choosing the fixed features that suit a run's data and network, and refusing too many."""

import math

from fu_flower.models import build, hub
from fu_flower.models.architecture import CENTRED, Architecture, FeatureKind, FeatureSpec
from fu_flower.ridge.options import ridge_options
from fu_flower.settings import Settings
from fu_flower.tasks import task_of
from fu_flower.tasks.base import VectorTask
from fu_flower.utils import importing
from fu_flower.utils.errors import BadInput
from fu_flower.utils.machine import total_memory
from fu_flower.utils.progress import log

_WIDTH, _FOURIER_WIDTH = 3072, 1024
_BYTES_AN_ENTRY = 48
"""For each entry of the features' Gram matrix: sums, their messages, and the solve's copies."""
_KINDS: dict[str, tuple[FeatureKind, ...]] = {
    "image": ("patches", "stages", "last"),
    "video": ("patches", "stages", "last"),
    "table": ("fourier", "last"),
}


def closed_form(network: Architecture, settings: Settings, is_adapted: bool) -> Architecture:
    """Return the closed-form network that takes the place of `network`.

    Raises:
        BadInput: `ridge.features` or `ridge.width` does not suit the data.
    """
    options, task = ridge_options(settings), task_of(network)
    name = task.factory_name(network.backbone or "")
    plain = {"conditioned": False, "freeze": (), "lora": 0, "pooling": "mean"}
    network = network.model_copy(update=plain | {"backbone": name})
    kinds, is_pretrained = _KINDS.get(task.name, ("last",)), _is_pretrained(network)
    kind = (
        kinds[is_pretrained and len(kinds) > 1] if options.features == "auto" else options.features
    )
    if kind not in kinds:
        raise BadInput(
            f"ridge.features={kind} is not for {task.name} data. Choose from: {', '.join(kinds)}."
        )
    if kind in ("patches", "fourier") or (isinstance(task, VectorTask) and not is_pretrained):
        if name not in ("cnn", "mlp", "linear") and options.features == "auto":
            log.info("%s has no pretrained weights, so the closed form does without it.", name)
        update = {"backbone": None, "pretrained": None} | _normalised(network, CENTRED, CENTRED)
    else:
        update = _published_normalisation(network, settings)
    width = options.width or (_FOURIER_WIDTH if kind == "fourier" else _WIDTH)
    check_width(
        width + (task.features if kind == "fourier" and isinstance(task, VectorTask) else 0)
    )
    spec = FeatureSpec(kind=kind, width=width, is_adapted=is_adapted)
    return network.model_copy(update=update | {"features": spec})


def check_width(width: int) -> None:
    """Refuse a number of features whose sums would not fit in this machine's memory."""
    if width > (most := math.isqrt(total_memory() // _BYTES_AN_ENTRY)):
        raise BadInput(
            f"{width:,} features take {_BYTES_AN_ENTRY * width**2 / 1e9:,.0f} GB of memory, which "
            f"is more than this machine has. Set ridge.width={most} or less."
        )


def _is_pretrained(network: Architecture) -> bool:
    """Return whether a backbone has weights that were learnt. A user's factory may load its own."""
    if network.pretrained or not importing.is_reference(name := network.backbone or ""):
        return bool(network.pretrained)
    one, other = (build(network, seed).backbone.state_dict() for seed in (0, 1))
    is_fixed = any(v.dim() > 1 and v.equal(other[key]) for key, v in one.items())
    return is_fixed and not hub.is_named(name)


def _published_normalisation(network: Architecture, settings: Settings) -> dict[str, object]:
    """Return the mean and std of the pretrained weights, unless the run has others."""
    is_given = settings.model.mean or settings.model.std or network.mean != CENTRED
    name, weights = network.backbone or "", network.pretrained
    if is_given or not (weights and network.channels):
        return {}
    published = hub.preprocessing(name, weights) or hub.preprocessing(name, "DEFAULT")
    return _normalised(network, published.mean, published.std) if published else {}


def _normalised(
    network: Architecture, mean: tuple[float, ...], std: tuple[float, ...]
) -> dict[str, object]:
    return {"mean": mean, "std": std} if network.channels else {}
