"""SalUn: the leaver's gradient, and training that moves the salient weights alone."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from fu_flower.clients.baselines.statistics import gradient, mean_reply
from fu_flower.clients.node import Node
from fu_flower.clients.training import corrections, train_locally
from fu_flower.engine import Batch, Loss
from fu_flower.engine.configuration import local_schedule
from fu_flower.federation.protocol import Query, QueryReply, Train, Update
from fu_flower.models import Vectors, cross_entropy
from fu_flower.models.extension import extension_of
from fu_flower.models.vectors import assign, vector_of
from fu_flower.utils.hashing import derive_seed


def saliency(node: Node, instruction: Query) -> QueryReply:
    """Return the mean gradient of the data to forget."""
    return mean_reply(node, instruction, gradient, instruction.settings.train.batch_size)


def mislabel(node: Node, instruction: Train) -> Update:
    """Train on the data to forget, with labels that are drawn anew in each round."""

    def random_labels(client: str, samples: Batch) -> Batch:
        random = torch.Generator().manual_seed(derive_seed(instruction.seed, client, "labels"))
        classes = instruction.architecture.classes
        return {"label": torch.randint(classes, samples["label"].shape, generator=random)}

    return _train_masked(node, instruction, cross_entropy, columns=random_labels)


def retain(node: Node, instruction: Train) -> Update:
    """Train on the retained data, with the run's own loss."""
    loss = extension_of(instruction.architecture).loss(instruction.settings)
    return _train_masked(
        node, instruction, loss, own_constants=partial(corrections, node, instruction)
    )


def _train_masked(node: Node, instruction: Train, loss: Loss, **more: Any) -> Update:
    held = instruction.extras | {
        "anchor": Vectors(instruction.architecture).flatten(instruction.tensors)
    }
    schedule = replace(
        local_schedule(instruction.settings, instruction.epochs), constraint=_restore
    )
    return train_locally(node, instruction, loss, held, schedule=schedule, **more)


def _restore(network: nn.Module, held: Batch) -> None:
    """Put back the weights outside the mask, which momentum and decay move without a gradient."""
    assign(network, torch.where(held["mask"], vector_of(network), held["anchor"]))
