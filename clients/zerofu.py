"""ZeroFU at the clients: their class moments, and the student that the paper distils on each."""

import torch

from fu_flower.clients.node import Node
from fu_flower.clients.noisy_counts import has_lost_people, noisy_counts, secret_seed
from fu_flower.data.client_dataset import ClientDataset
from fu_flower.engine import Batch
from fu_flower.engine.weights import group
from fu_flower.federation.disclosures import Disclosure
from fu_flower.federation.protocol import Query, QueryReply
from fu_flower.settings import section_of
from fu_flower.utils.hashing import derive_seed
from fu_flower.zerofu.distillation import distil
from fu_flower.zerofu.moments import AllFeatures, Moments, measure
from fu_flower.zerofu.options import ZeroFUOptions


def class_moments(node: Node, instruction: Query) -> QueryReply:
    """Return the moments of each client's training images, or nothing if the site keeps them."""
    if not node.shares_moments:
        return QueryReply()
    node.disclose(Disclosure.MOMENTS)
    features = node.hardware.place(AllFeatures(instruction.architecture, instruction.tensors))
    moments = []
    for client in instruction.clients:
        samples = node.samples(client, "train")
        if client in instruction.config["repeats"] or has_lost_people(node, client):
            moments.append(_of_half(features, samples, node.client_data(client)))
        else:
            moments.append(measure(features, samples["image"], samples["label"]))
    return QueryReply(tensors=group([each._asdict() for each in moments]))


def _of_half(features: AllFeatures, samples: Batch, data: ClientDataset) -> Moments:
    """Return the moments of about half of each class, drawn anew for each version of the data.

    Two versions then differ by many images, and not by the erased ones alone. The sizes that go
    with them follow the noisy label counts.
    """
    labels, sizes = samples["label"], torch.tensor(noisy_counts(data)) // 2
    random = torch.Generator().manual_seed(derive_seed(secret_seed(data), "moments"))
    order = torch.randperm(len(labels), generator=random)
    by_class = ((order[labels[order] == label], int(size)) for label, size in enumerate(sizes))
    rows = torch.cat([rows[: min(size, len(rows) * 3 // 4)] for rows, size in by_class])
    moments = measure(features, samples["image"][rows], labels[rows])
    return moments._replace(counts=sizes[moments.classes].to(moments.counts.dtype))


def own_student(node: Node, instruction: Query) -> QueryReply:
    """Run Algorithm 2 for each client alone. No data is opened."""
    students = [
        distil(
            instruction.architecture,
            instruction.tensors,
            torch.tensor([instruction.config["labels"][client]]),
            torch.tensor(instruction.config["leaver_labels"]),
            section_of(instruction.settings, "zerofu", ZeroFUOptions),
            node.hardware,
            derive_seed(instruction.seed, client),
        )
        for client in instruction.clients
    ]
    return QueryReply(tensors=group(students))
