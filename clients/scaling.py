"""The sums by which the server standardises the clients' numbers."""

from fu_flower.clients.node import Node
from fu_flower.engine.weights import group
from fu_flower.federation.protocol import Query, QueryReply
from fu_flower.models.scaling import column_sums
from fu_flower.tasks import task_of


def sums(node: Node, instruction: Query) -> QueryReply:
    """Return each column's count, sum and sum of squares, over each client's training data."""
    task = task_of(instruction.architecture)
    inputs = (task.preprocess(node.samples(client, "train")) for client in instruction.clients)
    by_client = [{"sums": column_sums(rows[:, : task.scaled_width])} for rows in inputs]
    return QueryReply(tensors=group(by_client))
