"""Projected gradient ascent: the leaver's part."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fu_flower.clients.node import Node
from fu_flower.clients.training import train_locally
from fu_flower.engine import Batch, Schedule
from fu_flower.federation.protocol import Train, Update
from fu_flower.models import Classifier, Vectors, cross_entropy
from fu_flower.models.vectors import assign, vector_of


@dataclass(frozen=True)
class Projection:
    """Keeps the weights in the ball, and holds them once they are `distance` from the last model.

    A CUDA graph cannot stop early, so the steps after that are undone.
    """

    distance: float

    def __call__(self, network: nn.Module, state: Batch) -> None:
        offset = vector_of(network) - state["centre"]
        inside = state["centre"] + offset * (state["radius"] / offset.norm()).clamp(max=1)
        state["held"].copy_(torch.where(state["stopped"], state["held"], inside))
        state["stopped"].logical_or_((state["held"] - state["last"]).square().sum() > self.distance)
        assign(network, state["held"])


def train(node: Node, instruction: Train) -> Update:
    """Ascend the leaver's loss from the model that it received, which is the ball's centre."""
    options = instruction.config
    centre = Vectors(instruction.architecture).flatten(instruction.tensors)
    state = instruction.extras | {"centre": centre, "held": centre, "stopped": torch.tensor(False)}
    schedule = Schedule(
        instruction.epochs,
        options["batch_size"],
        momentum=options["momentum"],
        clip=options["clip"],
        constraint=Projection(options["distance"]),
    )
    return train_locally(node, instruction, _ascent, constants=state, schedule=schedule)


def _ascent(network: Classifier, batch: Batch) -> Tensor:
    return -cross_entropy(network, batch)
