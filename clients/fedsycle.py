"""FedSycle: the styles that a client sends. Its training is `clients.fedavg`, under Eq. 5."""

from fu_flower.clients.features import encoded
from fu_flower.clients.node import Node
from fu_flower.federation.protocol import Centroids, Cluster
from fu_flower.fedsycle.centroids import centroids
from fu_flower.utils.hashing import derive_seed


def styles(node: Node, instruction: Cluster) -> Centroids:
    """Eq. 4: cluster the styles of each client's training images, and return only the centroids."""
    settings, encoder = instruction.settings.fedsycle, instruction.encoder
    size = instruction.architecture.encoder_size(encoder)
    reply = Centroids(encoder_id=encoder.id)
    for client in instruction.clients:
        style = encoded(node, client, "train", encoder, size)["style"]
        if len(style) < settings.min_cluster:
            reply.failures[client] = "it has fewer images than fedsycle.min-cluster"
            continue
        seed = derive_seed(instruction.seed, client)
        reply.tensors[client] = centroids(style, settings.centroids, settings.min_cluster, seed)
    return reply
