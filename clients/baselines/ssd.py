"""SSD: how much each weight matters to a client's samples."""

from fu_flower.clients.baselines.statistics import gradient, mean_reply
from fu_flower.clients.node import Node
from fu_flower.federation.protocol import Query, QueryReply

_SCALE = 100.0
"""This keeps small squares above the step of a fixed-point sum. Only their ratios are used."""


def importance(node: Node, instruction: Query) -> QueryReply:
    """Return the mean of the squared gradients of the clients' batches."""
    size = instruction.config["batch_size"]
    return mean_reply(node, instruction, lambda *given: (_SCALE * gradient(*given)).square(), size)
