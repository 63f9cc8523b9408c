"""Opening the encoder and the image generator that the options name, and checking their needs.

If a back end cannot run, that is an error: no other one is used in its place.
"""

from functools import lru_cache, partial
from threading import Lock

import torch
from torch import Tensor

from fu_flower.engine import Hardware
from fu_flower.fedsycle import compact, deadiff, ip_adapter
from fu_flower.fedsycle.base import Encoder, GeneratorContext, ImageGenerator
from fu_flower.fedsycle.options import FedSycleOptions
from fu_flower.fedsycle.spec import encoder_files
from fu_flower.fedsycle.stable_diffusion import config_files, pipeline_files
from fu_flower.models.architecture import EncoderSpec
from fu_flower.utils.errors import BadInput

_ENCODERS: dict[str, type[Encoder]] = {
    "fixed": compact.FixedEncoder,
    "dinov2": compact.Dinov2Encoder,
    "deadiff": deadiff.DeadiffEncoder,
    "ip-adapter": ip_adapter.ClipEncoder,
}
_OPENING = Lock()


def open_encoder(spec: EncoderSpec, device: torch.device | str) -> Encoder:
    """Return the encoder of `spec`, which is loaded once and then kept in this process."""
    with _OPENING:
        return _load_encoder(spec, torch.device(device))


@lru_cache(maxsize=2)
def _load_encoder(spec: EncoderSpec, device: torch.device) -> Encoder:
    encoder_files(spec)  # Refuses other weights or code than the spec was made with.
    return _ENCODERS[spec.kind](spec, device)


def starting_point(options: FedSycleOptions, spec: EncoderSpec) -> str:
    """Return the setting `fedsycle.paint-from`, with `auto` resolved."""
    if options.paint_from != "auto":
        return options.paint_from
    return "edited-public" if spec.kind == "dinov2" else "noise"


def needs_public(options: FedSycleOptions) -> bool:
    """Return whether the server must have images of its own."""
    return options.backend == "compact" or options.paint_from == "untouched-public"


def check_available(options: FedSycleOptions, spec: EncoderSpec, has_public: bool) -> None:
    """Raise BadInput if images or weights will be missing. Download and load no weights."""
    _check_options(options, spec, has_public)
    sources = encoder_files(spec)
    if not needs_public(options):
        if options.backend == "deadiff":
            sources.append(config_files(options))
        else:
            sources += [ip_adapter.adapter_files(options), pipeline_files(options)]
    for source in sources:
        source.check()


def open_generator(
    options: FedSycleOptions,
    spec: EncoderSpec,
    classes: list[str],
    size: int,
    channels: int,
    public: tuple[Tensor, Tensor] | None,
    hardware: Hardware,
    seed: int,
) -> ImageGenerator:
    """Return the image generator for styles from the encoder `spec`.

    `public` is the server's pixels and labels. The number of CPU threads changes rounding, so the
    generator keeps the number that is in force at this call.
    """
    _check_options(options, spec, public is not None)
    context = GeneratorContext(spec, list(classes), size, channels, hardware)
    if public is not None and needs_public(options):
        opener = partial(open_encoder, spec, hardware.device)
        images = compact.PublicImages(context, *public, opener)
        start = starting_point(options, spec)
        if start == "untouched-public":
            return compact.UntouchedGenerator(context, images, options.images)
        return compact.CompactGenerator(context, options, images, start == "edited-public", seed)
    if options.backend == "deadiff":
        return deadiff.DeadiffGenerator(context, options)
    return ip_adapter.IPAdapterGenerator(context, options)


def _check_options(options: FedSycleOptions, spec: EncoderSpec, has_public: bool) -> None:
    backend = "compact" if spec.kind in ("fixed", "dinov2") else spec.kind
    if backend != options.backend:
        raise BadInput(
            f"fedsycle.backend={options.backend} cannot use styles from the encoder {spec.id}. "
            f"Use fedsycle.backend={backend}."
        )
    if options.paint_from == "edited-public" and backend != "compact":
        raise BadInput(
            f"fedsycle.backend={backend} cannot edit public images. Use fedsycle.paint-from=noise, "
            "or fedsycle.backend=compact."
        )
    if needs_public(options) and not has_public:
        cause = "backend=compact" if backend == "compact" else "paint-from=untouched-public"
        raise BadInput(
            f"fedsycle.{cause} needs labelled images that belong to no client. Set server.data to "
            "a source of them, or in a simulation set aside some with data.public."
        )
