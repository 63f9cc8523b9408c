"""FedSycle: the styles that a client sends. Its training is `clients.fedavg`, under Eq. 5."""

from fu_flower.clients.features import sample_set
from fu_flower.clients.node import Node
from fu_flower.federation.protocol import Centroids, Cluster
from fu_flower.fedsycle.centroids import centroids
from fu_flower.fedsycle.network import encode_samples
from fu_flower.fedsycle.spec import encoder_task
from fu_flower.utils.hashing import derive_seed


def styles(node: Node, instruction: Cluster) -> Centroids:
    """Eq. 4: cluster the styles of each client's training images, and return only the centroids."""
    settings, encoder = instruction.settings.fedsycle, instruction.encoder
    task = encoder_task(instruction.architecture, encoder)
    reply = Centroids(encoder_id=encoder.id)
    for client in instruction.clients:
        style = encode_samples(sample_set(node, client, "train"), encoder, task)["style"]
        if len(style) < settings.min_cluster:
            reply.failures[client] = "it has fewer images than fedsycle.min-cluster"
            continue
        seed = derive_seed(instruction.seed, client)
        reply.tensors[client] = centroids(style, settings.centroids, settings.min_cluster, seed)
    return reply
