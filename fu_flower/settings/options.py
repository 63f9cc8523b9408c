"""The base class of every group of settings, and fields that many groups have."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

MOST = 100_000
"""The limit on a count of rounds or steps."""
MOST_GENERATED = 4096
"""The limit on a batch of generated samples."""


class Options(BaseModel):
    """A frozen group of settings. Subclass it with pydantic fields for a method's own.

    A field `recovery_rounds` of the method `mine` is the key `mine.recovery-rounds`.
    """

    model_config = ConfigDict(
        alias_generator=lambda name: name.rstrip("_").replace("_", "-"),
        validate_by_name=True,
        serialize_by_alias=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )


def _split(value: object) -> object:
    if isinstance(value, str | int | float):
        return [part.strip() for part in str(value).split(",") if part.strip()]
    return value


Names = Annotated[tuple[str, ...], BeforeValidator(_split)]
"""A list, which may also be written `a,b,c`."""

Rounds = Annotated[tuple[Annotated[int, Field(ge=1)], ...], BeforeValidator(_split)]
"""The type of an option that lists numbers of rounds."""

Shares = Annotated[tuple[Annotated[float, Field(gt=0, le=1)], ...], BeforeValidator(_split)]
"""The type of an option that lists shares above 0 and up to 1."""

Numbers = Annotated[tuple[float, ...], BeforeValidator(_split)]
"""A list of numbers, written like `Names`."""

Means = Annotated[tuple[Annotated[float, Field(ge=0, le=1)], ...], BeforeValidator(_split)]
"""A list of numbers from 0 to 1, written like `Names`."""

Deviations = Annotated[tuple[Annotated[float, Field(ge=1e-6, le=1)], ...], BeforeValidator(_split)]
"""A list of numbers above 0 and at most 1, written like `Names`."""


def positive(default: float | None, description: str) -> Any:
    """Return a field for a number above zero that float32 can hold."""
    return Field(default=default, gt=0, le=1e38, description=description)


def count(default: int | None, description: str, least: int = 1, most: int = MOST) -> Any:
    """Return a field for a whole number from `least` to `most`."""
    return Field(default=default, ge=least, le=most, description=description)


def recovery(least: int = 0) -> Any:
    """Return a field for the rounds of ordinary training with which a method ends."""
    return count(10, "Rounds on the retained clients afterwards.", least)
