"""Ridge at the clients: sums over the features of their training samples."""

import hashlib

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from fu_flower.clients.node import Node
from fu_flower.clients.score import received_network
from fu_flower.engine import infer
from fu_flower.engine.sums import FixedPoint, Sum
from fu_flower.federation.disclosures import Disclosure
from fu_flower.federation.protocol import Query, QueryReply
from fu_flower.utils.files import write_bytes
from fu_flower.utils.hashing import fingerprint

_BATCH = 16
SUMS = FixedPoint(3)
"""The whole numbers in which the clients' sums are added up."""


def encode(node: Node, instruction: Query) -> QueryReply:
    """Cache the features of each client's training samples. Nothing leaves the site."""
    for client in instruction.clients:
        _features(node, instruction, client)
    return QueryReply()


def sums(node: Node, instruction: Query) -> QueryReply:
    """Return the clients' ΦᵀΦ, as its upper triangle, and ΦᵀY. Φ ends in a column of ones."""
    node.disclose(Disclosure.RIDGE)
    total = Sum()
    for client in instruction.clients:
        features = F.pad(_features(node, instruction, client).double(), (0, 1), value=1)
        labels = F.one_hot(node.samples(client, "train")["label"], instruction.architecture.classes)
        rows, columns = torch.triu_indices(features.shape[1], features.shape[1])
        gram = (features.T @ features)[rows, columns]
        total.add({"gram": SUMS.encode(gram), "labels": SUMS.encode(features.T @ labels.double())})
    return QueryReply(sums=total.totals)


def _features(node: Node, instruction: Query, client: str) -> Tensor:
    """Return the features of a client's training samples. Each is cached by its content.

    Scaled numbers are not cached, as their scales derive from the other clients' data.
    """
    task = node.client_data(client).dataset.task
    key, samples = task.key, node.samples(client, "train")[task.key]
    hashes = [hashlib.sha256(sample.tobytes()).digest() for sample in samples.numpy()]
    name = f"embeddings-{fingerprint(instruction.config['key'])}.safetensors"
    path = node.cache(client, "features") / name
    try:
        cached = load_file(path)
        known = dict(zip(map(bytes, cached["hashes"].numpy()), cached["features"], strict=True))
    except (FileNotFoundError, SafetensorError):
        known = {}
    if new := [row for row, digest in enumerate(hashes) if digest not in known]:
        network, device = received_network(node, instruction), node.hardware.device
        for rows in torch.tensor(new).split(_BATCH):
            # Every batch is filled up, so that no sample's rounding depends on how many there are.
            batch = {key: samples[F.pad(rows, (0, _BATCH - len(rows)))]}
            features = infer(network.embed, batch, device)
            known |= {
                hashes[row]: vector for row, vector in zip(rows.tolist(), features, strict=False)
            }
    features = torch.stack([known[digest] for digest in hashes])
    if new and not task.scaled_width:
        stored = torch.frombuffer(bytearray().join(hashes), dtype=torch.uint8).view(len(hashes), -1)
        write_bytes(path, save({"hashes": stored, "features": features}))
    return features
