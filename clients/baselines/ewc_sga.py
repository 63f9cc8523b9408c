"""EWC-SGA: a client's Fisher information, and the leaver's ascent."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fu_flower.clients.features import client_constants, inputs
from fu_flower.clients.node import Node
from fu_flower.clients.score import received_network
from fu_flower.clients.training import train_locally
from fu_flower.engine import Batch, Schedule, UpdateSum
from fu_flower.federation.protocol import Query, QueryReply, Train, Update
from fu_flower.models import Classifier, Vectors, cross_entropy
from fu_flower.models.vectors import vector_of
from fu_flower.utils.hashing import derive_seed


@dataclass(frozen=True)
class ElasticAscent:
    """The loss −CE + λ/2 Σ F (w − w₀)²."""

    penalty: float

    def __call__(self, network: Classifier, batch: Batch) -> Tensor:
        moved = (batch["fisher"] * (vector_of(network) - batch["anchor"]).square()).sum()
        return self.penalty / 2 * moved - cross_entropy(network, batch)


def train(node: Node, instruction: Train) -> Update:
    """Ascend the leaver's loss, with the gradient clipped."""
    options, train = instruction.config, instruction.settings.train
    held = instruction.extras | {
        "anchor": Vectors(instruction.architecture).flatten(instruction.tensors)
    }
    schedule = Schedule(instruction.epochs, train.batch_size, clip=options["clip"])
    return train_locally(
        node, instruction, ElasticAscent(options["penalty"]), held, schedule=schedule
    )


def fisher(node: Node, instruction: Query) -> QueryReply:
    """Return the weighted sum of the clients' Fisher diagonals."""
    network, reply, device = received_network(node, instruction), QueryReply(), node.hardware.device
    total = UpdateSum({"fisher": torch.zeros_like(vector_of(network).detach())}, device)
    for client in instruction.clients:
        samples = inputs(node, client, "train", instruction.architecture)
        random = torch.Generator().manual_seed(derive_seed(instruction.seed, client))
        rows = torch.randperm(len(samples["label"]), generator=random)
        constants = client_constants(node, client, instruction.architecture)
        own = {name: value.to(device) for name, value in constants.items()}
        batches = [
            {name: values[row][None].to(device) for name, values in samples.items()} | own
            for row in rows[: instruction.config["samples"]]
        ]
        weight = len(rows) / instruction.config["examples"]
        if not total.add({"fisher": diagonal(network, batches)}, weight):
            reply.failures[client] = "its Fisher information is not finite"
    reply.tensors = {"sum": total.total}
    return reply


def diagonal(network: Classifier, samples: Sequence[Batch]) -> Tensor:
    """Return the mean of the squared gradients of single samples."""
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    total = torch.zeros_like(vector_of(network).detach())
    for sample in samples:
        loss = cross_entropy(network, sample)
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        total += torch.cat([gradient.reshape(-1) for gradient in gradients]).square()
    return total / len(samples)
