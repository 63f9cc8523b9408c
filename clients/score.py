"""Running a model on a client's samples, and counting those of its validation split."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from fu_flower.clients.node import Node
from fu_flower.engine import Batch, infer
from fu_flower.federation.protocol import ModelInstruction, Reply
from fu_flower.models import Classifier, build
from fu_flower.models.architecture import Architecture
from fu_flower.models.extension import SampleSet, extension_of


def inputs(node: Node, client: str, part: str, architecture: Architecture) -> Batch:
    """Return one split of a client, with the extra inputs that `architecture` reads."""
    samples = node.samples(client, part)
    if not len(samples["label"]):
        return samples

    def extended() -> Batch:
        extra = extension_of(architecture).extra_inputs(sample_set(node, client, part))
        return {**samples, **extra}

    return node.cached(("inputs", client, part, architecture), extended)


def client_constants(node: Node, client: str, architecture: Architecture) -> Batch:
    """Return the tensors that `architecture` reads in every batch of a client, on the CPU."""
    label_distribution = node.label_distribution(client, architecture.classes)
    return extension_of(architecture).client_constants(label_distribution)


def sample_set(node: Node, client: str, part: str) -> SampleSet:
    """Return one split of a client for an extension, whose results stay in the client's state."""
    return SampleSet(
        node.samples(client, part),
        lambda task: node.client_data(client).read_at(part, task.shape.image_size),
        node.hardware.device,
        lambda: node.cache(client, "features"),
    )


def score(node: Node, instruction: ModelInstruction) -> Reply:
    """Return how the model does on the clients' validation samples."""
    return Reply(sums={"validation": validate(node, instruction, instruction.clients)})


def received_network(node: Node, instruction: ModelInstruction) -> Classifier:
    """Return the instruction's model, ready to be scored on this node's device."""
    network = scored_network(node, instruction.architecture)
    network.load_state_dict(instruction.tensors)
    return network


def scored_network(node: Node, architecture: Architecture) -> Classifier:
    """Return the one network of `architecture` into which this node loads weights to score them."""
    return node.cached(
        ("scored", architecture), lambda: node.hardware.place(build(architecture)).eval()
    )


def validate(node: Node, instruction: ModelInstruction, clients: Iterable[str]) -> Tensor:
    """Return how many of the clients' validation samples the model gets right, and of how many."""
    network, counts = received_network(node, instruction), torch.zeros(2, dtype=torch.int64)
    for client in clients:
        samples = inputs(node, client, "validation", instruction.architecture)
        if len(labels := samples["label"]):
            logits = client_logits(node, network, client, samples)
            counts += torch.tensor([is_correct(logits, labels).sum(), len(labels)])
    return counts


def client_logits(node: Node, network: Classifier, client: str, samples: Batch) -> Tensor:
    """Return the logits of `samples` as `client` gets them, with its constants in each batch."""
    return run_as_client(node, network, client, samples, network.logits)


def client_offsets(node: Node, network: Classifier, client: str) -> Tensor | None:
    """Return what `network` adds to its head's output for `client`, if anything, on the CPU."""
    constants = client_constants(node, client, network.architecture).items()
    offsets = network.logit_offsets({k: value.to(node.hardware.device) for k, value in constants})
    return None if offsets is None else offsets.cpu()


def run_as_client(
    node: Node,
    network: Classifier,
    client: str,
    samples: Batch,
    function: Callable[[Batch], Tensor],
) -> Tensor:
    """Apply a `function` of `network` to `samples`, with the client's constants in each batch."""
    device, constants = node.hardware.device, client_constants(node, client, network.architecture)
    on_device = {name: value.to(device) for name, value in constants.items()}
    return infer(lambda batch: function({**batch, **on_device}), samples, device)


def is_correct(logits: Tensor, labels: Tensor) -> Tensor:
    """Return whether each prediction is the label. Logits that are not finite count as wrong."""
    return (logits.argmax(dim=-1) == labels) & logits.isfinite().all(dim=-1)
