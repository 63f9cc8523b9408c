"""Loading a real site's own data."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from fu_flower.data.client_dataset import ClientDataset
from fu_flower.data.load import conform, load
from fu_flower.data.selection import Selection
from fu_flower.data.source import Column
from fu_flower.data.splits import check_groups, splits_of
from fu_flower.models.architecture import InputSpec
from fu_flower.settings import Settings
from fu_flower.utils.errors import BadInput


def open_site(
    client: str, source: str, state: Path, settings: Settings, input_spec: InputSpec | None
) -> ClientDataset:
    """Return the data in a site's `source`, which is cached in its `state` folder.

    The source comes from the site's node config. No path in the server's settings is opened.
    """
    size = input_spec.image_size if input_spec else settings.data.image_size
    wanted = replace(Selection.of(settings), source=source, size=size, classes=None, public=0)
    try:
        dataset = load(wanted, cache=state)
    except BadInput as error:
        raise BadInput(str(error).replace("data.source", "`data` in the node config")) from error
    if input_spec:
        dataset = conform(dataset, input_spec)
    if not len(dataset):
        raise BadInput(f"{source} holds no image of the federation's classes.")
    if dataset.domains is None:
        dataset = replace(dataset, domains=Column.of(np.zeros(len(dataset)), [client]))
    check_groups(dataset, settings)
    return ClientDataset(dataset, splits_of(client, dataset, np.arange(len(dataset)), settings))
