"""EWC-SGA: a client's Fisher information, and the leaver's ascent."""

from dataclasses import dataclass

from torch import Tensor

from fu_flower.clients.baselines.statistics import gradient, mean_reply
from fu_flower.clients.node import Node
from fu_flower.clients.training import train_locally
from fu_flower.engine import Batch, Schedule
from fu_flower.federation.protocol import Query, QueryReply, Train, Update
from fu_flower.models import Classifier, Vectors, cross_entropy
from fu_flower.models.vectors import vector_of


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
    """Return the clients' Fisher diagonal: the mean of single samples' squared gradients."""
    most = instruction.config["samples"]
    return mean_reply(node, instruction, lambda *given: gradient(*given).square(), 1, most)
