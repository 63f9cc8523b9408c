"""MoDe: the leaver's part in memory guidance."""

from fu_flower.clients.node import Node
from fu_flower.clients.score import client_logits, scored_network
from fu_flower.clients.training import train_locally
from fu_flower.engine import Batch
from fu_flower.federation.protocol import Train, Update
from fu_flower.models import cross_entropy


def train(node: Node, instruction: Train) -> Update:
    """Train on the leaver's samples, with the second model's predictions for labels."""
    second = scored_network(node, instruction.architecture)
    second.load_state_dict(instruction.extras)

    def relabel(client: str, samples: Batch) -> Batch:
        return {"label": client_logits(node, second, client, samples).argmax(dim=1)}

    return train_locally(node, instruction, cross_entropy, columns=relabel)
