"""The process that keeps a site's ClientApp and data loaded, and the executor that feeds it."""

import logging
import multiprocessing
import signal
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fu_flower.store.sent_log import log_reply
from fu_flower.supernode.flower_private import Fleet, Task
from fu_flower.utils.errors import BadInput, describe
from fu_flower.utils.importing import ANY_MODULE

_PRELOADED = [__name__, "fu_flower.client_app", "torch._dynamo"]
IDLE_SECONDS = 120
_ERASE = "query.erase"
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.15, 1.0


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

    def answer(self, task: Task) -> tuple[Message, Context]:
        """Return the reply to a task, and the context after it. A crash gives an error reply."""
        process = self._process if self._process and self._process.is_alive() else self._start()
        try:
            self._pipe.send(task)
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

    def __init__(self) -> None:
        self.worker = Worker()
        self._run, self._last_task = 0, 0.0
        self._last: tuple[Message, Context] | None = None

    def serve(self, fleet: Fleet) -> None:
        """Serve tasks for ever."""
        while True:
            asked = time.monotonic()
            if task := fleet.take():
                fleet.finish(*self.answer(task))
                continue
            self.stop_if_idle()
            # Flower's own SuperLink answers at once. The next round is near after a reply.
            pause = min(max(_SHORTEST_PAUSE, (asked - self._last_task) / 5), _LONGEST_PAUSE)
            time.sleep(max(0, asked + pause - time.monotonic()))

    def stop_if_idle(self) -> None:
        """End the worker if its last task was over `IDLE_SECONDS` ago."""
        if time.monotonic() - self._last_task > IDLE_SECONDS:
            self.worker.stop()
            self._last = None

    def answer(self, task: Task) -> tuple[Message, Context]:
        """Return a task's reply and context. One that comes again gets the same."""
        about = task.message.metadata
        if self._last and self._last[0].metadata.reply_to_message_id == about.message_id:
            return self._last
        if task.context.run_id != self._run:
            self.worker.stop()
        self._last = reply, _ = self.worker.answer(task)
        if reply.has_error():
            log_reply(task.context.node_config, reply)
        if about.message_type == _ERASE:
            self.worker.stop()  # Before the reply, which confirms that the site has erased.
        self._run, self._last_task = task.context.run_id, time.monotonic()
        return self._last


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
    if task.context.node_config.get("modules") != ANY_MODULE:
        raise BadInput(
            f'it runs only installed code, and not {task.app_id}. `modules = "{ANY_MODULE}"` in '
            "its node config allows any"
        )
    return task.load_app()
