"""The networks: a backbone, a head, and what a method puts between the two."""

from fu_flower.models.classifier import Classifier, cross_entropy
from fu_flower.models.networks import (
    build,
    from_classifier,
    initial_weights,
    restore,
    to_classifier,
)
from fu_flower.models.vectors import Vectors
from fu_flower.tasks.pixels import to_input
from fu_flower.zerofu.network import Conditioned

__all__ = [
    "Classifier",
    "Conditioned",
    "Vectors",
    "build",
    "cross_entropy",
    "from_classifier",
    "initial_weights",
    "restore",
    "to_classifier",
    "to_input",
]
