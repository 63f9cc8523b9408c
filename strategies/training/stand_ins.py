"""Repeats a run's federated training on the server, with generated images in place of clients."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from flwr.app import MetricRecord
from torch import Tensor, nn

from fu_flower.engine import LocalTrainer, Loss, UpdateSum, Weights, Workload
from fu_flower.engine.configuration import hardware_for, local_schedule
from fu_flower.models.extension import extension_of
from fu_flower.models.losses import label_corrections
from fu_flower.store.model import Model
from fu_flower.strategies.training.algorithms import FedProx
from fu_flower.strategies.training.fedavg import FedAvg
from fu_flower.strategies.training.loop import RoundResult
from fu_flower.utils.errors import RunFailed, describe
from fu_flower.utils.progress import track


class StandIns:
    """Holds a stand-in for each client, with its label counts and with places in a pool of samples.

    Args:
        counts: Each client's count of each class.
        slots: Where in the pool each client's samples are, in the order of their classes.
        most: The most samples of all stand-ins in a round. Beyond it, each round draws a share.
        mixing: The greatest share of another sample in each.
        seed: The seed of all draws.
    """

    def __init__(
        self,
        counts: Mapping[str, Tensor],
        slots: Mapping[str, Tensor],
        most: int,
        mixing: float,
        seed: int,
    ) -> None:
        self._mixing, self._random = mixing, torch.Generator().manual_seed(seed)
        self.labels = {client: torch.repeat_interleave(row) for client, row in counts.items()}
        self._slots = slots
        self._all = torch.cat([torch.stack([self.labels[c], slots[c]]) for c in counts], dim=1)
        self._share = min(1.0, most / self._all.shape[1])

    def samples(self, client: str) -> dict[str, Tensor]:
        """Return a stand-in's samples for one round, and for each one of anyone's to mix in."""
        labels, random = self.labels[client], self._random
        size = max(1, round(self._share * len(labels)))
        rows = torch.randperm(len(labels), generator=random)[:size]
        others = self._all[:, torch.randint(self._all.shape[1], (size,), generator=random)]
        return {
            "label": labels[rows],
            "slot": self._slots[client][rows],
            "other_label": others[0],
            "other_slot": others[1],
            "mixing": self._mixing * torch.rand(size, generator=random),
        }


def rehearse(
    trainer: FedAvg, start: Model, rounds: int, stand_ins: StandIns, part: nn.Module, loss: Loss
) -> Weights:
    """Return `start` after `rounds` with the trainer's schedule, sampling and server step.

    Only the weights of `part` change, which `loss` is given with the stand-ins' samples.

    Raises:
        RunFailed: A stand-in's training failed or diverged.
    """
    settings, architecture = trainer.settings, start.architecture
    train, extension = settings.train, extension_of(architecture)
    schedule = replace(
        local_schedule(settings, train.epochs),
        proximal_mu=train.proximal_mu * isinstance(trainer, FedProx),
    )
    hardware, record = hardware_for(settings), trainer.context.run.record
    local = LocalTrainer(part, loss, schedule, hardware)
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
        weights = {name: model.weights[name] for name in part.state_dict()}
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
        stepped = trainer.step_toward(model.weights, model.weights | updates.apply())
        return RoundResult(model.replace(weights=stepped), MetricRecord(), {}, {})

    for _, result in trainer.rounds(start, track("rehearsal", range(1, rounds + 1)), run_round):
        start = result.model
    return start.weights
