"""The interface through which a method adds to a plain classifier."""

import pkgutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fu_flower.engine import Batch, Loss
from fu_flower.models.architecture import Architecture
from fu_flower.models.classifier import Classifier
from fu_flower.models.losses import supervised_loss
from fu_flower.settings import Settings
from fu_flower.tasks import Task

EXTENSIONS = {
    "features": "fu_flower.ridge.network:FeatureExtension",
    "encoder": "fu_flower.fedsycle.network:ContentExtension",
    "conditioned": "fu_flower.zerofu.network:ConditionExtension",
}
"""The class of each extension, by the field of `Architecture` that turns it on."""


class SampleSet(NamedTuple):
    """Gives an extension the samples for which it computes extra inputs.

    Attributes:
        batch: All the samples, in their stored form.
        decode: Returns the same samples in chunks, read again in the form of another task.
        device: The device on which to compute.
        cache: Makes and returns a folder that is private to their owner, if results may be saved.
    """

    batch: Batch
    decode: Callable[[Task], Iterable[NDArray[Any]]]
    device: torch.device
    cache: Callable[[], Path] | None = None


class Extension:
    """Says what a method adds to a plain classifier. This base class adds nothing.

    The core builds, trains, scores and exports every network through these methods.

    Attributes:
        is_personalised: Whether the network's output depends on the client that uses it.
        needs_distribution: Whether such a network takes a uniform one for no client in particular.
    """

    is_personalised: bool = False
    needs_distribution: bool = False

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture

    def build(self, backbone: nn.Module, width: int) -> Classifier:
        """Return a new network around a backbone that gives `width` features.

        For an architecture without a backbone, `backbone` is the identity and `width` is 0.
        """
        return Classifier(self.architecture, backbone, width)

    def loss(self, settings: Settings) -> Loss:
        """Return the loss of ordinary training. Equal settings must give an equal loss."""
        return supervised_loss

    def client_constants(self, label_distribution: Tensor) -> Batch:
        """Return the tensors that every batch of a client with this label distribution holds."""
        return {}

    def extra_inputs(self, samples: SampleSet) -> Batch:
        """Return the tensors, with one row a sample, that the network reads beside the samples."""
        return {}

    def extra_tasks(self) -> list[Task]:
        """Return the forms of a sample that an exported program takes after the stored one."""
        return []

    def export_module(self) -> nn.Module | None:
        """Return a traceable module that turns a tensor for each extra task into extra inputs."""
        return None

    def describe(self) -> dict[str, Any]:
        """Return the entries that the extension sets in an export's `model.json`."""
        return {}


def extension_of(architecture: Architecture) -> Extension:
    """Return the extension that `architecture` turns on, or the base class if there is none."""
    for field, reference in EXTENSIONS.items():
        if getattr(architecture, field):
            extension: Extension = pkgutil.resolve_name(reference)(architecture)
            return extension
    return Extension(architecture)


def is_personalised(architecture: Architecture) -> bool:
    """Return whether a network's output depends on the label counts of the client that uses it."""
    return extension_of(architecture).is_personalised


def is_plain(architecture: Architecture) -> bool:
    """Return whether `architecture` turns on no extension."""
    return not any(getattr(architecture, field) for field in EXTENSIONS)
