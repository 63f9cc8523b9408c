"""Training many clients side by side: on streams on a GPU, on threads on a CPU."""

import copy
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from queue import SimpleQueue

import torch
from torch import nn

from fu_flower.engine.hardware import Hardware, seeded, threads
from fu_flower.engine.lane import Lane, Loss, Schedule, Task
from fu_flower.engine.weights import Weights, snapshot


@dataclass(frozen=True)
class Trained:
    """What came of a task: weights on the training device and the mean loss, or an error."""

    task: Task
    weights: Weights
    loss: float
    error: Exception | None = None


class Trainer:
    """Trains copies of `model` on `loss`. Keep it between rounds, for its lanes and graphs.

    A task's result depends on that task alone, and not on what is trained beside it.
    """

    def __init__(self, model: nn.Module, loss: Loss, schedule: Schedule, hardware: Hardware):
        self._model, self._loss, self._schedule, self._hardware = model, loss, schedule, hardware
        self._lanes: list[Lane] = []
        self._draws_random: bool | None = None

    def run(self, weights: Weights, tasks: Sequence[Task], lr: float) -> Iterator[Trained]:
        """Train each task from `weights`, longest first, and yield the results as they come."""
        queue = sorted(tasks, key=len, reverse=True)
        if self._hardware.has_streams:
            weights = {name: value.to(self._hardware.device) for name, value in weights.items()}
            for first in range(0, len(queue), self._hardware.workers):
                yield from self._on_streams(weights, queue[first:][: self._hardware.workers], lr)
            return
        with threads(1):
            # Threads share one random state, so a model that draws from it (dropout) trains its
            # clients in turn. The shortest task, run alone, shows whether this one does.
            while queue and (self._draws_random is not False or self._hardware.workers == 1):
                yield self._alone(weights, queue.pop(), lr)
            yield from self._on_threads(weights, queue, lr)

    def _grow(self, count: int) -> list[Lane]:
        while len(self._lanes) < count:
            model = copy.deepcopy(self._model)
            self._lanes.append(Lane(model, self._loss, self._schedule, self._hardware))
        return self._lanes

    def _alone(self, weights: Weights, task: Task, lr: float) -> Trained:
        lane = self._grow(1)[0]
        with seeded(task.seed):
            before = torch.get_rng_state()
            trained = _train(lane, weights, task, lr)
            if trained.error is None and not self._draws_random:
                self._draws_random = not torch.equal(before, torch.get_rng_state())
        return trained

    def _on_threads(self, weights: Weights, tasks: list[Task], lr: float) -> Iterator[Trained]:
        if not tasks:
            return
        workers = min(self._hardware.workers, len(tasks))
        idle: SimpleQueue[Lane] = SimpleQueue()
        for lane in self._grow(workers):
            idle.put(lane)

        def work(task: Task) -> Trained:
            lane = idle.get()
            try:
                return _train(lane, weights, task, lr)
            finally:
                idle.put(lane)

        with ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            yield from pool.map(work, tasks)

    def _on_streams(self, weights: Weights, tasks: list[Task], lr: float) -> Iterator[Trained]:
        running: dict[Lane, Task] = {}
        for lane, task in self._assign(tasks).items():
            try:
                lane.load(task, weights, lr)
                lane.stream.seed(task.seed)
                running[lane] = task
            except Exception as error:
                yield Trained(task, {}, float("nan"), error)
        # Step k of every client is queued before step k + 1 of any, which keeps all streams busy.
        for position in range(max((len(lane.plan) for lane in running), default=0)):
            for lane in running:
                if position < len(lane.plan):
                    with lane.stream.active():
                        lane.plan[position]()
        for lane, task in running.items():
            lane.stream.join()
            yield Trained(task, snapshot(lane.model), lane.mean_loss())

    def _assign(self, tasks: list[Task]) -> dict[Lane, Task]:
        """Give each task the lane that holds its data and graphs, or else a new or spare one."""
        holders = {id(lane.samples): lane for lane in self._lanes}
        assigned: dict[Lane, Task] = {}
        homeless = []
        for task in tasks:
            if lane := holders.pop(id(task.samples), None):
                assigned[lane] = task
            else:
                homeless.append(task)
        lanes = self._grow(min(self._hardware.workers, len(self._lanes) + len(homeless)))
        spare = [lane for lane in reversed(lanes) if lane not in assigned]
        return assigned | dict(zip(spare, homeless, strict=False))


def _train(lane: Lane, weights: Weights, task: Task, lr: float) -> Trained:
    try:
        lane.load(task, weights, lr)
        for step in lane.plan:
            step()
    except Exception as error:
        return Trained(task, {}, float("nan"), error)
    return Trained(task, snapshot(lane.model), lane.mean_loss())
