"""FedQUIT: the leaver's one step of distillation."""

from torch import Tensor

from fu_flower.clients.node import Node
from fu_flower.clients.score import client_logits, received_network
from fu_flower.clients.training import train_locally
from fu_flower.engine import Batch, Schedule, distillation_loss
from fu_flower.federation.protocol import Train, Update
from fu_flower.models import Classifier


def virtual_teacher(logits: Tensor, labels: Tensor) -> Tensor:
    """Put each sample's smallest logit in the place of its true class's."""
    return logits.scatter(1, labels[:, None], logits.amin(dim=1, keepdim=True))


def train(node: Node, instruction: Train) -> Update:
    """Distil the virtual teacher into the global model, on the leaver's data."""
    network = received_network(node, instruction)

    def targets(client: str, samples: Batch) -> Batch:
        logits = client_logits(node, network, client, samples)
        return {"teacher": virtual_teacher(logits, samples["label"])}

    schedule = Schedule(instruction.epochs, instruction.config["batch_size"], "adam")
    return train_locally(node, instruction, _imitate, columns=targets, schedule=schedule)


def _imitate(network: Classifier, batch: Batch) -> Tensor:
    return distillation_loss(batch["teacher"], network.logits(batch), temperature=1)
