"""The networks: a backbone, a head, and what a method puts between the two.

The names here are imported on first use, so that reading an `Architecture` does not load torch.
"""

from typing import TYPE_CHECKING

from fu_flower.utils.importing import lazy_exports

if TYPE_CHECKING:
    from fu_flower.models.classifier import Classifier, cross_entropy
    from fu_flower.models.networks import (
        build,
        from_classifier,
        initial_weights,
        restore,
        to_classifier,
    )
    from fu_flower.models.vectors import Vectors

__all__ = [
    "Classifier",
    "Vectors",
    "build",
    "cross_entropy",
    "from_classifier",
    "initial_weights",
    "restore",
    "to_classifier",
]

__getattr__ = lazy_exports(__name__, __all__, ("classifier", "vectors", "networks"))
