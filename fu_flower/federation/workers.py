"""Spreading independent work over a simulation's workers, such as its GPUs.

A remote task only fills a cache in the server's folder. The caller then does the same work in
turn, and finds it done. So a task that fails costs only time, and the caller reports its error.
"""

import json
import pickle
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from itertools import cycle
from pathlib import Path

import torch
from flwr.serverapp import Grid

from fu_flower.federation.protocol import REMOTE_TASK, RemoteTask
from fu_flower.federation.router import ClientRouter
from fu_flower.federation.transport import build_messages, read_reply, stream_replies
from fu_flower.settings import Settings
from fu_flower.utils.errors import RunFailed
from fu_flower.utils.progress import Event, advance, emit, listening, log

Work = Callable[[Grid], object]
"""A function that can be pickled. It gets a grid whose one node is the worker itself."""

_NO_DEADLINE = 365 * 86400.0


class Workers:
    """The simulated nodes that `engine.side-by-side` lets work apart. All can see `folder`."""

    def __init__(self, grid: Grid, router: ClientRouter, settings: Settings, folder: Path) -> None:
        self._grid, self._settings, self._folder = grid, settings, folder
        wanted = settings.engine.side_by_side
        rosters = router.directory.workers(grid) if wanted and not settings.is_remote else {}
        self._nodes = [n for n, roster in rosters.items() if wanted is True or roster.has_gpu]

    def __len__(self) -> int:
        return len(self._nodes)

    def spread(self, title: str, remote_tasks: Sequence[Work]) -> None:
        """Run the tasks, each on the next free worker, if there are several of both."""
        if min(len(remote_tasks), len(self)) < 2:
            return
        with (
            tempfile.NamedTemporaryFile(dir=self._folder, prefix=".", suffix=".partial") as token,
            _showing_bars(token.name),
        ):
            instructions = (
                self._remote_task(partial(_writing_bars, work, token.name, number), token.name)
                for number, work in enumerate(remote_tasks, start=1)
            )
            messages = build_messages(
                REMOTE_TASK, zip(instructions, cycle(self._nodes)), _NO_DEADLINE
            )
            log.info("%d workers share the %s", len(self), title)
            advance(title, 0, len(remote_tasks))
            for done, reply in enumerate(
                stream_replies(self._grid, messages, _NO_DEADLINE), start=1
            ):
                try:
                    failures = read_reply(REMOTE_TASK, reply).failures
                except RunFailed as error:
                    raise RunFailed(
                        f"A worker failed during {title}: {error}. Repeat the command to resume."
                    ) from error
                for cause in failures.values():
                    log.info("One worker's part is left to be done in turn: %s", cause)
                advance(title, done, len(remote_tasks))

    def _remote_task(self, work: Work, token: str) -> RemoteTask:
        content = torch.frombuffer(bytearray(pickle.dumps(work)), dtype=torch.uint8)
        return RemoteTask(settings=self._settings, token=token, tensors={"work": content})


def _writing_bars(work: Work, path: str, number: int, grid: Grid) -> None:
    """Do `work` on a worker, and append the states of its progress bars to the file `path`."""
    own_thread = threading.get_ident()  # An inline worker also hears its events being relayed.

    def write(event: Event) -> None:
        if event.total is not None and threading.get_ident() == own_thread:
            line = json.dumps(asdict(event) | {"text": f"{event.text} (task {number})"})
            with open(path, "a", encoding="utf-8") as file:
                file.write(line + "\n")

    with listening(write):
        work(grid)


@contextmanager
def _showing_bars(path: str) -> Iterator[None]:
    """Emit the events that workers append to the file `path`, while the block runs."""
    ended = threading.Event()

    def relay() -> None:
        with open(path, "rb") as file:
            is_last = False
            while not is_last:
                is_last = ended.wait(0.1)
                while (line := file.readline()).endswith(b"\n"):
                    with suppress(ValueError):  # Appends can overlap on a network file system.
                        emit(Event(**json.loads(line)))
                file.seek(-len(line), 1)

    thread = threading.Thread(target=relay)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
