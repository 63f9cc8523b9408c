"""What all sections of the settings have in common."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict


class Options(BaseModel):
    """A frozen group of settings, whose keys are spelt with hyphens."""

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
    if isinstance(value, str | int):
        return [part.strip() for part in str(value).split(",") if part.strip()]
    return value


Names = Annotated[tuple[str, ...], BeforeValidator(_split)]
"""A list, which may also be written `a,b,c`."""
