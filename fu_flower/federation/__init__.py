"""The messages between server and nodes, and the two operations on clients: `map` and `sum`."""

from fu_flower.federation.dispatch import Dispatch, Outcome
from fu_flower.federation.federation import Federation
from fu_flower.federation.router import ClientRouter
from fu_flower.federation.workers import Workers

__all__ = ["ClientRouter", "Dispatch", "Federation", "Outcome", "Workers"]
