"""Partitioning samples among simulated clients. No sample is shared."""

import numpy as np
from numpy.typing import NDArray

from fu_flower.data.lots import draw_lots, lot_names, turns
from fu_flower.data.source import Column, Dataset, Index, Source
from fu_flower.data.splits import is_by_name, stratified_order
from fu_flower.settings import Settings
from fu_flower.settings.schema import DataSettings
from fu_flower.utils.errors import BadInput
from fu_flower.utils.hashing import derive_seed
from fu_flower.utils.names import class_key, sort_names

_WANTED_SIZE = 10
_DRAWS = 100
_EVEN_SHARE = 0.1
"""By name, `dirichlet` deals this share of the groups evenly, so that few clients stay empty."""


def partition(dataset: Dataset, settings: Settings) -> dict[str, Index]:
    """Return the rows of each client, by the client's id.

    A partition that is drawn at random keeps each group whole, under one of its samples' labels.
    Only by name can a client be empty.
    """
    data, groups = settings.data, dataset.metadata.get("group")
    is_named = is_by_name(settings, groups is not None)
    if data.partition == "natural":
        return _natural(dataset.metadata.get("client") or dataset.domains, data, is_named)
    if data.partition == "domain":
        return _by_domain(dataset.domains, data, is_named)
    if is_named:
        return _rows_by_name(dealt_by_name(dataset, np.arange(len(dataset)), settings))
    rng = np.random.default_rng(derive_seed(settings.data_seed, "partition"))
    if groups is None or data.partition == "domain-shards":
        return _partition_rows(dataset.labels, dataset.domains, data, rng)
    units, first = np.unique(codes := groups.units(), return_index=True)
    if len(units) < data.clients:
        raise BadInput(f"{len(units)} groups are too few for the clients. Lower data.clients.")
    assigned = _partition_rows(dataset.labels.take(first), None, data, rng)
    return {c: np.flatnonzero(np.isin(codes, units[held])) for c, held in assigned.items()}


def dealt_by_name(data: Source | Dataset, rows: Index, settings: Settings) -> Column:
    """Return each row's client, which depends on its own group's name and labels alone.

    Raises:
        BadInput: The partition cannot be drawn in that way.
    """
    kind, count, seed = settings.data.partition, settings.data.clients, settings.data_seed
    if kind in ("pathological", "domain-shards"):
        raise BadInput(
            f"data.partition={kind} deals by all the classes and domains there are, so one "
            "person's data can move another's. Use iid, dirichlet or disjoint. For a study, set "
            "data.split=stratified."
        )
    names = lot_names(data, rows)
    holders = draw_lots(names, seed, "client") % count
    if kind != "iid":
        labels, lots = _labels_of_groups(data, rows, seed), draw_lots(names, seed, "share") / 2**63
        for label in np.unique(labels):
            key, its = class_key(data.labels.names[label]), labels == label
            rng = np.random.default_rng(derive_seed(seed, "partition", key))
            if kind == "disjoint":
                holders[its] = rng.integers(count)
                continue
            logs = _log_weights(count, settings.data.concentration, rng)
            weights = np.exp(logs - logs.max())
            shares = (1 - _EVEN_SHARE) * weights / weights.sum() + _EVEN_SHARE / count
            holders[its] = shares.cumsum()[:-1].searchsorted(lots[its])
    return Column(holders, [str(client) for client in range(count)])


def _labels_of_groups(data: Source | Dataset, rows: Index, seed: int) -> Index:
    """Return for each row the label of the sample that has the first turn in its group."""
    order, units = turns(data, rows, seed)
    labels = data.labels.codes.copy()
    labels[order] = labels[order[units.searchsorted(units)]]
    return labels[rows]


def _rows_by_name(owners: Column, keeps_empty: bool = True) -> dict[str, Index]:
    order = np.argsort(owners.codes, kind="stable")
    starts = owners.codes[order].searchsorted(np.arange(1, len(owners.names)))
    rows = dict(zip(owners.names, np.split(order, starts), strict=True))
    return {client: rows[client] for client in sort_names(rows) if keeps_empty or len(rows[client])}


def _natural(owners: Column | None, data: DataSettings, keeps_empty: bool) -> dict[str, Index]:
    if owners is None or len(owners.present()) < 2:
        raise BadInput(
            f"data.partition=natural needs two clients or more in {data.source}. Lay the images "
            "out as <client>/<class>/, or name a column with data.columns=client:NAME."
        )
    if listed := [name for name in owners.present() if "," in name]:
        raise BadInput(f"A comma parts clients' ids, so {listed[0]!r} cannot be one. Rename it.")
    return _rows_by_name(owners, keeps_empty)


def _partition_rows(
    labels: Column, domains: Column | None, data: DataSettings, rng: np.random.Generator
) -> dict[str, Index]:
    """Return the rows of each client under `data.partition`, without regard to groups."""
    if data.partition == "domain-shards":
        by_domain = _by_domain(domains, data, keeps_empty=False)
        return _numbered(domain_shards(labels.codes, list(by_domain.values()), rng))
    if len(labels.codes) < data.clients:
        raise BadInput(
            f"{len(labels.codes)} samples are too few for {data.clients} clients. "
            "Lower data.clients, or raise data.limit."
        )
    if data.partition == "iid":
        parts = np.array_split(stratified_order(labels.codes, rng), data.clients)
    elif data.partition == "dirichlet":
        parts = dirichlet(labels.codes, data.clients, data.concentration, rng)
    elif data.partition == "disjoint":
        parts = disjoint(labels.codes, data.clients, rng)
    else:
        parts = pathological(labels.codes, data.clients, data.classes_per_client, rng)
    return _numbered(parts)


def _numbered(parts: list[Index]) -> dict[str, Index]:
    return {str(client): np.sort(rows) for client, rows in enumerate(parts)}


def _by_domain(domains: Column | None, data: DataSettings, keeps_empty: bool) -> dict[str, Index]:
    if domains is None or len(domains.present()) < 2:
        raise BadInput(
            f"data.partition={data.partition} needs two domains or more, and {data.source} does "
            "not have them. Lay the images out as <domain>/<class>/, or choose another partition."
        )
    return _rows_by_name(domains, keeps_empty)


def domain_shards(labels: Index, domains: list[Index], rng: np.random.Generator) -> list[Index]:
    """Cut each domain in two, and give each client halves of two domains (FedSycle's Par-2)."""
    shuffled = (domains[position] for position in rng.permutation(len(domains)))
    halves = [np.array_split(rows[stratified_order(labels[rows], rng)], 2) for rows in shuffled]
    return [np.concatenate([pair[0], halves[n - 1][1]]) for n, pair in enumerate(halves)]


def dirichlet(labels: Index, clients: int, alpha: float, rng: np.random.Generator) -> list[Index]:
    """Divide each class by a Dirichlet draw among the clients that are below the mean size.

    If no draw gives every client ten samples, the smallest take the rest from the largest.
    """
    least = max(1, min(_WANTED_SIZE, len(labels) // (2 * clients)))
    classes = _shuffle_classes(labels, rng)
    for _ in range(_DRAWS):
        counts = _draw_counts([len(rows) for rows in classes], clients, alpha, rng)
        if counts.sum(axis=0).min() >= least:
            break
    sizes = counts.sum(axis=0)
    while sizes.min() < least:
        poor, rich = sizes.argmin(), sizes.argmax()
        label = counts[:, rich].argmax()
        moved = min(least - sizes[poor], sizes[rich] - least, counts[label, rich])
        counts[label, [poor, rich]] += moved, -moved
        sizes[[poor, rich]] += moved, -moved
    return _assign(classes, counts)


def _draw_counts(totals: list[int], clients: int, alpha: float, rng: np.random.Generator) -> Index:
    counts = np.zeros((len(totals), clients), dtype=np.int64)
    for label, total in enumerate(totals):
        logs = _log_weights(clients, alpha, rng)
        logs[counts.sum(axis=0) >= sum(totals) / clients] = -np.inf
        counts[label] = _apportion(total, np.exp(logs - logs.max()))
    return counts


def _log_weights(clients: int, alpha: float, rng: np.random.Generator) -> NDArray[np.float64]:
    """Return the logarithms of a Dirichlet draw, up to a constant."""
    # Gamma(a) is Gamma(a + 1) * U ** (1 / a). In logarithms a small `a` does not underflow.
    return np.log(rng.gamma(alpha + 1, size=clients)) + np.log1p(-rng.random(clients)) / alpha


def pathological(
    labels: Index, clients: int, per_client: int, rng: np.random.Generator
) -> list[Index]:
    """Give every client exactly `per_client` classes, in unequal amounts."""
    classes = _shuffle_classes(labels, rng)
    if not per_client <= len(classes) <= per_client * clients:
        raise BadInput(
            f"{clients} clients with {per_client} classes each cannot hold exactly the "
            f"{len(classes)} classes. Change data.classes-per-client or data.clients."
        )
    slots = np.arange(clients * per_client)
    counts = np.zeros((len(classes), clients), dtype=np.int64)
    for label, rows in enumerate(classes):
        holders = slots[slots % len(classes) == label] // per_client
        if len(rows) < len(holders):
            raise BadInput(
                f"A class of {len(rows)} samples cannot be shared by {len(holders)} clients. "
                "Lower data.clients or data.classes-per-client, or raise data.limit."
            )
        weights = rng.uniform(0.5, 1.5, len(holders))
        counts[label, holders] = 1 + _apportion(len(rows) - len(holders), weights)
    return _assign(classes, counts)


def disjoint(labels: Index, clients: int, rng: np.random.Generator) -> list[Index]:
    """Give each client whole classes, so that no two clients share one."""
    if len(classes := np.unique(labels)) < clients:
        raise BadInput(
            f"{len(classes)} classes are too few for {clients} clients. Lower data.clients."
        )
    assigned = np.array_split(rng.permutation(classes), clients)
    return [np.flatnonzero(np.isin(labels, held)) for held in assigned]


def _shuffle_classes(labels: Index, rng: np.random.Generator) -> list[Index]:
    classes = rng.permutation(np.unique(labels))
    return [rng.permutation(np.flatnonzero(labels == label)) for label in classes]


def _apportion(total: int, weights: NDArray[np.float64]) -> Index:
    edges = (np.cumsum(weights) / weights.sum() * total).round().astype(np.int64)
    return np.diff(edges, prepend=0)


def _assign(classes: list[Index], counts: Index) -> list[Index]:
    """Give each client `counts[class, client]` rows of each class."""
    pieces = [np.split(rows, np.cumsum(n)[:-1]) for rows, n in zip(classes, counts, strict=True)]
    return [np.concatenate(parts) for parts in zip(*pieces, strict=True)]
