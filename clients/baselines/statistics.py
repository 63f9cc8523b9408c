"""Statistics of a client's training samples under a model, such as the mean of their gradients."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from fu_flower.clients.node import Node
from fu_flower.clients.score import client_constants, inputs, received_network
from fu_flower.engine import Batch, UpdateSum
from fu_flower.federation.protocol import Query, QueryReply
from fu_flower.models import Classifier, cross_entropy
from fu_flower.utils.hashing import derive_seed


def mean_reply(
    node: Node,
    instruction: Query,
    statistic: Callable[[Classifier, Batch], Tensor],
    batch_size: int,
    most: int | None = None,
) -> QueryReply:
    """Return the clients' part of the mean of a vector that `statistic` gives for each batch.

    Each client shuffles its samples, and uses the `most` first of them.
    """
    network, reply, total = received_network(node, instruction), QueryReply(), None
    for client in instruction.clients:
        size = len(node.samples(client, "train")["label"])
        batches = _batches(node, instruction, client, batch_size, most)
        summed = sum(statistic(network, batch) * len(batch["label"]) for batch in batches)
        mean = torch.as_tensor(summed) / min(size, most or size)
        total = total or UpdateSum({"mean": torch.zeros_like(mean)}, node.hardware.device)
        if not total.add({"mean": mean}, size / instruction.config["examples"]):
            reply.failures[client] = "what it measured is not finite"
        reply.sums = {"mean": total.total}
    return reply


def gradient(network: Classifier, batch: Batch) -> Tensor:
    """Return the gradient of a batch's cross-entropy, as one vector."""
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    loss = cross_entropy(network, batch)
    gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
    return torch.cat([gradient.reshape(-1) for gradient in gradients])


def _batches(
    node: Node, instruction: Query, client: str, size: int, most: int | None
) -> Iterator[Batch]:
    samples, device = inputs(node, client, "train", instruction.architecture), node.hardware.device
    random = torch.Generator().manual_seed(derive_seed(instruction.seed, client))
    constants = client_constants(node, client, instruction.architecture)
    for rows in torch.randperm(len(samples["label"]), generator=random)[:most].split(size):
        batch = {**{name: values[rows] for name, values in samples.items()}, **constants}
        yield {name: values.to(device) for name, values in batch.items()}
