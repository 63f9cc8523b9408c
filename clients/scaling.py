"""The coarse scales by which the server standardises the clients' numbers."""

from torch import Tensor

from fu_flower.clients.node import Node
from fu_flower.engine.weights import group
from fu_flower.federation.disclosures import Disclosure
from fu_flower.federation.protocol import Query, QueryReply
from fu_flower.models.scaling import coarse_scales, scale_terms
from fu_flower.tasks import task_of


def scales(node: Node, instruction: Query) -> QueryReply:
    """Return the scales of each client's training data, or nothing if the site keeps them."""
    if not node.discloses_if_allowed(Disclosure.SCALES):
        return QueryReply()
    return QueryReply(tensors=group([{"scales": own} for own in _scales(node, instruction)]))


def summed_scales(node: Node, instruction: Query) -> QueryReply:
    """Return the terms of the clients' scales, which are zeros if the site keeps even those."""
    width = task_of(instruction.architecture).scaled_width
    if not node.may_sum(Disclosure.SCALES):
        node.summed.add(Disclosure.SCALES)
        return QueryReply(sums={"scales": scale_terms([], width)})
    node.disclose_in_sums(Disclosure.SCALES)
    return QueryReply(sums={"scales": scale_terms(_scales(node, instruction), width)})


def _scales(node: Node, instruction: Query) -> list[Tensor]:
    task = task_of(instruction.architecture)
    inputs = (task.preprocess(node.samples(client, "train")) for client in instruction.clients)
    return [coarse_scales(rows[:, : task.scaled_width]) for rows in inputs]
