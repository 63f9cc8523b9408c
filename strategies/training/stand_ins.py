"""Repeats a run's federated training on the server, with generated images in place of clients."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import torch
from flwr.app import MetricRecord
from torch import Tensor

from fu_flower.engine import LocalTrainer, UpdateSum, Weights, Workload
from fu_flower.engine.configuration import hardware_for, local_schedule
from fu_flower.models import build
from fu_flower.models.extension import extension_of
from fu_flower.models.losses import label_corrections
from fu_flower.store.model import Model
from fu_flower.strategies.training.algorithms import FedProx
from fu_flower.strategies.training.fedavg import FedAvg
from fu_flower.strategies.training.loop import RoundResult
from fu_flower.tasks import task_of
from fu_flower.utils.errors import RunFailed, describe
from fu_flower.utils.progress import track


class StandIns:
    """Holds a stand-in for each client, with its label counts and with images from a pool.

    Args:
        counts: Each client's count of each class.
        slots: Where in the pool each client's samples are, in the order of their classes.
        images: Returns the pool's images from -1 to 1, given their classes and slots.
        most: The most images of all stand-ins in a round. Beyond it, each round draws a share.
        seed: The seed of all draws.
    """

    def __init__(
        self,
        counts: Mapping[str, Tensor],
        slots: Mapping[str, Tensor],
        images: Callable[[Tensor, Tensor], Tensor],
        most: int,
        seed: int,
    ) -> None:
        self._images, self._random = images, torch.Generator().manual_seed(seed)
        self.labels = {client: torch.repeat_interleave(row) for client, row in counts.items()}
        self._slots = slots
        self._share = min(1.0, most / sum(map(len, self.labels.values())))

    def samples(self, client: str) -> dict[str, Tensor]:
        """Return a stand-in's samples for one round, as a client would store them."""
        labels = self.labels[client]
        size = max(1, round(self._share * len(labels)))
        rows = torch.randperm(len(labels), generator=self._random)[:size]
        images = self._images(labels[rows], self._slots[client][rows]).movedim(1, -1)
        pixels = ((images + 1) * 127.5).round().to(torch.uint8)
        return {"image": pixels.cpu().contiguous(), "label": labels[rows]}


def rehearse(trainer: FedAvg, start: Model, rounds: int, stand_ins: StandIns) -> Weights:
    """Return `start` after `rounds` with the trainer's loss, schedule, sampling and server step.

    Raises:
        RunFailed: A stand-in's training failed or diverged.
    """
    settings, architecture = trainer.settings, start.architecture
    train, extension = settings.train, extension_of(architecture)
    schedule = replace(
        local_schedule(settings, train.epochs),
        proximal_mu=train.proximal_mu * isinstance(trainer, FedProx),
        augmentation=task_of(architecture).augmentation(train.augment) if train.augment else None,
    )
    hardware, record = hardware_for(settings), trainer.context.run.record
    local = LocalTrainer(build(architecture), extension.loss(settings), schedule, hardware)
    constants = {
        client: {
            **extension.client_constants(
                labels.bincount(minlength=architecture.classes) / len(labels)
            ),
            **label_corrections(settings, labels, record.classes, record.erased_classes),
        }
        for client, labels in stand_ins.labels.items()
    }

    def run_round(model: Model, server_round: int) -> RoundResult:
        weights = model.weights
        workloads = [
            Workload(
                client,
                stand_ins.samples(client),
                trainer.seed(server_round, client),
                constants[client],
            )
            for client in trainer.sample(server_round)
        ]
        total = sum(trainer.client_weight(workload.name) for workload in workloads)
        updates = UpdateSum(weights, hardware.device)
        for trained in local.run(weights, workloads, train.lr * trainer.decay(server_round)):
            share = trainer.client_weight(trained.workload.name) / total
            if trained.error or not updates.add(trained.weights, share):
                cause = describe(trained.error) if trained.error else "it has diverged"
                raise RunFailed(
                    f"The rehearsal failed in round {server_round} ({cause}). Repeat the request "
                    "with zerofu.recipe=guided, or with another method."
                )
        trained_model = model.replace(weights=trainer.step_toward(weights, updates.apply()))
        return RoundResult(trained_model, MetricRecord(), {}, {})

    for _, result in trainer.rounds(start, track("rehearsal", range(1, rounds + 1)), run_round):
        start = result.model
    return start.weights
