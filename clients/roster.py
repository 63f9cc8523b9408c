"""Telling the server which clients a node hosts, and what data they hold."""

from collections import Counter

import numpy as np

from fu_flower.clients.node import Node
from fu_flower.clients.noisy_counts import has_lost_people, is_of_people, noisy_label_counts
from fu_flower.data.client_dataset import ClientDataset
from fu_flower.data.ledger import PUBLIC
from fu_flower.data.source import Column
from fu_flower.federation.disclosures import Disclosure
from fu_flower.federation.protocol import (
    Describe,
    Instruction,
    LedgerCounts,
    Profile,
    Profiles,
    Resolve,
    Roster,
)
from fu_flower.tasks.base import shape_fields
from fu_flower.utils.cluster import workers
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import write_json
from fu_flower.utils.progress import log


def roster(node: Node, instruction: Instruction) -> Roster:
    """Return the clients that this node hosts."""
    has_gpu = node.hardware.device.type == "cuda"
    if (site := node.site) is not None:
        return Roster(clients=[site], has_gpu=has_gpu)
    return Roster(
        clients=instruction.clients or list(node.client_datasets),
        simulated_nodes=node.config["num-partitions"],
        has_gpu=has_gpu,
        workers=workers(),
    )


def describe(node: Node, instruction: Describe) -> Profiles:
    """Return the profile of each client's data. A part's labels include its deleted samples'.

    The label counts of erased people stay here, and those of the data that they left get noise.
    """
    if instruction.afresh:
        return _describe_afresh(node, instruction)
    if instruction.classes_only:
        return Profiles(profiles={c: _classes_of(node.client_data(c)) for c in instruction.clients})
    with_labels = instruction.with_labels and node.discloses_if_allowed(Disclosure.LABEL_COUNTS)
    if instruction.with_labels and not (with_labels or instruction.wished_for):
        raise BadInput(
            "its policy withholds label counts, which ZeroFU's conditioned model needs. Train "
            f"with forget.method=retrain, or ask it to set `{Disclosure.LABEL_COUNTS} = true`"
        )
    reply, has_ledger = Profiles(), ensure_ledger(node, instruction)
    if has_ledger and node.site is None:
        reply.hosted = list(node.client_datasets)
    for client in instruction.clients:
        described = profile(node.client_data(client), with_labels)
        if has_ledger:
            listed = node.holdings.listed(version := node.version(client))
            places = node.holdings.standing.places.take(listed)
            trained = listed[places.isin(["train"])]
            counts = LedgerCounts(
                samples=len(listed),
                trained=len(trained) + int(places.isin([PUBLIC]).sum()) * version.is_part,
                tested=int(places.isin(["test"]).sum()) * version.is_part,
                missing=len(node.holdings.missing(version)),
                held_out=0 if version.is_part else _list_held_out(node, client),
                paused=0 if version.is_part else node.holdings.paused(client),
            )
            labels = described.labels
            if labels is not None and version.is_part:
                names = node.holdings.ledger.columns.labels.take(trained).values()
                labels = None if is_of_people(node, version.tag) else Counter(names)
            elif labels is not None and has_lost_people(node, client):
                labels = noisy_label_counts(node, client)
            described = described.model_copy(update={"ledger": counts, "labels": labels})
        reply.profiles[client] = described
    return reply


def _describe_afresh(node: Node, instruction: Describe) -> Profiles:
    if (left := node.source.remaining(node.holdings)) is None:
        return Profiles()
    described = Profile(examples=0, digest="", classes=left.classes, **shape_fields(left.shape))
    profiles = dict.fromkeys(instruction.clients, described)
    return Profiles(profiles=profiles, has_moved=left.has_moved, is_read_alike=left.is_read_alike)


def _classes_of(data: ClientDataset) -> Profile:
    classes = data.dataset.labels.take(np.concatenate(list(data.rows.values()))).present()
    return Profile(examples=0, digest="", classes=classes, **shape_fields(data.dataset.task.shape))


def _list_held_out(node: Node, client: str) -> int:
    """Write the ids of a client's held-out samples to a file of its own, and return their count."""
    rows = sorted(entry.row for entry in node.holdings.held_out(client) if entry.row >= 0)
    path = node.state(client) / "decoded" / "held-out.json"
    if not rows:
        path.unlink(missing_ok=True)
        return 0
    source, node_cache = node.source.source, node.cache(client, "decoded")
    groups = source.metadata.get("group")
    names = groups.take(np.array(rows)).values() if groups else [""] * len(rows)
    listed = [{"sample": source.ids[r], "group": name} for r, name in zip(rows, names, strict=True)]
    write_json(node_cache / path.name, listed)
    log.warning(
        "Client %s holds out %d sample%s that look%s like erased data. %s lists the ids. If that "
        "is someone else's, `fu readmit RUN --client ID` with --group or --sample lets it train.",
        *(client, len(rows), *(("s", "") if len(rows) > 1 else ("", "s")), path),
    )
    return len(rows)


def ensure_ledger(node: Node, instruction: Describe | Resolve) -> bool:
    """Save the ledger that the node has just drawn, and return whether it has one that holds."""
    if instruction.exclusions is None or instruction.input_spec is None:
        return False
    for client in instruction.clients:
        node.client_data(client)
    if node.holdings.is_recorded:
        return True
    recorded = {c: d for c, d in instruction.digests.items() if node.site in (None, c)}
    is_changed = not all(node.holdings.has_digest(*pair) for pair in recorded.items())
    if is_changed and node.site is None:
        return False
    if is_changed:
        log.warning(
            "The data of %s has changed, and the site has no ledger for this run. Its splits are "
            "drawn anew, so its test data may include samples that were trained on.",
            node.site,
        )
    node.cached("ledger is saved", lambda: node.source.save(node.holdings.ledger))
    return True


def profile(client_data: ClientDataset, with_labels: bool) -> Profile:
    """Return what the server may learn of a client's training split."""
    dataset, codes = client_data.dataset, client_data.labels("train")
    labels = dataset.labels
    return Profile(
        examples=len(codes),
        digest=client_data.digest(),
        classes=labels.names,
        **shape_fields(dataset.task.shape),
        domains=dataset.domains.take(client_data.rows["train"]).present()
        if dataset.domains
        else [],
        labels=Counter(Column(codes, labels.names).values()) if with_labels else None,
        account=dataset.account.lines(is_named=False),
        kinds=dict(dataset.account.kinds),
        normalisation=dataset.account.normalisation,
    )
