"""The inline runtime: a grid that calls the ClientApp in this process, for debugging and tests."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from fu_flower.runtime.flower_private import SERVER_NODE, set_message_id, set_server_identity

_run_ids = itertools.count(1)


class InlineGrid(Grid):
    """A grid with a node for each of `node_configs`, which handles a message when it is pushed."""

    def __init__(self, app: ClientApp, node_configs: Sequence[Mapping[str, Any]]) -> None:
        self._app = app
        self._run_id = next(_run_ids)
        self._message_ids = map(str, itertools.count(1))
        self._replies: dict[str, Message] = {}
        self._contexts = {
            node: Context(self._run_id, node, dict(config), RecordDict(), {})
            for node, config in enumerate(node_configs, start=SERVER_NODE + 1)
        }
        set_server_identity(self._run_id)

    def get_node_ids(self) -> list[int]:
        return list(self._contexts)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        return [self._deliver(message) for message in messages]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(sent) for sent in message_ids if sent in self._replies]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return self.pull_messages(self.push_messages(messages))

    def set_run(self, run: object) -> NoReturn:
        raise TypeError("An inline grid belongs to no SuperLink run.")

    @property
    def run(self) -> NoReturn:
        raise TypeError("An inline grid belongs to no SuperLink run.")

    def create_message(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("Flower has deprecated this. Call Message(...) itself.")

    def _deliver(self, message: Message) -> str:
        message_id, context = next(self._message_ids), self._contexts[message.metadata.dst_node_id]
        self._replies[message_id] = self._app(set_message_id(message, message_id), context)
        return message_id


def simulated_nodes(count: int) -> list[dict[str, int]]:
    """Return the node configs that a Flower simulation of `count` nodes would give."""
    return [{"partition-id": node, "num-partitions": count} for node in range(count)]
