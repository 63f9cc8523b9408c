"""ZeroFU at the clients: their class moments, and the student that the paper distils on each."""

import torch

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
    samples = (node.samples(client, "train") for client in instruction.clients)
    moments = [measure(features, batch["image"], batch["label"])._asdict() for batch in samples]
    return QueryReply(tensors=group(moments))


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
