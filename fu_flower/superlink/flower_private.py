"""The private names of Flower that `fu-superlink` uses. The tests of deployment run them all."""

import hashlib
import secrets
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from queue import Queue
from threading import Condition
from typing import Any

from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import Message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID, Status
from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState
from flwr.supercore.constant import TaskType
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.logger import mirror_output_to_queue
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.superlink.cli.flower_superlink import SuperLinkLifespan, _parse_superlink_lifespan_config
from flwr.superlink.main import create_app
from flwr.superlink.runtime import run_serverapp
from starlette.types import ASGIApp

_SECONDS_TO_WAIT = 5
"""How long a site's call for a message stays open while there is none."""
_HEARTBEAT_SECONDS = 10


class LinkState(InMemoryLinkState):
    """Flower's state in memory, which hands over only whole messages and loses none.

    A node asks for a message only when it is idle. So one that it has not answered by then was
    lost on its way, or its reply was, and the node gets it again.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._news = Condition(self.lock)

    def admit_only(self, keys: Mapping[str, ec.EllipticCurvePublicKey]) -> None:
        """Register the sites with these keys, and no others.

        A node's id follows from its key, so the sites go on when the SuperLink restarts.
        """
        wanted = {public_key_to_bytes(key): site for site, key in keys.items()}
        with self.lock:
            for key in self.node_public_key_to_node_id.keys() - wanted.keys():
                del self.nodes[self.node_public_key_to_node_id.pop(key)]
            for key in wanted.keys() - self.node_public_key_to_node_id.keys():
                drawn = self.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, 0, name=wanted[key])
                node = self.nodes.pop(drawn)
                node.node_id = int.from_bytes(hashlib.sha256(key).digest()[:8])
                self.nodes[node.node_id], self.node_public_key_to_node_id[key] = node, node.node_id
            self.owner_to_node_ids = {NOOP_FLWR_AID: set(self.nodes)}

    def activate_node(self, node_id: int, heartbeat_interval: float) -> bool:
        """Let a site in, even if it was killed so lately that it still counts as online."""
        return self.acknowledge_node_heartbeat(node_id, heartbeat_interval)

    def store_object(self, *arguments: Any, **named: Any) -> bool:
        """Store a part of a message, and wake the sites that wait."""
        with self._news:
            self._news.notify_all()
            return super().store_object(*arguments, **named)

    def get_message_ins(
        self, node_id: int, limit: int | None, *, run_id: int | None = None
    ) -> list[Message]:
        """Return the first message that a site has not answered, after waiting a while for one."""
        if node_id == SUPERLINK_NODE_ID:
            return super().get_message_ins(node_id, limit, run_id=run_id)
        with self._news:
            if node := self.nodes.get(node_id):
                self.acknowledge_node_heartbeat(
                    node_id, node.heartbeat_interval or _HEARTBEAT_SECONDS
                )
            for reply_id, reply in list(self.message_res_store.items()):
                if reply.metadata.src_node_id == node_id and not self._is_whole(reply_id):
                    self._on_push_session_expired({reply_id})
                    self.object_store.delete(reply_id)
            return self._news.wait_for(lambda: self._unanswered(node_id)[:1], _SECONDS_TO_WAIT)

    def get_message_res(self, message_ids: set[str], run_id: int) -> list[Message]:
        """Return the replies that have arrived whole, or an error for a site that is offline."""
        with self.lock:
            self._check_and_tag_offline_nodes()
            return super().get_message_res(set(filter(self._can_be_told, message_ids)), run_id)

    def claim_server_apps(self) -> Iterator[str]:
        """Yield the token of each ServerApp that waits to be started."""
        for task in self.get_tasks(statuses=[Status.PENDING], order_by="pending_at"):
            if task.type == TaskType.SERVER_APP and (token := self.claim_task(task.task_id)):
                yield token

    def finish_task(self, task_id: int, sub_status: str, details: str) -> bool:
        """End a task, and with a ServerApp drop all messages of its run."""
        if is_finished := super().finish_task(task_id, sub_status, details):
            for task in self.get_tasks(task_ids=[task_id]):
                self.cleanup_run(task.run_id)
        return is_finished

    def _unanswered(self, node_id: int) -> list[Message]:
        self._check_stored_messages(set(self.message_ins_store))
        waiting = self.message_ins_store.keys() - self.message_ins_id_to_message_res_id.keys()
        return [
            message
            for name, message in self.message_ins_store.items()
            if name in waiting and message.metadata.dst_node_id == node_id and self._is_whole(name)
            if not self._is_finished_run(message.metadata.run_id)
        ]

    def _can_be_told(self, message_id: str) -> bool:
        reply = self.message_ins_id_to_message_res_id.get(message_id)
        if reply is None or self._is_whole(reply):
            return True
        node = self.nodes.get(self.message_res_store[reply].metadata.src_node_id)
        return node is None or node.status != "online"

    def _is_whole(self, message_id: str) -> bool:
        """Return whether no part is still on its way. Flower deals with a message that has none."""
        if message_id not in self.object_store:
            return True
        parts = iterate_object_tree(self.object_store.get_object_tree(message_id))
        return all(self.object_store.get(part.object_id) for part in parts)


def create_link(
    server: Path, host: str, port: int, arguments: list[str]
) -> tuple[ASGIApp, LinkState]:
    """Return Flower's app for the certificates in the folder `server`, and its state."""
    files = {"ca-certfile": "ca.crt", "certfile": "server.crt", "keyfile": "server.key"}
    sys.argv[1:] = [f"--ssl-{flag}={server / name}" for flag, name in files.items()]
    sys.argv += [f"--host={host}", f"--port={port}", "--enable-supernode-auth"]
    sys.argv += ["--isolation=process", *arguments]
    config = _parse_superlink_lifespan_config()
    config.superexec_auth_secret = secrets.token_bytes()  # So that no other executor gets a task.
    factory = (app := create_app(config, SuperLinkLifespan)).state.linkstate_factory
    state = factory.state_instance = LinkState(
        factory.federation_manager, factory.state().object_store
    )
    return app, state


def run_server_app(address: str, token: str, authority: bytes) -> None:
    """Do as the command `flwr-serverapp`."""
    mirror_output_to_queue(output := Queue[str | None]())
    run_serverapp(address, output, token, False, authority, runtime_dependency_install=False)
