"""Training many clients side by side: on streams on a GPU, on threads on a CPU."""

import copy
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import islice
from queue import SimpleQueue

import torch
from torch import nn

from fu_flower.engine.arithmetic import StepLoss
from fu_flower.engine.hardware import Hardware, seeded, threads
from fu_flower.engine.lane import Lane, Loss, Schedule, Workload
from fu_flower.engine.layout import NO_ROOM, Layout
from fu_flower.engine.memory import is_out_of_memory
from fu_flower.engine.weights import Weights, snapshot
from fu_flower.utils.errors import RunFailed
from fu_flower.utils.progress import log


@dataclass(frozen=True)
class Trained:
    """What came of a task: weights on the training device and the mean loss, or an error."""

    task: Workload
    weights: Weights
    loss: float
    error: Exception | None = None


class LocalTrainer:
    """Trains copies of `model` on `loss`. Keep it between rounds, for its lanes and graphs.

    A task's result depends on that task alone, and not on what is trained beside it.
    """

    def __init__(self, model: nn.Module, loss: Loss, schedule: Schedule, hardware: Hardware):
        self._model, self._schedule, self._hardware = model, schedule, hardware
        self._loss = StepLoss(loss, hardware)
        self._lanes: list[Lane] = []
        self._draws_random: bool | None = None
        self.layout: Layout | None = None
        weakref.finalize(self, _retire, self._lanes)

    def run(self, weights: Weights, tasks: Sequence[Workload], lr: float) -> Iterator[Trained]:
        """Train each task from `weights`, longest first, and yield the results as they come.

        Tasks that run out of memory are repeated in a smaller layout, while there is one.
        """
        queue = sorted(tasks, key=len, reverse=True)
        while queue:
            layout = self.layout = self.layout or self._first_layout(queue[0])
            starved = []
            for trained in self._attempt(weights, queue, lr, layout):
                if is_out_of_memory(trained.error):
                    starved.append(trained.task)
                else:
                    yield trained
            if not starved:
                return
            _retire(self._lanes)
            if (smaller := layout.smaller(self._hardware)) is None:
                yield from (_failed(task, RunFailed(NO_ROOM)) for task in starved)
                return
            log.warning("Out of memory. Training goes on with %s.", smaller)
            queue, self.layout = sorted(starved, key=len, reverse=True), smaller

    def _first_layout(self, largest: Workload) -> Layout:
        hardware = self._hardware
        if hardware.workers == 1 and not hardware.has_streams:
            return Layout(1)
        try:
            with seeded(0):
                footprint = self._grow(1)[0].footprint(largest)
        except Exception:  # Training the task meets the same error, and reports it.
            return Layout(hardware.workers)
        return Layout.within(hardware, footprint, sum(t.nbytes for t in largest.samples.values()))

    def _attempt(
        self, weights: Weights, tasks: list[Workload], lr: float, layout: Layout
    ) -> Iterator[Trained]:
        queue = list(tasks)
        if self._hardware.has_streams:
            weights = {name: value.to(self._hardware.device) for name, value in weights.items()}
            for first in range(0, len(queue), layout.workers):
                yield from self._on_streams(weights, queue[first:][: layout.workers], lr, layout)
            return
        with threads(1):
            # Threads share one random state, so a model that draws from it (dropout) trains its
            # clients in turn. The shortest task, run alone, shows whether this one does.
            while queue and (self._draws_random is not False or layout.workers == 1):
                yield self._alone(weights, queue.pop(), lr)
            yield from self._on_threads(weights, queue, lr, min(layout.workers, len(queue)))

    def _grow(self, count: int) -> list[Lane]:
        """Return `count` lanes, or those that there is memory for."""
        try:
            while len(self._lanes) < count:
                model = copy.deepcopy(self._model)
                self._lanes.append(Lane(model, self._loss, self._schedule, self._hardware))
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            if not self._lanes:
                raise RunFailed(NO_ROOM) from error
        return self._lanes

    def _alone(self, weights: Weights, task: Workload, lr: float) -> Trained:
        lane = self._grow(1)[0]
        with seeded(task.seed):
            before = torch.get_rng_state()
            trained = _train(lane, weights, task, lr)
            if trained.error is None and not self._draws_random:
                self._draws_random = not torch.equal(before, torch.get_rng_state())
        return trained

    def _on_threads(
        self, weights: Weights, tasks: list[Workload], lr: float, workers: int
    ) -> Iterator[Trained]:
        if not tasks:
            return
        idle: SimpleQueue[Lane] = SimpleQueue()
        for lane in self._grow(workers):
            idle.put(lane)

        def work(task: Workload) -> Trained:
            lane = idle.get()
            try:
                return _train(lane, weights, task, lr)
            finally:
                idle.put(lane)

        waiting = iter(tasks)
        with ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            # Few are begun at a time, so that results do not pile up behind a long task.
            running = {pool.submit(work, task) for task in islice(waiting, 2 * workers)}
            while running:
                done, running = wait(running, return_when=FIRST_COMPLETED)
                running |= {pool.submit(work, task) for task in islice(waiting, len(done))}
                yield from (future.result() for future in done)

    def _on_streams(
        self, weights: Weights, tasks: list[Workload], lr: float, layout: Layout
    ) -> Iterator[Trained]:
        running = self._assign(tasks, layout.workers)
        placed = set(map(id, running.values()))
        yield from (_failed(task, MemoryError()) for task in tasks if id(task) not in placed)
        for lane, task in list(running.items()):
            try:
                lane.load(task, weights, lr, layout.streamed)
                lane.stream.seed(task.seed)
            except Exception as error:
                yield _failed(running.pop(lane), error)
        # Step k of every client is queued before step k + 1 of any, which keeps all streams busy.
        for position in range(max((len(lane.plan) for lane in running), default=0)):
            for lane in [lane for lane in running if position < len(lane.plan)]:
                try:
                    with lane.stream.active():
                        lane.plan[position]()
                except Exception as error:
                    lane.stream.join()
                    yield _failed(running.pop(lane), error)
        for lane, task in running.items():
            lane.stream.join()
            yield _result(lane, task)

    def _assign(self, tasks: list[Workload], workers: int) -> dict[Lane, Workload]:
        """Give each task the lane that holds its data and graphs, or else a new or spare one."""
        holders = {id(lane.samples): lane for lane in self._lanes}
        assigned: dict[Lane, Workload] = {}
        homeless = []
        for task in tasks:
            if lane := holders.pop(id(task.samples), None):
                assigned[lane] = task
            else:
                homeless.append(task)
        lanes = self._grow(min(workers, len(self._lanes) + len(homeless)))
        spare = [lane for lane in reversed(lanes) if lane not in assigned]
        return assigned | dict(zip(spare, homeless, strict=False))


def _retire(lanes: list[Lane]) -> None:
    """A lane and its steps refer to each other, which would keep its memory for a while."""
    while lanes:
        lanes.pop().plan.clear()


def _train(lane: Lane, weights: Weights, task: Workload, lr: float) -> Trained:
    try:
        lane.load(task, weights, lr, streamed=False)
        for step in lane.plan:
            step()
    except Exception as error:
        return _failed(task, error)
    return _result(lane, task)


def _result(lane: Lane, task: Workload) -> Trained:
    try:
        return Trained(task, snapshot(lane.model), lane.mean_loss())
    except Exception as error:
        return _failed(task, error)


def _failed(task: Workload, error: Exception) -> Trained:
    """A failed allocation's traceback would keep the step's tensors alive, so it is left behind."""
    return Trained(task, {}, float("nan"), MemoryError() if is_out_of_memory(error) else error)
