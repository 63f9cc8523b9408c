"""FedSycle: the styles that a client sends. Its local training is the ordinary one."""

from fu_flower.clients.node import Node
from fu_flower.clients.score import sample_set
from fu_flower.federation.disclosures import Disclosure
from fu_flower.federation.protocol import Query, QueryReply
from fu_flower.fedsycle.centroids import centroids
from fu_flower.fedsycle.network import encode_samples
from fu_flower.fedsycle.options import FedSycleOptions
from fu_flower.fedsycle.spec import encoder_task
from fu_flower.models.architecture import EncoderSpec
from fu_flower.settings import section_of
from fu_flower.utils.hashing import derive_seed

_LEAST_CLUSTER = 5


def styles(node: Node, instruction: Query) -> QueryReply:
    """Return the centroids of the styles of each client's training images (Eq. 4)."""
    settings = section_of(instruction.settings, "fedsycle", FedSycleOptions)
    node.disclose(Disclosure.STYLES)
    if settings.min_cluster < _LEAST_CLUSTER:  # Such a mean is close to one image's features.
        node.disclose(Disclosure.SCORES)
    encoder = EncoderSpec.model_validate(instruction.config["encoder"])
    task = encoder_task(instruction.architecture, encoder)
    reply = QueryReply(values={"encoder_id": encoder.id})
    for client in instruction.clients:
        style = encode_samples(sample_set(node, client, "train"), encoder, task)["style"]
        if len(style) < settings.min_cluster:
            reply.failures[client] = "it has fewer images than fedsycle.min-cluster"
            continue
        seed = derive_seed(instruction.seed, client)
        reply.tensors[client] = centroids(style, settings.centroids, settings.min_cluster, seed)
    return reply
