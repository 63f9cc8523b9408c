"""From an architecture to a network."""

import inspect
import os
from pathlib import Path

import torch
from torch import nn

from fu_flower import importing
from fu_flower.architecture import Architecture
from fu_flower.engine import Weights, seeded, snapshot
from fu_flower.engine.weights import below
from fu_flower.errors import BadInput, FuError, describe
from fu_flower.models import backbones, zoo
from fu_flower.models.aligned import Aligned, Probe
from fu_flower.models.classifier import Classifier
from fu_flower.models.conditioned import Conditioned
from fu_flower.models.foreign import lack, misfit, read_weights
from fu_flower.models.heads import behead


def build(architecture: Architecture, seed: int = 0) -> Classifier:
    """Return a new network on the CPU, initialised from `seed`."""
    classes, encoder = architecture.classes, architecture.encoder
    with seeded(seed):
        if encoder and architecture.backbone is None:
            return Probe(classes, encoder.content_width)
        backbone, width, _ = _backbone(architecture)
        if encoder:
            return Aligned(backbone, width, classes, encoder.content_width)
        return (Conditioned if architecture.conditioned else Classifier)(backbone, width, classes)


def initial_weights(architecture: Architecture, seed: int) -> Weights:
    """Return the weights from which a training starts."""
    network, named = build(architecture, seed), architecture.pretrained
    if named and architecture.backbone:
        is_file = os.path.isfile(named) or Path(named).name != named or Path(named).suffix
        tensors = (
            read_weights(Path(named)) if is_file else zoo.published(architecture.backbone, named)
        )
        own = backbones.unwrapped(network.backbone)
        counters = {k: v for k, v in own.state_dict().items() if k.endswith("num_batches_tracked")}
        if cause := lack(counters | tensors, own.state_dict()):
            raise BadInput(
                f"model.weights={named} does not fit {architecture.backbone}: {cause}. Give the "
                "state_dict of that network."
            )
        own.load_state_dict({name: (counters | tensors)[name] for name in own.state_dict()})
    return snapshot(network)


def from_classifier(architecture: Architecture, tensors: Weights) -> Weights:
    """Rename the state dict of the classifier that `model.name` makes. Ours is taken as it is."""
    wanted, head = snapshot(build(architecture)), _backbone(architecture)[2]
    if head and misfit(tensors, wanted):
        tensors = {
            f"head.{leaf}" if layer == head else f"backbone.{name}": value
            for name, value in tensors.items()
            for layer, _, leaf in [name.rpartition(".")]
        }
        tensors.setdefault("head.bias", torch.zeros(architecture.classes))
    if cause := misfit(tensors, wanted):
        raise BadInput(
            f"The weights are not those of {architecture.title} for the data's "
            f"{architecture.classes} classes: {cause}. Set model.name to the module:factory that "
            "makes their classifier."
        )
    return {name: tensors[name].to(like.dtype) for name, like in wanted.items()}


def to_classifier(architecture: Architecture, weights: Weights) -> Weights | None:
    """Undo `from_classifier`, if the network is no more than a classifier of the user's."""
    if architecture.conditioned or architecture.encoder or not (head := _backbone(architecture)[2]):
        return None
    return below(weights, "backbone.") | {
        f"{head}.{k}": v for k, v in below(weights, "head.").items()
    }


def restore(architecture: Architecture, weights: Weights) -> Classifier:
    """Return a network in evaluation mode, with its own copy of `weights`."""
    network = build(architecture)
    network.load_state_dict(weights)
    return network.eval()


def _backbone(architecture: Architecture) -> tuple[nn.Module, int, str | None]:
    """Return the backbone, its width, and the name of the last layer if one was taken out."""
    name, channels, size = architecture.backbone, architecture.channels, architecture.image_size
    factory = backbones.find(str(name))
    try:
        offered = {"channels": channels, "size": size, "classes": architecture.classes}
        wanted = inspect.signature(factory).parameters
        backbone = factory(**{key: value for key, value in offered.items() if key in wanted})
        images, head = torch.linspace(-1, 1, 2 * channels * size**2).view(2, -1, size, size), None
        with torch.no_grad():
            _, width = backbone.eval()(images).shape
            is_own = importing.is_reference(str(name)) and not hasattr(backbone, "gives_features")
            if is_own and width == architecture.classes:
                head = behead(backbone, images, str(name))
                _, width = backbone(images).shape
    except FuError:
        raise
    except Exception as error:
        raise BadInput(
            f"model.name={name} does not turn images of shape (N, {channels}, {size}, {size}) into "
            f"scores or features of shape (N, width): {describe(error)}. Try another "
            "data.image-size. A factory may take `channels`, `size` and `classes`."
        ) from error
    return backbone.train(), width, head
