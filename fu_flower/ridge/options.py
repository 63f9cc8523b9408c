"""The settings of closed-form training."""

from typing import Literal

from pydantic import Field

from fu_flower.models.architecture import FeatureKind
from fu_flower.settings import Settings, section_of
from fu_flower.settings.options import Options, positive


class RidgeOptions(Options):
    """The settings that begin with `ridge.`."""

    features: Literal["auto"] | FeatureKind = Field(
        default="auto",
        description="The fixed features. `auto`: `stages` of a pretrained network for images and "
        "video, and else `patches`; `fourier` for tables; `last` for text.",
    )
    width: int | None = Field(
        default=None,
        ge=8,
        description="How many features, at most. Default: 3,072. `fourier` has 1,024 beside the "
        "columns themselves.",
    )
    penalty: float | None = positive(
        None,
        "λ for each sample, relative to the features' mean variance. Default: chosen by "
        "generalised cross-validation.",
    )
    noise: float | None = Field(
        default=None,
        ge=0,
        le=100,
        description="The secret noise on each head after a run's first, in standard errors of its "
        "weights. 0 is none. Default: chosen from the amount of data.",
    )
    scale: float | None = positive(
        None, "The factor from fitted labels to logits. Default: fitted on validation data."
    )


def ridge_options(settings: Settings) -> RidgeOptions:
    """Return the options in `settings`."""
    return section_of(settings, "ridge", RidgeOptions)
