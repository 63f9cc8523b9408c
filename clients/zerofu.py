"""The student that the ZeroFU paper distils on each client."""

import torch

from fu_flower.clients.node import Node
from fu_flower.engine.weights import group
from fu_flower.federation.protocol import Query, QueryReply
from fu_flower.settings import section_of
from fu_flower.utils.hashing import derive_seed
from fu_flower.zerofu.distillation import distil
from fu_flower.zerofu.options import ZeroFUOptions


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
