"""A simulated federation: one source, dealt to all its clients."""

import numpy as np

from fu_flower.data.holding import ClientDataset
from fu_flower.data.load import load
from fu_flower.data.partition import deal
from fu_flower.data.selection import Selection
from fu_flower.data.splits import check_groups, splits_of
from fu_flower.settings import Settings
from fu_flower.utils.errors import BadInput, unknown
from fu_flower.utils.hashing import derive_seed


def simulate(settings: Settings) -> dict[str, ClientDataset]:
    """Load `data.source` and deal it to the clients, by their ids."""
    dataset = load(Selection.of(settings))
    if len(dataset.labels.names) < 2:
        raise BadInput(
            f"{settings.data.source} has the one class {dataset.labels.names[0]!r}. Point "
            "data.source at the folder that holds a folder for each class."
        )
    rng = np.random.default_rng(derive_seed(settings.data_seed, "partition"))
    check_groups(dataset, settings)
    dealt, shared = deal(dataset, settings.data, rng), []
    if groups := dataset.marks.get("group"):
        holders = np.concatenate([np.unique(groups.codes[rows]) for rows in dealt.values()])
        shared = np.flatnonzero(np.bincount(holders) > 1).tolist()
    held = {
        client: ClientDataset(dataset, splits_of(client, dataset, rows, settings, shared))
        for client, rows in dealt.items()
    }
    if settings.audit.backdoor:
        for client in settings.audit.backdoor_clients or list(held)[:1]:
            if client not in held:
                raise unknown("client", client, held)
            seed = derive_seed(settings.data_seed, "backdoor", client)
            held[client] = held[client].marked(settings.audit.backdoor_share, seed)
    return held
