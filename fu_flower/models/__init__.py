"""The networks: a backbone, a head, and what a method puts between the two."""

from fu_flower.models.build import build, initial_weights, restore
from fu_flower.models.classifier import Classifier, to_input
from fu_flower.models.conditioned import Conditioned

__all__ = ["Classifier", "Conditioned", "build", "initial_weights", "restore", "to_input"]
