"""Blurring a client's label counts once people have left, so that no two versions show a label."""

import hashlib

import numpy as np

from fu_flower.clients.node import Node
from fu_flower.data.client_dataset import ClientDataset
from fu_flower.utils.hashing import derive_seed

_NOISE_PER_SAMPLE = 3
"""At this scale, noisy counts beside the exact earlier ones at most double a label's odds."""
_PEOPLE_COVERED = 0.9


def is_of_people(node: Node, tag: str) -> bool:
    """Return whether the request with this tag takes groups or samples, and not only classes."""
    requests = (request for request in node.holdings.exclusions.requests if request.tag == tag)
    return any(target.scope != "class" for request in requests for target in request.targets)


def has_lost_people(node: Node, client: str) -> bool:
    """Return whether a request, a ticket or the site itself took samples of a client's."""
    parts = (part for request in node.holdings.exclusions.requests for part in request.parts)
    if any(is_of_people(node, part.tag) for part in parts if part.client == client):
        return True
    return bool(node.holdings.paused(client) or node.holdings.missing(node.version(client)))


def secret_seed(data: ClientDataset) -> int:
    """Return a seed that follows from the training samples, and from nothing that is sent."""
    content = hashlib.sha256(b"secret seed")
    for chunk in data.chunks("train"):
        content.update(chunk.task.content(chunk.inputs).tobytes())
    return int.from_bytes(content.digest())


def noisy_counts(data: ClientDataset) -> list[int]:
    """Return the training samples in each class, with Laplace noise. A count within that is 0.

    Rounding would show a label whenever its count crossed a step. The noise grows with the samples
    that a person has, and is the same for the same data, so that asking again averages nothing.
    """
    names, seed = data.dataset.labels.names, secret_seed(data)
    scale = _NOISE_PER_SAMPLE * _samples_per_person(data)
    noise = [np.random.default_rng(derive_seed(seed, name)).laplace(0, scale) for name in names]
    counts = (np.bincount(data.labels("train"), minlength=len(names)) + noise).round()
    return [int(count) if count >= scale else 0 for count in counts]


def noisy_label_counts(node: Node, client: str) -> dict[str, int]:
    """Return `noisy_counts` by name. If all are 0, each class counts once."""
    if not len((data := node.client_data(client)).labels("train")):
        return {}
    named = zip(data.dataset.labels.names, noisy_counts(data), strict=True)
    counts = {name: count for name, count in named if name not in node.erased_classes}
    return {name: count for name, count in counts.items() if count} or dict.fromkeys(counts, 1)


def _samples_per_person(data: ClientDataset) -> int:
    """Return a number of training samples that few of the client's groups exceed."""
    groups = data.dataset.metadata.get("group")
    codes = groups.codes[data.rows["train"]] if groups else np.empty(0)
    _, sizes = np.unique(codes[codes >= 0], return_counts=True)
    return int(np.quantile(sizes, _PEOPLE_COVERED, method="higher")) if len(sizes) else 1
