"""The server's view of the nodes: who hosts which client, and how to put a question to them."""

from fu_flower.federation.router import Nodes, Outcome
from fu_flower.federation.transport import arrivals, exchange
from fu_flower.federation.workers import Workers

__all__ = ["Nodes", "Outcome", "Workers", "arrivals", "exchange"]
