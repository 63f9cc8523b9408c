"""The defaults that suit tables and text, for the settings of a new simulation."""

import os
from contextlib import suppress

from fu_flower.settings import Flat, Settings, validate
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import HUB

_WITHOUT_CONDITION: Flat = {"forget.method": "retrain"}
_FINE_TUNING: Flat = {"train.optimiser": "adamw", "train.lr": 1e-4, "train.algorithm": "fedavg"}
_FINE_TUNING |= {"train.rounds": 5, "train.epochs": 1}


def with_defaults_for_data(settings: Settings, given: Flat) -> Settings:
    """Return `settings` with the values that the data calls for, where none is `given`."""
    source = settings.data.source
    if settings.is_remote or not (os.path.exists(source) or source.startswith(HUB)):
        return settings
    from fu_flower.data.load import locate  # Late, as it brings in NumPy.
    from fu_flower.data.reading import Choices

    layout = None
    with suppress(BadInput):  # It is raised again when the job reads the data.
        layout = locate(source, Choices.of(settings)).layout
    if layout is None:
        return settings
    is_natural = layout.has_clients and "data.clients" not in given
    values: Flat = {"data.partition": "natural" if is_natural else "iid"}
    if "data.concentration" in given:
        values = {}
    if layout.text and settings.model.name.startswith(HUB):
        values |= _FINE_TUNING | _WITHOUT_CONDITION
    values |= _WITHOUT_CONDITION if settings.model.name == "linear" else {}
    return validate({key: value for key, value in values.items() if key not in given}, settings)
