"""From an architecture to a network."""

import inspect

import torch
from torch import nn

from fu_flower.architecture import Architecture
from fu_flower.engine import Weights, seeded, snapshot
from fu_flower.errors import BadInput, FuError, describe
from fu_flower.models import backbones
from fu_flower.models.aligned import Aligned, Probe
from fu_flower.models.classifier import Classifier
from fu_flower.models.conditioned import Conditioned


def build(architecture: Architecture, seed: int = 0) -> Classifier:
    """Return a new network on the CPU, initialised from `seed`."""
    classes, encoder = architecture.classes, architecture.encoder
    with seeded(seed):
        if encoder and architecture.backbone is None:
            return Probe(classes, encoder.content_width)
        backbone, width = _backbone(architecture)
        if encoder:
            return Aligned(backbone, width, classes, encoder.content_width)
        return (Conditioned if architecture.conditioned else Classifier)(backbone, width, classes)


def initial_weights(architecture: Architecture, seed: int) -> Weights:
    """Return the weights from which a training starts."""
    return snapshot(build(architecture, seed))


def restore(architecture: Architecture, weights: Weights) -> Classifier:
    """Return a network in evaluation mode, with its own copy of `weights`."""
    network = build(architecture)
    network.load_state_dict(weights)
    return network.eval()


def _backbone(architecture: Architecture) -> tuple[nn.Module, int]:
    name, channels, size = architecture.backbone, architecture.channels, architecture.image_size
    factory = backbones.find(str(name))
    try:
        offered = {"channels": channels, "size": size, "classes": architecture.classes}
        wanted = inspect.signature(factory).parameters
        backbone = factory(**{key: value for key, value in offered.items() if key in wanted})
        with torch.no_grad():
            _, width = backbone.eval()(torch.zeros(2, channels, size, size)).shape
    except FuError:
        raise
    except Exception as error:
        raise BadInput(
            f"model.name={name} does not turn images of shape (N, {channels}, {size}, {size}) into "
            f"features of shape (N, width): {describe(error)}. A factory may take `channels`, "
            "`size` and `classes`, and returns such a torch module."
        ) from error
    return backbone.train(), width
