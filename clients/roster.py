"""Telling the server who is here."""

from collections import Counter

from fu_flower.clients.node import Node
from fu_flower.data.holding import Holding
from fu_flower.federation.protocol import Describe, Profile, Profiles, Question, Roster
from fu_flower.utils.cluster import workers


def roster(node: Node, question: Question) -> Roster:
    """Say which clients this node hosts."""
    has_gpu = node.hardware.device.type == "cuda"
    if (site := node.site) is not None:
        return Roster(clients=[site], has_gpu=has_gpu)
    return Roster(
        clients=question.clients or list(node.holdings),
        simulated_nodes=node.config["num-partitions"],
        has_gpu=has_gpu,
        workers=workers(),
    )


def describe(node: Node, question: Describe) -> Profiles:
    """Say what each client holds."""
    return Profiles(
        profiles={c: profile(node.holding(c), question.with_labels) for c in question.clients}
    )


def profile(holding: Holding, with_labels: bool) -> Profile:
    """Sum up a client's training split."""
    dataset, codes = holding.dataset, holding.labels("train")
    labels, (size, channels) = dataset.labels, dataset.pixels.shape[-2:]
    return Profile(
        examples=len(codes),
        digest=holding.digest(),
        classes=labels.names,
        channels=channels,
        image_size=size,
        frames=dataset.frames,
        domains=dataset.domains.take(holding.rows["train"]).present() if dataset.domains else [],
        labels=Counter(labels.names[code] for code in codes) if with_labels else None,
    )
