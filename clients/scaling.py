"""The coarse scales by which the server standardises the clients' numbers."""

from fu_flower.clients.node import Node
from fu_flower.engine.weights import group
from fu_flower.federation.disclosures import Disclosure
from fu_flower.federation.protocol import Query, QueryReply
from fu_flower.models.scaling import coarse_scales
from fu_flower.tasks import task_of


def scales(node: Node, instruction: Query) -> QueryReply:
    """Return the scales of each client's training data, or nothing if the site keeps them."""
    if Disclosure.SCALES not in node.policy.allowed:
        return QueryReply()
    node.disclose(Disclosure.SCALES)
    task = task_of(instruction.architecture)
    inputs = (task.preprocess(node.samples(client, "train")) for client in instruction.clients)
    by_client = [{"scales": coarse_scales(rows[:, : task.scaled_width])} for rows in inputs]
    return QueryReply(tensors=group(by_client))
