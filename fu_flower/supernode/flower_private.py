"""A site's calls to a SuperLink, through Flower's private names. Deployment tests run them."""

import itertools
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import httpx
from flwr.app import Context, Error, Message, RecordDict
from flwr.app.message import remove_content_from_message
from flwr.cli.install import install_from_fab
from flwr.clientapp import ClientApp
from flwr.clientapp.utils import get_load_client_app_fn
from flwr.common.config import get_fused_config_from_fab
from flwr.common.constant import ErrorCode
from flwr.common.serde import message_from_proto, message_to_proto, run_from_proto
from flwr.proto import fleet_pb2 as calls
from flwr.proto.fab_pb2 import GetFabRequest
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.node_pb2 import Node
from flwr.proto.run_pb2 import GetRunRequest
from flwr.supercore.inflatable import inflatable_object as objects
from flwr.supercore.inflatable import inflatable_protobuf_utils as transfers
from flwr.supercore.inflatable import inflatable_utils
from flwr.supercore.interceptors.http.runtime_version import RuntimeVersionHttpInterceptor
from flwr.supercore.primitives.asymmetric import generate_key_pairs, public_key_to_bytes
from flwr.supercore.task_identity import TaskIdentity
from flwr.supernode.cli.flower_supernode import _parse_supernode_lifespan_config, flower_supernode
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.importing import ANY_MODULE

__all__ = ["flower_supernode"]

_log = logging.getLogger("flwr")
_HEARTBEAT_SECONDS, _PROMISED_SECONDS = 3, 10
"""Flower takes no promise below 10 s, and counts a node as offline after twice that."""
_BUSY = (httpx.codes.BAD_GATEWAY, httpx.codes.SERVICE_UNAVAILABLE, httpx.codes.GATEWAY_TIMEOUT)
_LOSSES = (httpx.HTTPError, inflatable_utils.ObjectPullError, transfers.ObjectPushError)
_REFUSED = (
    "The server does not let this site in. Run `fu deploy enrol` here, or `fu deploy check`, which "
    "names the cause."
)


@dataclass
class Task:
    """One message for a ClientApp. `bundle` is the server's app, if the site may run that."""

    id: int
    message: Message
    context: Context
    app_id: str
    app_version: str
    app_hash: str
    bundle: bytes

    def adopt(self) -> None:
        """Let this process create the task's reply."""
        TaskIdentity.task_id = self.id
        TaskIdentity.run_id, TaskIdentity.node_id = self.context.run_id, self.context.node_id

    def load_app(self) -> ClientApp:
        """Unpack and import the app that the server sent."""
        install_from_fab(self.bundle, skip_prompt=True)
        load = get_load_client_app_fn(default_app_ref="", app_path=None, multi_app=True)
        return load(self.app_id, self.app_version, self.app_hash)

    def failure(self, reason: str) -> Message:
        """Return the reply that tells the server why there is no other."""
        self.adopt()
        error = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason)
        return Message(error, reply_to=self.message)


class Fleet:
    """The connection that the command line describes. `on_contact` is called at each heartbeat."""

    def __init__(self, on_contact: Callable[[], None]) -> None:
        key = None
        with suppress(FileNotFoundError):
            self._config = config = _parse_supernode_lifespan_config()
            private, key = config.authentication_keys or generate_key_pairs()
        if key is None:
            raise BadInput("This site has no key yet. Run `fu deploy enrol` in its folder.")
        roots = config.root_certificates
        self._client = FleetHttpClient.from_server_address(
            config.server_address,
            config.insecure,
            Path(roots).expanduser().read_bytes() if isinstance(roots, str) else roots,
            [RuntimeVersionHttpInterceptor("SuperNode"), NodeAuthHttpInterceptor(private, key)],
            retry_invoker=cast(Any, SimpleNamespace(invoke=self._until_answered)),
        )
        self._key, self._on_contact, self._numbers = (
            public_key_to_bytes(key),
            on_contact,
            itertools.count(1),
        )
        self._node, self._is_leaving, self._is_cut_off = Node(), threading.Event(), False
        self._runs: dict[int, tuple[Context, tuple[str, str, str, bytes]]] = {}

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Within the block, the SuperLink counts this node as online."""
        try:
            if not self._config.authentication_keys:
                self._client.RegisterNode(calls.RegisterNodeFleetRequest(public_key=self._key))
            request = calls.ActivateNodeRequest(
                public_key=self._key, heartbeat_interval=_PROMISED_SECONDS
            )
            self._node = Node(node_id=self._client.ActivateNode(request).node_id)
        except httpx.HTTPStatusError as error:
            raise RunFailed(_REFUSED) from error
        _log.info("SuperNode ID: %s", self._node.node_id)
        threading.Thread(target=self._beat, daemon=True).start()
        try:
            yield
        finally:
            self._is_leaving.set()
            with suppress(httpx.HTTPError, RunFailed):
                self._client.DeactivateNode(calls.DeactivateNodeRequest(node_id=self._node.node_id))

    def take(self) -> Task | None:
        """Return the next task, or None if there is none, or it was lost on its way."""
        with _surviving_losses():
            waiting = self._client.PullMessages(calls.PullMessagesRequest(node=self._node))
            for head, tree in zip(waiting.messages_list, waiting.message_object_trees, strict=True):
                context, app = self._run(run := message_from_proto(head).metadata.run_id)
                pull = transfers.make_pull_object_fn_protobuf(
                    self._client.PullObject, self._node, run
                )
                message = inflatable_utils.pull_and_inflate_object_from_tree(
                    tree, pull, lambda _: None, return_type=Message, initial_backoff=0.1
                )
                message.metadata.__dict__["_message_id"] = tree.object_id
                _log.info("Received %s", message.metadata.message_type)
                return Task(next(self._numbers), message, context, *app)
        return None

    def finish(self, reply: Message, context: Context) -> None:
        """Send a reply. Only then is its message confirmed, so a lost one comes again."""
        client, node, run = self._client, self._node, context.run_id
        self._runs[run] = context, self._runs[run][1]
        with _surviving_losses(), objects.no_object_id_recompute():
            reply.metadata.__dict__["_message_id"] = reply.object_id
            head = remove_content_from_message(reply) if reply.has_content() else reply
            session = client.PushMessages(
                calls.PushMessagesRequest(
                    node=node,
                    messages_list=[message_to_proto(head)],
                    message_object_trees=[objects.get_object_tree(reply)],
                )
            )
            inflatable_utils.push_objects(
                objects.get_all_nested_objects(reply),
                transfers.make_push_object_fn_protobuf(
                    client.PushObject, node, run, session.session_id
                ),
                object_ids_to_push=set(session.objects_to_push),
            )
            confirm = transfers.make_confirm_message_received_fn_protobuf
            confirm(client.ConfirmMessageReceived, node, run)(reply.metadata.reply_to_message_id)

    def _run(self, run_id: int) -> tuple[Context, tuple[str, str, str, bytes]]:
        """Return a run's context and app. The app's code is fetched only if the site may run it."""
        if run_id not in self._runs:
            node, config = self._node, self._config.node_config
            run = run_from_proto(self._client.GetRun(GetRunRequest(node=node, run_id=run_id)).run)
            bundle, values = b"", {}
            if config.get("modules") == ANY_MODULE:
                request = GetFabRequest(node=node, hash_str=run.fab_hash, run_id=run_id)
                values = get_fused_config_from_fab(
                    bundle := self._client.GetFab(request).fab.content, run
                )
            context = Context(run_id, node.node_id, config, RecordDict(), values)
            self._runs = dict([*self._runs.items()][-_RUNS_KEPT:])
            self._runs[run_id] = context, (run.fab_id, run.fab_version, run.fab_hash, bundle)
        return self._runs[run_id]

    def _beat(self) -> None:
        request = SendNodeHeartbeatRequest(node=self._node, heartbeat_interval=_PROMISED_SECONDS)
        while True:
            with suppress(httpx.HTTPError, RunFailed):
                self._client.SendNodeHeartbeat(request)
                self._on_contact()
            if self._is_leaving.wait(_HEARTBEAT_SECONDS):
                return

    def _until_answered(self, call: Callable[[], httpx.Response]) -> httpx.Response:
        """Repeat a call each second while the server cannot be reached.

        Raises:
            RunFailed: The server refuses the site's key.
        """
        while True:
            try:
                response, self._is_cut_off = call(), False
            except (httpx.TransportError, httpx.HTTPStatusError) as error:
                status = (
                    error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None
                )
                if status == httpx.codes.UNAUTHORIZED:
                    raise RunFailed(_REFUSED) from error
                if status not in (None, *_BUSY) or self._is_leaving.is_set():
                    raise
                if not self._is_cut_off:
                    _log.warning("The server cannot be reached, so this site waits: %r", error)
                self._is_cut_off = True
                time.sleep(1)
            else:
                return response


_RUNS_KEPT = 8


@contextmanager
def _surviving_losses() -> Iterator[None]:
    try:
        yield
    except _LOSSES as error:  # Its run may have ended. If not, the message comes again.
        _log.warning("A message was dropped: %s", str(error).splitlines()[0])
        time.sleep(0.2)
