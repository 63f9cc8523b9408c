"""The summary of a source and its partition that `fu data` shows before any training."""

import hashlib
from collections import Counter
from typing import Any

import numpy as np

from fu_flower.data.client_dataset import ClientDataset
from fu_flower.data.simulated import simulate
from fu_flower.data.splits import PARTS
from fu_flower.settings import Settings
from fu_flower.utils.names import sort_names


def overview(settings: Settings) -> dict[str, Any]:
    """Return the classes, each client's counts, the account and the duplicates."""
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
        "clients": [_client(client, client_data) for client, client_data in clients.items()],
        "skipped": dataset.skipped,
        "account": dataset.account.model_dump(mode="json")
        | {"lines": account_lines(clients, settings)},
        "duplicates": _duplicates(clients),
    }


def account_lines(clients: dict[str, ClientDataset], settings: Settings) -> list[str]:
    """Return the account of a simulation's source, with its clients as they are really made."""
    account, partition = next(iter(clients.values())).dataset.account, settings.data.partition
    own, drawn = (
        account.origins.get("client"),
        f"{len(clients):,}, simulated by data.partition={partition}",
    )
    if own and partition != "natural":
        drawn += f". data.partition=natural takes them from {own}"
    told = own or account.origins.get("domain") if partition == "natural" else drawn
    origins = account.origins and account.origins | {"client": told}
    return account.model_copy(update={"origins": origins}).lines()


def _rows(client_data: ClientDataset) -> np.typing.NDArray[np.int64]:
    return np.concatenate([client_data.rows[part] for part in PARTS])


def _client(client: str, client_data: ClientDataset) -> dict[str, Any]:
    dataset, rows = client_data.dataset, _rows(client_data)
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
        for row in _rows(client_data):
            dataset = client_data.dataset
            key = hashlib.sha256(dataset.task.content(dataset.inputs[row][None]).tobytes()).digest()
            holders.setdefault(key, set()).add(client)
    counts = Counter(tuple(sort_names(own)) for own in holders.values() if len(own) > 1)
    return [{"clients": list(owners), "images": count} for owners, count in counts.most_common()]
