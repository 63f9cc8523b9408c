"""The data of a simulated federation, which is one source partitioned among all its clients."""

import numpy as np

from fu_flower.data.client_dataset import ClientDataset
from fu_flower.data.load import load
from fu_flower.data.partition import partition
from fu_flower.data.selection import Selection
from fu_flower.data.source import Dataset
from fu_flower.data.splits import check_groups, splits_of
from fu_flower.settings import Settings
from fu_flower.utils.errors import BadInput, unknown
from fu_flower.utils.hashing import derive_seed


def simulate(settings: Settings) -> dict[str, ClientDataset]:
    """Load and partition `data.source`, and return each client's data by the client's id."""
    return divide(load(Selection.of(settings)), settings)


def divide(dataset: Dataset, settings: Settings) -> dict[str, ClientDataset]:
    """Draw the partition, the splits and any backdoor, and return each client's data."""
    if len(dataset.labels.names) < 2:
        raise BadInput(
            f"{settings.data.source} has the one class {dataset.labels.names[0]!r}. Point "
            "data.source at the folder that holds a folder for each class, or check data.columns."
        )
    rng = np.random.default_rng(derive_seed(settings.data_seed, "partition"))
    check_groups(dataset, settings)
    assigned, shared = partition(dataset, settings.data, rng), []
    if groups := dataset.metadata.get("group"):
        holders = np.concatenate([np.unique(groups.codes[rows]) for rows in assigned.values()])
        shared = np.flatnonzero(np.bincount(holders) > 1).tolist()
    clients = {
        client: ClientDataset(dataset, splits_of(client, dataset, rows, settings, shared))
        for client, rows in assigned.items()
    }
    if settings.audit.backdoor:
        for client in settings.audit.backdoor_clients or list(clients)[:1]:
            if client not in clients:
                raise unknown("client", client, clients)
            seed = derive_seed(settings.data_seed, "backdoor", client)
            clients[client] = clients[client].with_backdoor(settings.audit.backdoor_share, seed)
    return clients
