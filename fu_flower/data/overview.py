"""What was understood of a source and its partition, before any training."""

import hashlib
from collections import Counter
from typing import Any

import numpy as np

from fu_flower.data.holding import ClientDataset
from fu_flower.data.simulated import simulate
from fu_flower.data.splits import PARTS
from fu_flower.settings import Settings
from fu_flower.utils.names import sort_names


def overview(settings: Settings) -> dict[str, Any]:
    """Return the classes, each client's counts, the skipped files and the duplicates."""
    held = simulate(settings)
    dataset = next(iter(held.values())).dataset
    size, channels = dataset.pixels.shape[-2:]
    return {
        "source": dataset.location,
        "images": len(dataset),
        "image_size": size,
        "channels": channels,
        "frames": dataset.frames,
        "classes": dataset.labels.names,
        "clients": [_client(client, client_data) for client, client_data in held.items()],
        "skipped": dataset.skipped,
        "duplicates": _duplicates(held),
    }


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


def _duplicates(held: dict[str, ClientDataset]) -> list[dict[str, Any]]:
    """Count the images whose decoded pixels several clients hold, for each set of holders."""
    holders: dict[bytes, set[str]] = {}
    for client, client_data in held.items():
        for row in _rows(client_data):
            key = hashlib.sha256(client_data.dataset.pixels[row].tobytes()).digest()
            holders.setdefault(key, set()).add(client)
    counts = Counter(tuple(sort_names(own)) for own in holders.values() if len(own) > 1)
    return [{"clients": list(clients), "images": count} for clients, count in counts.most_common()]
