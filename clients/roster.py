"""Telling the server who is here."""

from collections import Counter

from fu_flower.clients.node import Node
from fu_flower.data.holding import ClientDataset
from fu_flower.federation.protocol import Describe, Instruction, Profile, Profiles, Roster
from fu_flower.utils.cluster import workers


def roster(node: Node, instruction: Instruction) -> Roster:
    """Say which clients this node hosts."""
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
    """Say what each client holds."""
    return Profiles(
        profiles={
            c: profile(node.client_data(c), instruction.with_labels) for c in instruction.clients
        }
    )


def profile(client_data: ClientDataset, with_labels: bool) -> Profile:
    """Sum up a client's training split."""
    dataset, codes = client_data.dataset, client_data.labels("train")
    labels, (size, channels) = dataset.labels, dataset.pixels.shape[-2:]
    return Profile(
        examples=len(codes),
        digest=client_data.digest(),
        classes=labels.names,
        channels=channels,
        image_size=size,
        frames=dataset.frames,
        domains=dataset.domains.take(client_data.rows["train"]).present()
        if dataset.domains
        else [],
        labels=Counter(labels.names[code] for code in codes) if with_labels else None,
    )
