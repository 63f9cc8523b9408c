"""Class-discriminative pruning: how strongly each channel responds to each class."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fu_flower.clients.baselines.statistics import mean_reply
from fu_flower.clients.node import Node
from fu_flower.clients.score import received_network
from fu_flower.engine import Batch
from fu_flower.federation.disclosures import Disclosure
from fu_flower.federation.protocol import Query, QueryReply
from fu_flower.models import Classifier
from fu_flower.models.layers import convolutions


def activations(node: Node, instruction: Query) -> QueryReply:
    """Return a row for each class: its part of each channel's mean, and then its share."""
    node.disclose(Disclosure.LABEL_COUNTS)
    layers = [chain.layers[-1] for chain in convolutions(received_network(node, instruction))]

    @torch.no_grad()
    def by_class(network: Classifier, batch: Batch) -> Tensor:
        labels, means = batch["label"], dict[nn.Module, Tensor]()

        def note(layer: nn.Module, inputs: object, output: Tensor) -> None:
            frames = output.relu().mean(dim=(2, 3))
            means[layer] = frames.view(len(labels), -1, frames.shape[1]).mean(dim=1)

        modules = [network.get_submodule(name) for name in layers]
        hooks = [module.register_forward_hook(note) for module in modules]
        try:
            network.embed(batch)
        finally:
            for hook in hooks:
                hook.remove()
        rows = F.pad(torch.cat([means[module] for module in modules], dim=1), (0, 1), value=1)
        one_hot = F.one_hot(labels, instruction.architecture.classes).float()
        return (one_hot.T @ rows).flatten() / len(labels)

    return mean_reply(node, instruction, by_class, instruction.settings.train.batch_size)
