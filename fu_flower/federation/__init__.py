"""The messages between server and nodes, and which node hosts which client."""

from fu_flower.federation.router import ClientRouter, Dispatch, Outcome
from fu_flower.federation.transport import stream_replies
from fu_flower.federation.workers import Workers

__all__ = ["ClientRouter", "Dispatch", "Outcome", "Workers", "stream_replies"]
