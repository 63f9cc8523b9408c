"""Choosing and loading the encoder that an `EncoderSpec` describes."""

from functools import lru_cache
from threading import Lock

import torch

from fu_flower.engine import seeded
from fu_flower.fedsycle.compact_encoders import Dinov2Encoder, FixedEncoder
from fu_flower.fedsycle.encoder import Encoder
from fu_flower.fedsycle.spec import encoder_files
from fu_flower.models.architecture import EncoderSpec

_OPENING = Lock()


def open_encoder(spec: EncoderSpec, device: torch.device | str) -> Encoder:
    """Return the encoder of `spec`, which is loaded once and then kept in this process."""
    with _OPENING:
        return _load(spec, torch.device(device))


@lru_cache(maxsize=2)
def _load(spec: EncoderSpec, device: torch.device) -> Encoder:
    encoder_files(spec)
    if spec.kind == "fixed":
        return FixedEncoder(spec, device)
    if spec.kind == "dinov2":
        return Dinov2Encoder(spec, device)
    if spec.kind == "deadiff":
        from fu_flower.fedsycle.deadiff.encoder import DeadiffEncoder

        with seeded(0):  # Building the networks must not use up the caller's random numbers.
            return DeadiffEncoder(spec, device)
    from fu_flower.fedsycle.ip_adapter import ClipEncoder

    return ClipEncoder(spec, device)
