"""The client's side of a method from another package."""

from fu_flower.clients.node import Node
from fu_flower.federation.protocol import Train, Update
from fu_flower.utils import importing


def train(node: Node, instruction: Train) -> Update:
    """Hand the question to the function that it names, which this site must have installed."""
    update: Update = importing.load(str(instruction.handler))(node, instruction)
    return update
