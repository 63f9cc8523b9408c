"""The process that keeps a site's ClientApp and data loaded, and the executor that feeds it."""

import logging
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from threading import Event

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fu_flower.supernode.flower_private import Task, Tasks
from fu_flower.utils.errors import BadInput, describe

_PRELOADED = [__name__, "fu_flower.client_app", "torch._dynamo"]
_HEARTBEAT_SECONDS = 10
IDLE_SECONDS = 120
_ERASE = "query.erase"


class Polling:
    """Polls soon after a reply, as the next round is near, and less often as time passes.

    The file `alive` is touched whenever the SuperNode has reached the SuperLink, or is at work.
    """

    def __init__(self, alive: Path) -> None:
        self.is_connected, self.has_task, self.has_reply = Event(), Event(), Event()
        self._alive, self._last_task = alive, 0.0
        alive.parent.mkdir(parents=True, exist_ok=True)
        alive.unlink(missing_ok=True)

    def after_empty_poll(self) -> None:
        """Wait for a fifth of the time since the last task, within limits."""
        self._note_life()
        time.sleep(min(max(_SHORTEST, (time.monotonic() - self._last_task) / 5), _LONGEST))

    def while_awaiting_reply(self) -> None:
        """Wake the executor, and wait until it has replied, or for a short while."""
        self._note_life()
        self.has_task.set()
        self.has_reply.wait(_LONGEST)
        self.has_reply.clear()
        self._last_task = time.monotonic()

    def _note_life(self) -> None:
        self.is_connected.set()
        self._alive.touch()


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
        self._pipe, workers_end = self._forks.Pipe()
        with workers_end:
            process = self._forks.Process(target=_serve, args=(workers_end,))
            process.start()
        self._process = process
        return process


class Executor:
    """Gives each task to the worker.

    A worker's memory holds the site's data, so it serves one Flower run only. It also ends with a
    purge's message, and after `IDLE_SECONDS` without a task.
    """

    def __init__(self, address: str, polling: Polling) -> None:
        self.worker = Worker()
        self._address, self._polling = address, polling
        self._run, self._last_task = 0, 0.0

    def serve(self) -> None:
        """Serve tasks for ever. If that fails, stop the SuperNode, so that it is restarted."""
        try:
            self._polling.is_connected.wait()
            self.worker.preload()
            tasks = Tasks(self._address)
            while True:
                if self._polling.has_task.wait(1):
                    self._polling.has_task.clear()
                    if task := tasks.take():
                        self._carry_out(task, tasks)
                self.stop_if_idle()
        except Exception:
            logging.getLogger("flwr").exception("The executor failed")
            os.kill(os.getpid(), signal.SIGTERM)

    def stop_if_idle(self) -> None:
        """End the worker if its last task was over `IDLE_SECONDS` ago."""
        if time.monotonic() - self._last_task > IDLE_SECONDS:
            self.worker.stop()

    def _carry_out(self, task: Task, tasks: Tasks) -> None:
        if task.context.run_id != self._run:
            self.worker.stop()
        reply, context = self.worker.answer(task, while_waiting=tasks.keep)
        if task.message.metadata.message_type == _ERASE:
            self.worker.stop()  # Before the reply, which confirms that the site has erased.
        tasks.finish(reply, context)
        self._polling.has_reply.set()
        self._run, self._last_task = task.context.run_id, time.monotonic()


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


_SHORTEST, _LONGEST = 0.15, 1.0
