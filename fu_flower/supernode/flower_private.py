"""The private names of Flower that a site uses. The tests of deployment run them all."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from flwr.app import Context, Error, Message
from flwr.cli.install import install_from_fab
from flwr.clientapp import ClientApp
from flwr.clientapp.utils import get_load_client_app_fn
from flwr.common.constant import ErrorCode, SubStatus
from flwr.proto.runtime_pb2 import AcquireTaskRequest, SendTaskHeartbeatRequest
from flwr.supercore.address import resolve_bind_address
from flwr.supercore.constant import TaskType
from flwr.supercore.exit import add_exit_handler
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.supernode import start_client_internal
from flwr.supernode.cli.flower_supernode import _parse_args_run_supernode, flower_supernode
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

from fu_flower.runtime.flower_private import shorten_backoff

__all__ = ["add_exit_handler", "flower_supernode"]


def runtime_address() -> str:
    """Return where the SuperNode of this command line offers its tasks."""
    arguments = _parse_args_run_supernode().parse_args()
    host = f"[{arguments.host}]" if ":" in arguments.host else arguments.host
    return resolve_bind_address(f"{host}:{arguments.port}")


def replace_sleeps(idle: Callable[[], None], busy: Callable[[], None]) -> None:
    """Have the SuperNode call these, where it would sleep 3 s when idle and 0.5 s when busy."""
    module: Any = start_client_internal
    module.time = SimpleNamespace(sleep=lambda seconds: idle() if seconds >= 1 else busy())
    shorten_backoff()


@dataclass
class Task:
    """One message for a ClientApp, with the app that the server sent for it."""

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
        error = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason)
        return Message(error, reply_to=self.message)


class Tasks:
    """A client of the SuperNode's Runtime API, which holds one task at a time."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._queue = self._task = self._connect()

    def take(self) -> Task | None:
        """Return the task that is waiting, if there is one."""
        request = AcquireTaskRequest(supported_task_types=[TaskType.CLIENT_APP])
        if not (token := self._queue.AcquireTask(request).token):
            return None
        self._task = self._connect(RuntimeTokenHttpInterceptor(token))
        message, context, run, fab = pull_task_input(self._task)
        app = run.fab_id, run.fab_version, fab.hash_str, fab.content
        return Task(TaskIdentity.task_id, message, context, *app)

    def keep(self) -> None:
        """Tell the SuperNode that the task is still being worked on."""
        self._task.SendTaskHeartbeat(SendTaskHeartbeatRequest())

    def finish(self, reply: Message, context: Context) -> None:
        """Hand over the task's reply."""
        status = SubStatus.FAILED if reply.has_error() else SubStatus.COMPLETED
        with self._task:
            push_message(self._task, reply, context)
            push_task_output(self._task, context, status, "")

    def _connect(self, *interceptors: Any) -> RuntimeHttpClient:
        return RuntimeHttpClient.from_server_address(
            self._address, insecure=True, root_certificates=None, interceptors=list(interceptors)
        )
