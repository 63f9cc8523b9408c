"""Telling the server which clients a node hosts, and what data they hold."""

from collections import Counter

from fu_flower.clients.node import Node
from fu_flower.data.client_dataset import ClientDataset
from fu_flower.federation.protocol import Describe, Instruction, Profile, Profiles, Roster
from fu_flower.tasks.shape import shape_fields
from fu_flower.utils.cluster import workers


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
    """Return the profile of each client's data."""
    return Profiles(
        profiles={
            c: profile(node.client_data(c), instruction.with_labels) for c in instruction.clients
        }
    )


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
        labels=Counter(labels.names[code] for code in codes) if with_labels else None,
    )
