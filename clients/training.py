"""Local training, for any loss, and the canaries that ordinary training plants."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fu_flower.clients.node import Node
from fu_flower.clients.score import client_constants, inputs, validate
from fu_flower.engine import Augmentation, Batch, LocalTrainer, Loss, Schedule, UpdateSum, Workload
from fu_flower.engine.configuration import local_schedule
from fu_flower.engine.sums import FIGURES
from fu_flower.federation.disclosures import Disclosure
from fu_flower.federation.protocol import Train, Update
from fu_flower.models import Vectors, build
from fu_flower.models.canaries import Canaries
from fu_flower.models.extension import extension_of
from fu_flower.models.losses import label_corrections
from fu_flower.models.networks import frozen_names
from fu_flower.tasks import task_of
from fu_flower.utils.errors import RunFailed, describe
from fu_flower.utils.hashing import derive_seed, fingerprint
from fu_flower.utils.machine import fits_in_memory


def with_canaries(node: Node, instruction: Train, client: str) -> Batch:
    """Return a client's training split and then its canaries, which `is_canary` marks.

    Raises:
        RunFailed: If the instruction lacks the client's subkey.
    """
    if client not in instruction.canary_subkeys:
        raise RunFailed("it was sent no key for its canaries; train through a trainer's `round`")
    architecture, count = instruction.architecture, instruction.settings.audit.canaries
    canaries = Canaries(instruction.canary_subkeys[client], count)

    def joined() -> Batch:
        samples, task = (
            inputs(node, client, "train", architecture),
            node.client_data(client).dataset.task,
        )
        added = {
            **canaries.inputs(task, architecture, node.hardware.device),
            "label": canaries.labels(architecture.classes),
        }
        folder, size = node.caches(client)[-1], len(samples["label"])
        rows = {name: _concatenate(samples[name], added[name], folder) for name in samples}
        return {**rows, "is_canary": torch.arange(size + count) >= size}

    return node.cached(
        ("canaries", client, architecture, fingerprint(canaries.subkey.hex())), joined
    )


def _concatenate(samples: Tensor, added: Tensor, folder: Path) -> Tensor:
    """Return the rows of both. If they are too large for memory, a nameless file holds them."""
    if fits_in_memory(samples.nbytes):
        return torch.cat([samples, added])
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:
        shape = (len(samples) + len(added), *samples.shape[1:])
        mapped = np.memmap(file, added.numpy().dtype, "w+", shape=shape)
    return torch.cat([samples, added], out=torch.from_numpy(mapped))


@dataclass(frozen=True)
class ExceptCanaries:
    """Augments a batch, but leaves its canaries as they are, since that is how they are tested."""

    augmentation: Augmentation

    @property
    def draws(self) -> int:
        """The number of random numbers that it needs for each sample."""
        return self.augmentation.draws

    def __call__(self, batch: Batch, uniform: Tensor) -> Batch:
        """Return the changed batch."""
        changed = dict(self.augmentation(batch, uniform))
        for name, rows in batch.items():
            if changed[name] is not rows:
                is_canary = batch["is_canary"].view(-1, *[1] * (rows.ndim - 1))
                changed[name] = torch.where(is_canary, rows, changed[name])
        return changed


_LARGEST_LOSS = 1e30


def train(node: Node, instruction: Train) -> Update:
    """Train each client on its architecture's ordinary loss, with the run's augmentation.

    The run's canaries are planted, unless a method's own handler calls this.
    """
    settings = instruction.settings
    loss = extension_of(instruction.architecture).loss(settings)
    task, changes = task_of(instruction.architecture), settings.train.augment
    augmentation = task.augmentation(changes) if changes else None
    own_samples = None
    if settings.audit.canaries and instruction.handler is None:
        own_samples = partial(with_canaries, node, instruction)
        augmentation = ExceptCanaries(augmentation) if augmentation else None
    return train_locally(
        node,
        instruction,
        loss,
        own_constants=partial(corrections, node, instruction),
        augmentation=augmentation,
        own_samples=own_samples,
    )


def corrections(node: Node, instruction: Train, client: str) -> Batch:
    """Return the class weights and the prior with which the ordinary loss corrects for skew."""
    spec, labels = instruction.input_spec, node.samples(client, "train")["label"]
    classes = spec.classes if spec else [str(n) for n in range(instruction.architecture.classes)]
    return label_corrections(instruction.settings, labels, classes, node.erased_classes)


def train_locally(
    node: Node,
    instruction: Train,
    loss: Loss,
    constants: Batch | None = None,
    *,
    columns: Callable[[str, Batch], Batch] | None = None,
    schedule: Schedule | None = None,
    own_constants: Callable[[str], Batch] = lambda client: {},
    augmentation: Augmentation | None = None,
    own_samples: Callable[[str], Batch] | None = None,
) -> Update:
    """Train the instruction's clients side by side, each from the weights that it carries.

    Args:
        node: The node that hosts the clients.
        instruction: The server's instruction, as the handler received it.
        loss: A function of the network and a batch. Pass an equal one each round, since the node
            caches one trainer for it.
        constants: Tensors that every batch also holds.
        columns: A function of a client's id and its training samples that returns more tensors,
            with one row a sample. Each batch holds its own rows of them.
        schedule: The epochs, batch size and optimiser. The default is the run's.
        own_constants: A function of a client's id that returns more tensors for its batches.
        augmentation: What changes each batch. By default the samples are used as they are.
        own_samples: A function of a client's id that returns the samples to train on. By default
            they are its training split.

    Returns:
        The weighted sum of the clients' changes and losses, and the validation counts of the
        received model. A client whose training fails or diverges is listed in `failures`.
    """
    if instruction.return_models:
        node.disclose(Disclosure.UPDATES)
    architecture = instruction.architecture
    steps = schedule or replace(
        local_schedule(instruction.settings, instruction.epochs),
        proximal_mu=instruction.config.get("proximal-mu", 0.0),
    )
    if augmentation:
        steps = replace(steps, augmentation=augmentation)
    trainer = node.trainer(
        (architecture, loss, steps),
        lambda: LocalTrainer(build(architecture), loss, steps, node.hardware),
    )

    def workload(client: str) -> Workload:
        samples = (
            own_samples(client) if own_samples else inputs(node, client, "train", architecture)
        )
        if columns:
            samples = {**samples, **columns(client, samples)}
        held = {
            **(constants or {}),
            **client_constants(node, client, architecture),
            **own_constants(client),
        }
        return Workload(client, samples, derive_seed(instruction.seed, client), held)

    workloads = [workload(client) for client in instruction.clients]
    reply, loss_sum = Update(), FIGURES.zeros()
    updates = UpdateSum(instruction.tensors, node.hardware.device, frozen_names(architecture))
    for trained in trainer.run(instruction.tensors, workloads, instruction.lr):
        share = instruction.client_weights[client := trained.workload.name]
        if trained.error is not None:
            reply.failures[client] = describe(trained.error)
        elif abs(trained.loss) < _LARGEST_LOSS and updates.add(trained.weights, share):
            loss_sum += FIGURES.encode(share * trained.loss)
            if instruction.return_models:
                vectors = node.cached(("vectors", architecture), lambda: Vectors(architecture))
                reply.extras[f"of {client}"] = vectors.flatten(trained.weights)
        else:
            reply.failures[client] = (
                "its update is not finite or has diverged; try a lower train.lr, or the method's lr"
            )
    delivered = (client for client in instruction.clients if client not in reply.failures)
    validation = validate(node, instruction, delivered)
    reply.sums = {"update": updates.total, "loss": loss_sum, "validation": validation}
    return reply
