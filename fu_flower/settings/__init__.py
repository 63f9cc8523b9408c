"""The typed settings, and the forms in which users give them."""

from fu_flower.settings.inputs import gather, split_arguments
from fu_flower.settings.keys import Flat, as_flat, fields, training_values, validate
from fu_flower.settings.schema import Settings

__all__ = [
    "Flat",
    "Settings",
    "as_flat",
    "fields",
    "gather",
    "split_arguments",
    "training_values",
    "validate",
]
