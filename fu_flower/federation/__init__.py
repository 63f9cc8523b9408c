"""The server's view of the nodes: who hosts which client, and how to put a question to them."""

from fu_flower.federation.router import ClientRouter, Outcome
from fu_flower.federation.transport import exchange, stream_replies
from fu_flower.federation.workers import Workers

__all__ = ["ClientRouter", "Outcome", "Workers", "exchange", "stream_replies"]
