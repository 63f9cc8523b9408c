"""Choosing the image generator that the settings name, and checking what it needs.

If a back end cannot run, that is an error: no other one is used in its place.
"""

from dataclasses import replace

import torch
from torch import Tensor

from fu_flower.engine import Hardware
from fu_flower.fedsycle.compact import CompactGenerator
from fu_flower.fedsycle.deadiff.generator import DeadiffGenerator
from fu_flower.fedsycle.generator import GeneratorContext, ImageGenerator
from fu_flower.fedsycle.ip_adapter import IPAdapterGenerator, adapter_files
from fu_flower.fedsycle.public import PublicImages, UntouchedGenerator
from fu_flower.fedsycle.spec import encoder_files
from fu_flower.fedsycle.stable_diffusion import config_files, pipeline_files
from fu_flower.fedsycle.style_options import StyleOptions
from fu_flower.models.architecture import EncoderSpec
from fu_flower.utils.errors import BadInput


def starting_point(settings: StyleOptions, spec: EncoderSpec) -> str:
    """Return the setting `fedsycle.paint-from`, with `auto` resolved."""
    if settings.paint_from != "auto":
        return settings.paint_from
    return "edited-public" if spec.kind == "dinov2" else "noise"


def needs_public(settings: StyleOptions) -> bool:
    """Return whether the server must have images of its own."""
    return settings.backend == "compact" or settings.paint_from == "untouched-public"


def check_available(settings: StyleOptions, spec: EncoderSpec, has_public: bool) -> None:
    """Raise BadInput if images or weights will be missing. Download and load no weights."""
    _check_settings(settings, spec, has_public)
    sources = encoder_files(spec)
    if not needs_public(settings):
        if settings.backend == "deadiff":
            sources.append(config_files(settings))
        else:
            sources += [adapter_files(settings), pipeline_files(settings)]
    for source in sources:
        source.check()


def open_generator(
    settings: StyleOptions,
    spec: EncoderSpec,
    classes: list[str],
    size: int,
    channels: int,
    public: tuple[Tensor, Tensor] | None,
    device: torch.device | str,
    hardware: Hardware,
    seed: int,
) -> ImageGenerator:
    """Return the image generator for styles from the encoder `spec`.

    `public` is the server's pixels and labels. The number of CPU threads changes rounding, so the
    generator keeps the number that is in force at this call.
    """
    _check_settings(settings, spec, public is not None)
    hardware = replace(hardware, device=torch.device(device))
    context = GeneratorContext(
        spec, list(classes), size, channels, hardware, torch.get_num_threads()
    )
    if public is not None and needs_public(settings):
        images, start = PublicImages(context, *public), starting_point(settings, spec)
        if start == "untouched-public":
            return UntouchedGenerator(context, images, settings.images)
        return CompactGenerator(context, settings, images, start == "edited-public", seed)
    if settings.backend == "deadiff":
        return DeadiffGenerator(context, settings)
    return IPAdapterGenerator(context, settings)


def _check_settings(settings: StyleOptions, spec: EncoderSpec, has_public: bool) -> None:
    backend = "compact" if spec.kind in ("fixed", "dinov2") else spec.kind
    if backend != settings.backend:
        raise BadInput(
            f"fedsycle.backend={settings.backend} cannot use styles from the encoder {spec.id}. "
            f"Use fedsycle.backend={backend}."
        )
    if settings.paint_from == "edited-public" and backend != "compact":
        raise BadInput(
            f"fedsycle.backend={backend} cannot edit public images. Use fedsycle.paint-from=noise, "
            "or fedsycle.backend=compact."
        )
    if needs_public(settings) and not has_public:
        cause = "backend=compact" if backend == "compact" else "paint-from=untouched-public"
        raise BadInput(
            f"fedsycle.{cause} needs labelled images that belong to no client. Set server.data to "
            "a source of them, or in a simulation set aside some with data.public."
        )
