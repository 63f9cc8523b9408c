"""A client's content and style features. Each image is encoded once, and the result stays here."""

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from fu_flower.clients.node import Node
from fu_flower.engine import Batch
from fu_flower.fedsycle.encoders import open_encoder
from fu_flower.fedsycle.spec import EncoderSpec
from fu_flower.fedsycle.tensors import digest
from fu_flower.models.architecture import Architecture
from fu_flower.utils.files import write_bytes
from fu_flower.utils.hashing import fingerprint


def inputs(node: Node, client: str, part: str, architecture: Architecture) -> Batch:
    """Return one split of a client, with all that a network of `architecture` reads."""
    samples, encoder = node.samples(client, part), architecture.encoder
    if encoder is None or not len(samples["label"]):
        return samples
    size = architecture.encoder_size(encoder)
    return node.keep(
        ("inputs", client, part, encoder),
        lambda: {**samples, "content": encoded(node, client, part, encoder, size)["content"]},
    )


def encoded(node: Node, client: str, part: str, encoder: EncoderSpec, size: int) -> Batch:
    """Return the `content` and `style` of a split, from the client's state folder if there."""
    key = fingerprint(encoder.id, size, digest(node.samples(client, part)["image"]))
    path = node.state(client) / "features" / f"{key}.safetensors"
    try:
        return load_file(path)
    except (FileNotFoundError, SafetensorError):
        encode = open_encoder(encoder, node.hardware.device).encode
        chunks = [encode(torch.from_numpy(p)) for p in node.client_data(client).read_at(part, size)]
    content, style = (torch.cat(rows) for rows in zip(*chunks, strict=True))
    features = {"content": content, "style": style}
    write_bytes(path, save(features))
    return features
