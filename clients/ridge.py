"""Closed-form training at the clients: sums over the features of their samples."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from fu_flower.clients.node import Node
from fu_flower.clients.score import received_network
from fu_flower.data.source import Index
from fu_flower.engine import Hardware, infer
from fu_flower.engine.sums import Sum
from fu_flower.federation.disclosures import Disclosure
from fu_flower.federation.protocol import Query, QueryReply
from fu_flower.requests.versions import DataVersion
from fu_flower.ridge.calibration import Candidates
from fu_flower.ridge.kept import KeptFeatures, Sample
from fu_flower.ridge.network import ClosedFormClassifier
from fu_flower.ridge.sums import LEVELS, FeatureSums, rounded, zeros
from fu_flower.store.artifacts import Store, remove
from fu_flower.store.layout import KEPT, LOCK_FILE, ORIGIN_FILE
from fu_flower.tasks import Task
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.files import private_file

_BATCH = {"cpu": 16, "cuda": 128}
_LEAST_CLASS = 5
_KIND = "features and their sums"


def prepare(node: Node, instruction: Query) -> QueryReply:
    """Have each client keep the features and sums of its training samples. Nothing leaves."""
    for client in instruction.clients:
        with _kept(node, instruction, client, "train"):
            pass
    return QueryReply()


def sums(node: Node, instruction: Query) -> QueryReply:
    """Return the clients' ΦᵀΦ and ΦᵀY, for the features Φ and labels Y they train on."""
    node.disclose_in_sums(Disclosure.RIDGE)
    if not (node.cohort or node.shares_scores):
        _check_class_sizes(node, instruction.clients)
    classes, width = instruction.tensors["head.weight"].shape
    total = FeatureSums(zeros(width, classes), node.hardware.device)
    for client in instruction.clients:
        with _kept(node, instruction, client, "train") as kept:
            kept.add_to(total)
    return QueryReply(sums=total.total())


def _check_class_sizes(node: Node, clients: list[str]) -> None:
    """Refuse sums that no masks hide, if a class is so small that they nearly are one sample's."""
    sizes = (np.unique(node.client_data(c).labels("train"), return_counts=True)[1] for c in clients)
    if any((size < _LEAST_CLASS).any() for size in sizes):
        raise BadInput(
            f"it has a class of fewer than {_LEAST_CLASS} training samples, which sums without "
            f"masks would show. Ask for `{Disclosure.SCORES} = true` in its node config"
        )


def calibrate(node: Node, instruction: Query) -> QueryReply:
    """Return how each scale and adaptation does on some of the clients' validation samples."""
    node.disclose_in_sums(Disclosure.FIGURES)
    candidates = Candidates(**instruction.config["candidates"])
    total, classes = Sum(), instruction.architecture.classes
    total.add(candidates.zeros())
    for client in instruction.clients:
        with _kept(node, instruction, client, "validation", instruction.config["most"]) as kept:
            scored = sorted(
                (item for shard in kept.rows() for item in zip(*shard, strict=True)),
                key=lambda item: item[0],  # A sum of real numbers depends on their order.
            )
        if scored:
            _, rows, labels = zip(*scored, strict=True)
            features, shares = torch.stack(rows) / LEVELS, node.label_distribution(client, classes)
            total.add(candidates.terms(instruction.tensors, features, torch.stack(labels), shares))
    return QueryReply(sums=total.totals)


@contextmanager
def _kept(
    node: Node, instruction: Query, client: str, split: str, most: int | None = None
) -> Iterator[KeptFeatures]:
    """Yield the features of a client's split as it is now, or of the `most` with the lowest keys.

    Their folder names the version of the data that it holds, so a purge spares it if that is clean.
    """
    data, (samples, rows) = node.client_data(client), _samples(node, client, split, most)
    exclusions, input_spec = instruction.exclusions, instruction.input_spec
    if not (exclusions and input_spec):
        raise RunFailed("it was asked for sums outside a run")
    store, task = Store(node.state(client)), data.dataset.task
    folder = store.root / KEPT / f"{exclusions.key_id}-{split}"

    def encode(positions: list[int]) -> Tensor:
        chosen = replace(data, rows={split: rows[positions]})
        network, size = _network(node, instruction), batch_size(task, node.hardware)
        batches = (
            batch
            for chunk in chosen.chunks(split)
            for batch in torch.from_numpy(chunk.inputs).split(size)
        )
        return features_of(network, batches, size, node.hardware)

    with FileLock(private_file(store.root / LOCK_FILE)):  # Workers train references side by side.
        width = instruction.tensors["head.weight"].shape[1]
        kept = KeptFeatures(
            folder, instruction.config["network"], width, input_spec.classes, node.hardware.device
        )
        if not kept.holds(samples):
            store.record(folder, _KIND, [DataVersion(client)])
            kept.follow(samples, encode, with_total=split == "train")
        store.record(folder, _KIND, [exclusions.rest_of(client)])
        # Scales derive from every client. In other runs no request need ever renew these rows.
        if "scaling.mean" in instruction.tensors and not node.settings.is_closed_form:
            remove(folder / ORIGIN_FILE)
        yield kept


def _samples(node: Node, client: str, split: str, most: int | None) -> tuple[list[Sample], Index]:
    """Return a split's samples, each named by its content, and their rows in the data set."""
    data, samples, seen = node.client_data(client), [], Counter[Sample]()
    for chunk in data.chunks(split):
        contents = np.ascontiguousarray(chunk.task.content(chunk.inputs))
        for content, label in zip(contents, chunk.labels.values(), strict=True):
            seen[sample := Sample(hashlib.sha256(content).hexdigest()[:32], label)] += 1
            samples.append(Sample(f"{sample.key}-{seen[sample]}", label))
    order = sorted(range(len(samples)), key=samples.__getitem__)[:most]
    return [samples[position] for position in order], data.rows[split][order]


def _network(node: Node, instruction: Query) -> ClosedFormClassifier:
    network = received_network(node, instruction)
    assert isinstance(network, ClosedFormClassifier)
    return network


def batch_size(task: Task, hardware: Hardware) -> int:
    """Return how many samples' features are computed at once."""
    return max(1, _BATCH[hardware.device.type] // task.sample_cost)


def features_of(
    network: ClosedFormClassifier, batches: Iterable[Tensor], size: int, hardware: Hardware
) -> Tensor:
    """Return the rounded features of batches of at most `size`. On a CPU, each has one core."""
    encode = partial(_encoded, network, size=size, device=hardware.device)
    if hardware.has_streams or hardware.workers == 1:
        return torch.cat(list(map(encode, batches)))
    with ThreadPoolExecutor(
        hardware.workers, initializer=torch.set_num_threads, initargs=(1,)
    ) as pool:
        return torch.cat(list(pool.map(encode, batches)))


def _encoded(
    network: ClosedFormClassifier, inputs: Tensor, size: int, device: torch.device
) -> Tensor:
    """Return rounded features. The batch is filled up, as its size would change their rounding."""
    batch = {network.task.key: inputs[torch.arange(size) % len(inputs)]}
    features = infer(lambda batch: network.features(network.prepare(batch)), batch, device)
    return rounded(features[: len(inputs)])
