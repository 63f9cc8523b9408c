"""The typed settings, and the forms in which users give them."""

from fu_flower.settings.inputs import gather, gather_sweep, split_arguments
from fu_flower.settings.keys import (
    Flat,
    as_flat,
    extra_values,
    fields,
    section_of,
    training_values,
    validate,
)
from fu_flower.settings.options import Options
from fu_flower.settings.schema import Settings

__all__ = [
    "Flat",
    "Options",
    "Settings",
    "as_flat",
    "extra_values",
    "fields",
    "gather",
    "gather_sweep",
    "section_of",
    "split_arguments",
    "training_values",
    "validate",
]
