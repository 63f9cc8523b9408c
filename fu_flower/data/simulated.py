"""A simulated federation's data, which is one source partitioned among all its clients."""

import hashlib
from collections import Counter
from typing import Any

import numpy as np

from fu_flower.data.client_dataset import ClientDataset
from fu_flower.data.doubts import settle
from fu_flower.data.load import load
from fu_flower.data.partition import partition
from fu_flower.data.reading import list_some
from fu_flower.data.selection import Selection
from fu_flower.data.source import Dataset
from fu_flower.data.splits import PARTS, check_groups, splits_of
from fu_flower.settings import Settings
from fu_flower.utils.errors import BadInput, unknown
from fu_flower.utils.hashing import derive_seed
from fu_flower.utils.names import sort_names
from fu_flower.utils.progress import log


def simulate(settings: Settings) -> dict[str, ClientDataset]:
    """Load and partition `data.source`, and return each client's data by the client's id."""
    dataset = load(Selection.of(settings))
    settle(dataset.account.questions, dataset.choices, settings.data.source)
    return divide(dataset, settings)


def divide(dataset: Dataset, settings: Settings) -> dict[str, ClientDataset]:
    """Draw the partition, the splits and any backdoor, and return each client's data."""
    if len(dataset.labels.names) < 2:
        raise BadInput(
            f"{settings.data.source} has the one class {dataset.labels.names[0]!r}. Point "
            "data.source at the folder that holds a folder for each class, or check data.columns."
        )
    check_groups(dataset, settings)
    assigned, shared = partition(dataset, settings), []
    if groups := dataset.metadata.get("group"):
        units = groups.units()
        holders = np.concatenate([np.unique(units[rows]) for rows in assigned.values()])
        shared = np.flatnonzero(np.bincount(holders) > 1).tolist()
    clients = {
        client: ClientDataset(dataset, splits_of(client, dataset, rows, settings, shared))
        for client, rows in assigned.items()
    }
    able = _able_to_train(clients)
    if settings.audit.backdoor:
        for client in settings.audit.backdoor_clients or able[:1]:
            if client not in clients:
                raise unknown("client", client, clients)
            seed = derive_seed(settings.data_seed, "backdoor", client)
            clients[client] = clients[client].with_backdoor(settings.audit.backdoor_share, seed)
    return clients


def _able_to_train(clients: dict[str, ClientDataset]) -> list[str]:
    """Return the clients that have a training sample, and warn of the others."""
    able = [client for client, held in clients.items() if len(held.rows["train"])]
    if idle := [client for client, held in clients.items() if not len(held.rows["train"])]:
        cause = (
            f"{len(idle):,} of {len(clients):,} clients ({list_some(idle, 5)}) drew no training "
            "sample, as they have too few groups or samples"
        )
        remedy = "Use fewer clients or more data, lower data.test, or change data.seed."
        if len(able) < 2:
            raise BadInput(f"{cause}. {remedy}")
        log.warning("%s, and rest. %s", cause, remedy)
    return able


def overview(settings: Settings) -> dict[str, Any]:
    """Return what `fu data` shows: classes, each client's counts, the account and duplicates."""
    clients = simulate(settings)
    dataset = next(iter(clients.values())).dataset
    shape = dataset.task.shape
    return {
        "source": dataset.location,
        "task": dataset.task.name,
        "samples": len(dataset),
        "images": len(dataset),
        "image_size": shape.image_size,
        "channels": shape.channels,
        "frames": shape.frames,
        "classes": dataset.labels.names,
        "clients": [
            _describe_client(client, client_data) for client, client_data in clients.items()
        ],
        "skipped": dataset.skipped,
        "account": dataset.account.model_dump(mode="json")
        | {"lines": account_lines(clients, settings)},
        "duplicates": _duplicates(clients),
    }


def account_lines(clients: dict[str, ClientDataset], settings: Settings) -> list[str]:
    """Return the account of a simulation's source, with its clients as they are really made."""
    account, partition = next(iter(clients.values())).dataset.account, settings.data.partition
    in_data = account.origins.get("client")
    if partition == "natural":
        origin = in_data or account.origins.get("domain")
    else:
        origin = f"{len(clients):,}, simulated by data.partition={partition}"
        origin += f". data.partition=natural takes them from {in_data}" * bool(in_data)
    origins = account.origins and account.origins | {"client": origin}
    return account.model_copy(update={"origins": origins}).lines()


def _all_rows(client_data: ClientDataset) -> np.typing.NDArray[np.int64]:
    return np.concatenate([client_data.rows[part] for part in PARTS])


def _describe_client(client: str, client_data: ClientDataset) -> dict[str, Any]:
    dataset, rows = client_data.dataset, _all_rows(client_data)
    counts = np.bincount(dataset.labels.codes[rows], minlength=len(dataset.labels.names))
    return {
        "id": client,
        **{part: len(client_data.rows[part]) for part in PARTS},
        "labels": counts.tolist(),
        "domains": dataset.domains.take(rows).present() if dataset.domains else [],
    }


def _duplicates(clients: dict[str, ClientDataset]) -> list[dict[str, Any]]:
    """Count the decoded samples that several clients hold, for each set of such clients."""
    holders: dict[bytes, set[str]] = {}
    for client, client_data in clients.items():
        for row in _all_rows(client_data):
            dataset = client_data.dataset
            key = hashlib.sha256(dataset.task.content(dataset.inputs[row][None]).tobytes()).digest()
            holders.setdefault(key, set()).add(client)
    counts = Counter(tuple(sort_names(ids)) for ids in holders.values() if len(ids) > 1)
    return [{"clients": list(owners), "images": count} for owners, count in counts.most_common()]
