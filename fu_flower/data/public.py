"""Loading the server's own samples, none of which any client holds."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from fu_flower.data.doubts import settle
from fu_flower.data.load import conform, load
from fu_flower.data.reading import Choices
from fu_flower.data.selection import Selection
from fu_flower.data.source import Dataset
from fu_flower.data.tracked import TrackedSource
from fu_flower.models.architecture import InputSpec
from fu_flower.requests.request import Exclusions
from fu_flower.settings import Settings
from fu_flower.utils.errors import BadInput


def load_public(
    settings: Settings,
    input_spec: InputSpec | None,
    without: Collection[str] = (),
    exclusions: Exclusions | None = None,
) -> Dataset:
    """Return `server.data`, or else the split that `data.public` set aside, less some domains.

    With a run's `exclusions` that split stays as it was drawn, whatever has come or gone since.
    """
    if source := settings.server_source:
        choices = replace(Choices.of(settings), levels=(), class_order=(), is_lenient=True)
        wanted = Selection(source, settings.server.limit, seed=settings.data_seed, choices=choices)
    else:
        wanted = replace(Selection.of(settings), part="public")
    size = input_spec.image_size if input_spec else wanted.size
    if exclusions and input_spec and not source:
        if not (dataset := TrackedSource(settings, input_spec, exclusions).public()):
            raise BadInput("None of the samples of data.public is left. Give some in server.data.")
    else:
        dataset = load(replace(wanted, size=size, frames=settings.data.frames))
        settle(dataset.account.questions, dataset.choices, wanted.source)
    if input_spec:
        dataset = conform(dataset, input_spec)
    if dataset.domains:
        kept = [code for code, name in enumerate(dataset.domains.names) if name not in without]
        dataset = dataset.take(np.flatnonzero(np.isin(dataset.domains.codes, kept)))
    if not len(dataset):
        raise BadInput(
            "All the server's samples are in the leaver's domain. Give others in server.data."
        )
    return dataset
