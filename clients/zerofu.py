"""ZeroFU at the clients: their class moments, and the student that the paper distils on each."""

import torch

from fu_flower.clients.coarse_counts import coarse_count, has_lost_people
from fu_flower.clients.node import Node
from fu_flower.engine.weights import group
from fu_flower.federation.disclosures import Disclosure
from fu_flower.federation.protocol import Query, QueryReply
from fu_flower.settings import section_of
from fu_flower.utils.hashing import derive_seed
from fu_flower.zerofu.distillation import distil
from fu_flower.zerofu.moments import FixedFeatures, measure
from fu_flower.zerofu.options import ZeroFUOptions


def class_moments(node: Node, instruction: Query) -> QueryReply:
    """Return the moments of each client's training images, or nothing if the site keeps them."""
    if not node.shares_moments:
        return QueryReply()
    node.disclose(Disclosure.MOMENTS)
    features = FixedFeatures(instruction.architecture)
    moments = []
    for client in instruction.clients:
        samples = node.samples(client, "train")
        is_repeat = client in instruction.config["repeats"] or has_lost_people(node, client)
        rows = _drawn(samples["label"], node.client_data(client).digest()) if is_repeat else ...
        moments.append(measure(features, samples["image"][rows], samples["label"][rows])._asdict())
    return QueryReply(tensors=group(moments))


def _drawn(labels: torch.Tensor, digest: str) -> torch.Tensor:
    """Return about half the rows of each class, drawn anew for each version of the data.

    The moments of two versions then differ by many images, and not by the erased ones alone.
    """
    random = torch.Generator().manual_seed(derive_seed(0, "moments", digest))
    order = torch.randperm(len(labels), generator=random)
    by_class = (order[labels[order] == label] for label in labels.unique())
    return torch.cat([order[:0], *(rows[: coarse_count(len(rows)) // 2] for rows in by_class)])


def own_student(node: Node, instruction: Query) -> QueryReply:
    """Run Algorithm 2 for each client alone. No data is opened."""
    students = [
        distil(
            instruction.architecture,
            instruction.tensors,
            torch.tensor([instruction.config["labels"][client]]),
            torch.tensor(instruction.config["leaver_labels"]),
            section_of(instruction.settings, "zerofu", ZeroFUOptions),
            node.hardware,
            derive_seed(instruction.seed, client),
        )
        for client in instruction.clients
    ]
    return QueryReply(tensors=group(students))
