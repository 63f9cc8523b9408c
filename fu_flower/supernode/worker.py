"""The process that runs a site's ClientApp, and keeps the site's data loaded between messages."""

import logging
import multiprocessing
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fu_flower.supernode.flower_private import Task
from fu_flower.utils.errors import BadInput, describe

_PRELOADED = [__name__, "fu_flower.client_app", "torch._dynamo"]
_HEARTBEAT_SECONDS = 10


class Worker:
    """A process that is started when it is needed.

    It is forked from one that has imported torch and has opened no data, so it starts at once.
    """

    def __init__(self) -> None:
        self._forks = multiprocessing.get_context("forkserver")
        self._forks.set_forkserver_preload(_PRELOADED)
        self._process: BaseProcess | None = None

    def preload(self) -> None:
        """Do the imports now, so that the first message does not wait for them."""
        self._start()
        self.stop()

    def answer(self, task: Task, while_waiting: Callable[[], None]) -> tuple[Message, Context]:
        """Return the reply to a task, and the context after it. A crash gives an error reply."""
        process = self._process if self._process and self._process.is_alive() else self._start()
        try:
            self._pipe.send(task)
            while not self._pipe.poll(_HEARTBEAT_SECONDS):
                while_waiting()
            answer: tuple[Message, Context] = self._pipe.recv()
        except (EOFError, OSError):
            self.stop()
            reason = f"its worker crashed (status {process.exitcode}); it may be short of memory"
            logging.getLogger("flwr").error("A message failed: %s", reason)
            return task.failure(reason), task.context
        return answer

    def stop(self) -> None:
        """End the process, and with it all that it holds."""
        process, self._process = self._process, None
        if process:
            process.kill()
            process.join()

    def _start(self) -> BaseProcess:
        self._pipe, theirs = self._forks.Pipe()
        with theirs:
            process = self._forks.Process(target=_serve, args=(theirs,))
            process.start()
        self._process = process
        return process


def _serve(pipe: Connection) -> None:
    """Answer one run's tasks, until the other end of `pipe` is closed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the SuperNode, which ends this.
    app = None
    with suppress(EOFError, ConnectionError):
        while True:
            task: Task = pipe.recv()
            task.adopt()
            try:
                app = app or _app_for(task)
                reply = app(task.message, task.context)
            except Exception as error:
                logging.getLogger("flwr").exception("The ClientApp failed")
                reply = task.failure(describe(error))
            pipe.send((reply, task.context))


def _app_for(task: Task) -> ClientApp:
    """Return the installed fu-flower for any app of that name, and else the server's own app."""
    from fu_flower.client_app import app  # Late, as the SuperNode's process does without torch.

    if task.app_id.endswith("/fu-flower"):
        return app
    if "modules" in task.context.node_config:
        raise BadInput(
            f"its node config has `modules`, so it runs only installed code, and not {task.app_id}"
        )
    return task.load_app()
