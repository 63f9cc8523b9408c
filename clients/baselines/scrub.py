"""SCRUB: distillation from the original, which the leaver ascends and the others descend."""

from dataclasses import dataclass
from functools import partial

from torch import Tensor

from fu_flower.clients.node import Node
from fu_flower.clients.score import client_logits, scored_network
from fu_flower.clients.training import corrections, train_locally
from fu_flower.engine import Batch, Loss, Schedule, distillation_loss
from fu_flower.federation.protocol import Train, Update
from fu_flower.models import Classifier
from fu_flower.models.extension import extension_of


@dataclass(frozen=True)
class Distillation:
    """The loss α·KD, plus γ times the `own` loss if there is one."""

    temperature: float
    alpha: float
    gamma: float = 0.0
    own: Loss | None = None

    def __call__(self, network: Classifier, batch: Batch) -> Tensor:
        loss = self.alpha * distillation_loss(
            batch["teacher"], network.logits(batch), self.temperature
        )
        return loss + self.gamma * self.own(network, batch) if self.own else loss


def ascend(node: Node, instruction: Train) -> Update:
    """Move away from the original on the data to forget."""
    loss = Distillation(instruction.config["temperature"], alpha=-1.0)
    schedule = Schedule(instruction.epochs, instruction.settings.train.batch_size, "adam")
    teacher = partial(_teacher, node, instruction)
    return train_locally(node, instruction, loss, columns=teacher, schedule=schedule)


def descend(node: Node, instruction: Train) -> Update:
    """Imitate the original on the retained data, and fit its labels."""
    config, task_loss = (
        instruction.config,
        extension_of(instruction.architecture).loss(instruction.settings),
    )
    return train_locally(
        node,
        instruction,
        Distillation(config["temperature"], config["alpha"], config["gamma"], task_loss),
        columns=partial(_teacher, node, instruction),
        own_constants=partial(corrections, node, instruction),
    )


def _teacher(node: Node, instruction: Train, client: str, samples: Batch) -> Batch:
    teacher = scored_network(node, instruction.architecture)
    teacher.load_state_dict(instruction.extras)
    return {"teacher": client_logits(node, teacher, client, samples)}
