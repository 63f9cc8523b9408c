"""Training many clients concurrently: on streams on a GPU, and on threads on a CPU."""

import copy
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import islice
from queue import SimpleQueue

import torch
from torch import nn

from fu_flower.engine.hardware import Hardware, seeded, threads
from fu_flower.engine.losses import Loss, StepLoss
from fu_flower.engine.memory import OUT_OF_MEMORY, MemoryPlan, is_out_of_memory
from fu_flower.engine.replica import Replica, Schedule, Workload
from fu_flower.engine.weights import Weights, snapshot
from fu_flower.utils.errors import RunFailed
from fu_flower.utils.progress import log


@dataclass(frozen=True)
class Trained:
    """The result of training one workload.

    Attributes:
        workload: The workload.
        weights: The trained weights, on the training device. They are empty after an error.
        loss: The mean loss over all steps, or NaN after an error.
        error: The exception that ended the training, or None.
    """

    workload: Workload
    weights: Weights
    loss: float
    error: Exception | None = None


class LocalTrainer:
    """Trains a copy of a model for each of many clients.

    A workload's result does not depend on what is trained beside it. Keep the trainer between
    rounds, so that it reuses its model copies and CUDA graphs.

    Args:
        model: The network to copy. It is not changed itself.
        loss: A function from a copy of the model and a batch to the batch's mean loss.
        schedule: The epochs, batch size and optimiser.
        hardware: Where to train, and how many clients at once.
    """

    def __init__(self, model: nn.Module, loss: Loss, schedule: Schedule, hardware: Hardware):
        self._model, self._schedule, self._hardware = model, schedule, hardware
        self._loss = StepLoss(loss, hardware)
        self._replicas: list[Replica] = []
        self._draws_random: bool | None = None
        self.plan: MemoryPlan | None = None
        self._longest, self._is_running = 0, False
        weakref.finalize(self, _release, self._replicas)
        _trainers.add(self)

    def run(self, weights: Weights, workloads: Sequence[Workload], lr: float) -> Iterator[Trained]:
        """Train each workload from the same `weights`, at the learning rate `lr`.

        Workloads that run out of memory are repeated: after idle trainers are released, then with
        fewer clients at once, and at last with their samples left on the host.

        Yields:
            A result for each workload, in no fixed order. An exception in one workload is put into
            its result's `error`, and the others go on.

        Raises:
            RunFailed: Not even one copy of the model fits into memory.
        """
        self._is_running = True
        try:
            yield from self._run(weights, sorted(workloads, key=len, reverse=True), lr)
        finally:
            self._is_running = False

    def release(self) -> None:
        """Free the copies of the model, with their data and graphs. `run` makes them again."""
        _release(self._replicas)

    def _run(self, weights: Weights, queue: list[Workload], lr: float) -> Iterator[Trained]:
        while queue:
            self._longest = len(queue[0])
            plan = self.plan = self.plan or self._first_plan(queue[0])
            out_of_memory = []
            for trained in self._attempt(weights, queue, lr, plan):
                if is_out_of_memory(trained.error):
                    out_of_memory.append(trained.workload)
                else:
                    yield trained
            if not out_of_memory:
                return
            self.release()
            queue = sorted(out_of_memory, key=len, reverse=True)
            if _release_idle_trainers():
                continue
            if (smaller := plan.smaller(self._hardware)) is None:
                for workload in out_of_memory:
                    yield _failed(workload, RunFailed(OUT_OF_MEMORY))
                return
            log.warning("Out of memory. Training goes on with %s.", smaller)
            self.plan = smaller

    def _first_plan(self, largest: Workload) -> MemoryPlan:
        hardware = self._hardware
        if hardware.workers == 1 and not hardware.has_streams:
            return MemoryPlan(1)
        try:
            with seeded(0):
                footprint = self._ensure_replicas(1)[0].footprint(largest)
        except Exception:  # Training the workload meets the same error, and reports it.
            return MemoryPlan(hardware.workers)
        data = sum(rows.nbytes for rows in largest.samples.values())
        return MemoryPlan.within(hardware, footprint, data)

    def _attempt(
        self, weights: Weights, workloads: list[Workload], lr: float, plan: MemoryPlan
    ) -> Iterator[Trained]:
        queue = list(workloads)
        if self._hardware.has_streams:
            weights = {name: value.to(self._hardware.device) for name, value in weights.items()}
            for first in range(0, len(queue), plan.workers):
                yield from self._train_on_streams(weights, queue[first:][: plan.workers], lr, plan)
            return
        with threads(1):
            # Threads share one random state, so a model that draws from it (dropout) trains its
            # clients in turn. The shortest workload, run alone, shows whether this one does.
            while queue and (self._draws_random is not False or plan.workers == 1):
                yield self._train_alone(weights, queue.pop(), lr)
            yield from self._train_on_threads(weights, queue, lr, min(plan.workers, len(queue)))

    def _ensure_replicas(self, count: int) -> list[Replica]:
        """Return the replicas, after adding to them until there are `count` or memory is full."""
        try:
            while len(self._replicas) < count:
                model = copy.deepcopy(self._model)
                self._replicas.append(Replica(model, self._loss, self._schedule, self._hardware))
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            if not self._replicas:
                if not _release_idle_trainers():
                    raise RunFailed(OUT_OF_MEMORY) from error
                return self._ensure_replicas(count)
        return self._replicas

    def _train_alone(self, weights: Weights, workload: Workload, lr: float) -> Trained:
        replica = self._ensure_replicas(1)[0]
        with seeded(workload.seed):
            before = torch.get_rng_state()
            trained = _train(replica, weights, workload, lr)
            if trained.error is None and not self._draws_random:
                self._draws_random = not torch.equal(before, torch.get_rng_state())
        return trained

    def _train_on_threads(
        self, weights: Weights, workloads: list[Workload], lr: float, workers: int
    ) -> Iterator[Trained]:
        if not workloads:
            return
        idle: SimpleQueue[Replica] = SimpleQueue()
        for replica in self._ensure_replicas(workers):
            idle.put(replica)

        def work(workload: Workload) -> Trained:
            replica = idle.get()
            try:
                return _train(replica, weights, workload, lr)
            finally:
                idle.put(replica)

        waiting = iter(workloads)
        with ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            # Few are begun at a time, so that results do not pile up behind a long one.
            running = {pool.submit(work, workload) for workload in islice(waiting, 2 * workers)}
            while running:
                done, running = wait(running, return_when=FIRST_COMPLETED)
                running |= {pool.submit(work, workload) for workload in islice(waiting, len(done))}
                yield from (future.result() for future in done)

    def _train_on_streams(
        self, weights: Weights, workloads: list[Workload], lr: float, plan: MemoryPlan
    ) -> Iterator[Trained]:
        running = self._assign(workloads)
        placed = set(map(id, running.values()))
        for workload in workloads:
            if id(workload) not in placed:
                yield _failed(workload, MemoryError())
        for replica, workload in list(running.items()):
            try:
                replica.load(workload, weights, lr, plan.streamed, self._longest)
                replica.stream.seed(workload.seed)
            except Exception as error:
                replica.stream.join()
                yield _failed(running.pop(replica), error)
        # Step k of every client is queued before step k + 1 of any, which keeps all streams busy.
        for position in range(max((len(replica.steps) for replica in running), default=0)):
            for replica in [replica for replica in running if position < len(replica.steps)]:
                try:
                    with replica.stream.active():
                        replica.steps[position]()
                except Exception as error:
                    replica.stream.join()
                    yield _failed(running.pop(replica), error)
        for replica, workload in running.items():
            replica.stream.join()
            yield _result(replica, workload)

    def _assign(self, workloads: list[Workload]) -> dict[Replica, Workload]:
        """Give each workload the replica that has its data, or else a spare one."""
        by_samples = {id(replica.samples): replica for replica in self._replicas}
        assigned: dict[Replica, Workload] = {}
        unassigned = []
        for workload in workloads:
            if replica := by_samples.pop(id(workload.samples), None):
                assigned[replica] = workload
            else:
                unassigned.append(workload)
        replicas = self._ensure_replicas(len(workloads))
        spare = [replica for replica in replicas if replica not in assigned]
        return assigned | dict(zip(spare, unassigned, strict=False))


_trainers: weakref.WeakSet[LocalTrainer] = weakref.WeakSet()


def _release_idle_trainers() -> bool:
    """Free what this process's other trainers hold, and return whether they held anything."""
    idle = [trainer for trainer in _trainers if trainer._replicas and not trainer._is_running]
    for trainer in idle:
        trainer.release()
    return bool(idle)


def _release(replicas: list[Replica]) -> None:
    while replicas:
        replicas.pop().release()


def _train(replica: Replica, weights: Weights, workload: Workload, lr: float) -> Trained:
    try:
        replica.load(workload, weights, lr, streamed=False)
        for step in replica.steps:
            step()
    except Exception as error:
        return _failed(workload, error)
    return _result(replica, workload)


def _result(replica: Replica, workload: Workload) -> Trained:
    try:
        return Trained(workload, snapshot(replica.model), replica.mean_loss())
    except Exception as error:
        return _failed(workload, error)


def _failed(workload: Workload, error: Exception) -> Trained:
    """Return the result of a workload that raised `error`.

    A failed allocation is replaced by a new error, since its traceback keeps tensors alive.
    """
    return Trained(workload, {}, float("nan"), MemoryError() if is_out_of_memory(error) else error)
