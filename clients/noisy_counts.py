"""Rounding a client's counts once people have left its data, so that no two versions show them."""

from collections.abc import Mapping

from fu_flower.clients.node import Node

_LEAST_COUNT = 3


def is_of_people(node: Node, tag: str) -> bool:
    """Return whether the request with this tag takes groups or samples, and not only classes."""
    requests = (request for request in node.holdings.exclusions.requests if request.tag == tag)
    return any(target.scope != "class" for request in requests for target in request.targets)


def has_lost_people(node: Node, client: str) -> bool:
    """Return whether a request took groups or samples of a client's, or the site deleted some."""
    parts = (part for request in node.holdings.exclusions.requests for part in request.parts)
    if any(is_of_people(node, part.tag) for part in parts if part.client == client):
        return True
    return not all(is_there for _, is_there in node.holdings.listed(node.version(client)))


def coarse_count(count: int) -> int:
    """Return the nearest power of two, by ratio. One or two samples count as none."""
    return 1 << (count * count).bit_length() // 2 if count >= _LEAST_COUNT else 0


def coarse_label_counts(
    node: Node, counts: Mapping[str, int], classes: list[str]
) -> dict[str, int]:
    """Return each count rounded. If none is then left, each of `classes` counts once."""
    rounded = {name: coarse_count(count) for name, count in sorted(counts.items())}
    kept = {name: count for name, count in rounded.items() if count}
    if kept or not counts:
        return kept
    return {name: 1 for name in classes if name not in node.erased_classes}
