"""Scoring a model on a client's validation split. Only counts leave the node."""

from torch import Tensor

from fu_flower.clients.features import inputs
from fu_flower.clients.node import Node
from fu_flower.engine import Batch, infer
from fu_flower.federation.protocol import AccuracyCount, ModelInstruction, Scores
from fu_flower.models import Classifier, build
from fu_flower.models.architecture import Architecture


def score(node: Node, instruction: ModelInstruction) -> Scores:
    """Return each client's count of correct answers."""
    network, architecture = received(node, instruction), instruction.architecture
    return Scores(
        validation={c: validate(node, network, c, architecture) for c in instruction.clients}
    )


def received(node: Node, instruction: ModelInstruction) -> Classifier:
    """Return the question's model, ready to be scored on this node's device."""
    network = scored_network(node, instruction.architecture)
    network.load_state_dict(instruction.tensors)
    return network


def scored_network(node: Node, architecture: Architecture) -> Classifier:
    """Return the one network of `architecture` into which this node loads weights to score them."""
    return node.keep(
        ("scored", architecture), lambda: node.hardware.place(build(architecture)).eval()
    )


def validate(
    node: Node, network: Classifier, client: str, architecture: Architecture
) -> AccuracyCount:
    """Count the validation samples that `network`, as `client` would use it, gets right."""
    samples = inputs(node, client, "validation", architecture)
    if not len(samples["label"]):
        return AccuracyCount()
    logits = answers(node, network, client, samples)
    return AccuracyCount(correct=int(is_right(logits, samples["label"]).sum()), total=len(logits))


def answers(node: Node, network: Classifier, client: str, samples: Batch) -> Tensor:
    """Return the logits of `samples`, under the condition of `client` if the network takes one."""
    device = node.hardware.device
    own = {"shares": node.label_shares(client, network.head.out_features).to(device)}
    return infer(lambda batch: network.logits({**batch, **own}), samples, device)


def is_right(logits: Tensor, labels: Tensor) -> Tensor:
    """Return whether each answer is the label. One that is not finite is wrong."""
    return (logits.argmax(dim=-1) == labels) & logits.isfinite().all(dim=-1)
