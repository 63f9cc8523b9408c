"""Loading a real site's own data."""

from dataclasses import replace

import numpy as np

from fu_flower.data.client_dataset import ClientDataset
from fu_flower.data.load import conform
from fu_flower.data.selection import Selection
from fu_flower.data.source import Column, Dataset
from fu_flower.data.splits import check_groups, splits_of
from fu_flower.models.architecture import InputSpec
from fu_flower.settings import Settings
from fu_flower.utils.errors import BadInput


def site_selection(source: str, settings: Settings, input_spec: InputSpec | None) -> Selection:
    """Return what is wanted of a site's `source`.

    The source comes from the site's node config. No path in the server's settings is opened.
    """
    size = input_spec.image_size if input_spec else settings.data.image_size
    return replace(Selection.of(settings), source=source, size=size, classes=None, public=0)


def as_site_data(client: str, dataset: Dataset, input_spec: InputSpec | None) -> Dataset:
    """Return a site's samples in the federation's form. Without domains, the site is one."""
    fitted = conform(dataset, input_spec) if input_spec else dataset
    if not len(fitted):
        raise BadInput(f"{dataset.location} holds no sample of the federation's classes.")
    return replace(fitted, domains=fitted.domains or Column.of(np.zeros(len(fitted)), [client]))


def divide_site(client: str, dataset: Dataset, settings: Settings) -> ClientDataset:
    """Draw the splits of a site's samples."""
    check_groups(dataset, settings)
    return ClientDataset(dataset, splits_of(client, dataset, np.arange(len(dataset)), settings))
