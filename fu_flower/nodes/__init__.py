"""The server's view of the nodes: who hosts which client, and how to put a question to them."""

from fu_flower.nodes.errands import Workers
from fu_flower.nodes.routing import Nodes, Outcome
from fu_flower.nodes.transport import arrivals, exchange

__all__ = ["Nodes", "Outcome", "Workers", "arrivals", "exchange"]
