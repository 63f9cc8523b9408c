"""The typed settings, and the forms in which users give them."""

from fu_flower.settings.inputs import gather, gather_sweep, split_arguments
from fu_flower.settings.keys import (
    Flat,
    as_flat,
    extra_values,
    fields,
    fields_of,
    section_of,
    shapes_training,
    training_values,
    unknown_key,
    validate,
    with_extra,
)
from fu_flower.settings.options import Options
from fu_flower.settings.schema import AUTO, Settings

__all__ = [
    "AUTO",
    "Flat",
    "Options",
    "Settings",
    "as_flat",
    "extra_values",
    "fields",
    "fields_of",
    "gather",
    "gather_sweep",
    "section_of",
    "shapes_training",
    "split_arguments",
    "training_values",
    "unknown_key",
    "validate",
    "with_extra",
]
