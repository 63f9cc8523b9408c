"""Making the description of an encoder from the settings, and finding the files that it names."""

from pathlib import Path
from typing import Any

from fu_flower.fedsycle.options import FedSycleOptions
from fu_flower.fedsycle.pretrained import Pretrained
from fu_flower.models.architecture import Architecture, EncoderKind, EncoderSpec
from fu_flower.tasks import Task, task_of
from fu_flower.utils.errors import BadInput

VERSION = 1
"""The version of the encoders' code. Raise it with any change that changes their features."""

DEADIFF_CHECKPOINT = "deadiff_v1.ckpt"
IMAGE_ENCODER = "models/image_encoder"

_NEEDS: dict[EncoderKind, dict[str, tuple[str, ...]]] = {
    "fixed": {},
    "dinov2": {
        "dinov2-weights": ("config.json", "model.safetensors"),
        "resnet-weights": ("model.safetensors",),
    },
    "deadiff": {"deadiff-weights": (DEADIFF_CHECKPOINT,)},
    "ip-adapter": {
        "ip-adapter-weights": (f"{IMAGE_ENCODER}/config.json", f"{IMAGE_ENCODER}/model.safetensors")
    },
}
"""The settings that name each encoder's weights, and the files that it reads there."""

_DEADIFF_SHAPES = "deadiff.json"
_PRETRAINED_SIZE = 224


def encoder_files(spec: EncoderSpec) -> list[Pretrained]:
    """Return an encoder's files.

    Raises:
        BadInput: If these files, or this code, would give other features than `spec` stands for.
    """
    if spec.version != VERSION:
        raise BadInput(
            f"The encoder {spec.id} comes from another version of fu-flower. Install the same "
            "version on the server and at every site."
        )
    sources = _sources(spec.kind, spec.weights)
    for source, identity in zip(sources, spec.identities, strict=True):
        if source.identity() != identity:
            raise BadInput(
                f"{source.name} does not hold the weights that the encoder {spec.id} was made "
                "with. Put the same files there."
            )
    return sources


def encoder_task(architecture: Architecture, encoder: EncoderSpec) -> Task:
    """Return the form in which `encoder` reads a file, however small the backbone's copy is."""
    size = architecture.image_size if encoder.kind == "fixed" else _PRETRAINED_SIZE
    return task_of(architecture.model_copy(update={"image_size": size}))


def encoder_spec(options: FedSycleOptions, source: str) -> EncoderSpec:
    """Describe the encoder that `options` choose for the data set `source`."""
    kind: EncoderKind
    if options.backend != "compact":
        kind = options.backend
    elif options.compact_encoder != "auto":
        kind = options.compact_encoder
    else:
        kind = "fixed" if source in ("digits", "styled-digits") else "dinov2"
    chosen = options.model_dump()
    sources = _sources(kind, tuple(chosen[setting] for setting in _NEEDS[kind]))
    identities = tuple(files.identity() for files in sources)
    content_width, style_width = _widths(kind, sources)
    return EncoderSpec(
        kind=kind,
        content_width=content_width,
        style_width=style_width,
        weights=tuple(files.location for files in sources),
        identities=identities,
        version=VERSION,
    )


def deadiff_shapes(source: Pretrained) -> dict[str, Any]:
    """Return DEADiff's sizes. It is published without a config; a folder may add `deadiff.json`."""
    shapes: dict[str, Any] = {
        "queries": 16,
        "vision": {
            "hidden_size": 1024,
            "intermediate_size": 4096,
            "num_hidden_layers": 23,
            "num_attention_heads": 16,
            "image_size": 224,
            "patch_size": 14,
        },
        "qformer": {"hidden_size": 768, "vocab_size": 30523},
    }
    if source.is_local and Path(source.location, _DEADIFF_SHAPES).is_file():
        shapes |= source.read_json(_DEADIFF_SHAPES)
    return shapes


def _sources(kind: EncoderKind, names: tuple[str, ...]) -> list[Pretrained]:
    extras = (_DEADIFF_SHAPES,) if kind == "deadiff" else ()
    return [
        Pretrained(name, setting, files, extras)
        for name, (setting, files) in zip(names, _NEEDS[kind].items(), strict=True)
    ]


def _widths(kind: EncoderKind, sources: list[Pretrained]) -> tuple[int, int]:
    """Return the widths of content and style. Those of the default weights need no network."""
    if kind == "fixed":
        return 192, 6
    source, defaults = sources[0], FedSycleOptions()
    if kind == "deadiff":
        shapes = deadiff_shapes(source)
        width = shapes["queries"] * shapes["qformer"]["hidden_size"]
        return width, width
    if kind == "dinov2":
        return _configured_width(source, "hidden_size", {defaults.dinov2_weights: 384}), 128
    width = _configured_width(source, "projection_dim", {defaults.ip_adapter_weights: 1024})
    return width, width


def _configured_width(source: Pretrained, key: str, known: dict[str, int]) -> int:
    width = known.get(source.location) or source.read_json(source.files[0]).get(key)
    if not isinstance(width, int):
        raise BadInput(
            f"{source.files[0]} in {source.name} gives no {key}. Set fedsycle.{source.setting} to "
            f"a model of the same type as {next(iter(known))}."
        )
    return width
