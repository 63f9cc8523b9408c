"""What a network reads of a client: its samples, and what the network's extension adds."""

from fu_flower.clients.node import Node
from fu_flower.engine import Batch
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
        node.cache(client, "features"),
    )
