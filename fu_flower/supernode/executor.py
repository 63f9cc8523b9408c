"""Taking tasks from the SuperNode to the worker, and deciding when to replace the worker."""

import logging
import os
import signal
import time

from fu_flower.supernode.flower_private import Task, Tasks
from fu_flower.supernode.polling import Polling
from fu_flower.supernode.worker import Worker

IDLE_SECONDS = 120
_ERASE = "query.erase"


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
