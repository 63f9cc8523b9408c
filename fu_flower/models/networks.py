"""From an architecture to a network."""

import inspect
import math
import os
from pathlib import Path

import torch
from torch import nn

from fu_flower.engine import Weights, seeded, snapshot
from fu_flower.engine.weights import strip_prefix
from fu_flower.fedsycle.network import Aligned, Probe
from fu_flower.models import backbones, video, zoo
from fu_flower.models.architecture import Architecture
from fu_flower.models.checkpoint_io import (
    from_the_hub,
    missing_key,
    read_weights,
    state_dict_mismatch,
)
from fu_flower.models.classifier import Classifier
from fu_flower.models.heads import remove_head
from fu_flower.utils import importing
from fu_flower.utils.errors import BadInput, FuError, describe
from fu_flower.utils.files import HUB
from fu_flower.zerofu.network import Conditioned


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
        tensors = _pretrained(named, _image_name(architecture))
        own = backbones.unwrapped(network.backbone)
        counters = {k: v for k, v in own.state_dict().items() if k.endswith("num_batches_tracked")}
        if cause := missing_key(counters | tensors, own.state_dict()):
            raise BadInput(
                f"model.weights={named} does not fit {architecture.backbone}: {cause}. Give the "
                "state_dict of that network."
            )
        own.load_state_dict({name: (counters | tensors)[name] for name in own.state_dict()})
    return snapshot(network)


def from_classifier(architecture: Architecture, tensors: Weights) -> Weights:
    """Rename the state dict of the classifier that `model.name` makes. Ours is taken as it is."""
    wanted, head = snapshot(build(architecture)), _backbone(architecture)[2]
    if head and state_dict_mismatch(tensors, wanted):
        tensors = {
            f"head.{leaf}" if layer == head else _prefix(architecture) + name: value
            for name, value in tensors.items()
            for layer, _, leaf in [name.rpartition(".")]
        }
        tensors.setdefault("head.bias", torch.zeros(architecture.classes))
    if cause := state_dict_mismatch(tensors, wanted):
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
    return strip_prefix(weights, _prefix(architecture)) | {
        f"{head}.{k}": v for k, v in strip_prefix(weights, "head.").items()
    }


def restore(architecture: Architecture, weights: Weights) -> Classifier:
    """Return a network in evaluation mode, with its own copy of `weights`."""
    network = build(architecture)
    network.load_state_dict(weights)
    return network.eval()


def _pretrained(named: str, backbone: str) -> Weights:
    if named.startswith(HUB):
        return read_weights(from_the_hub(named))
    is_file = os.path.isfile(named) or Path(named).name != named or Path(named).suffix
    return read_weights(Path(named)) if is_file else zoo.published(backbone, named)


def _backbone(architecture: Architecture) -> tuple[nn.Module, int, str | None]:
    """Return the backbone, its width, and the name of the last layer if one was taken out."""
    name, channels, size = _image_name(architecture), architecture.channels, architecture.image_size
    factory, frames = backbones.find(name), architecture.frames or 1
    try:
        wanted = inspect.signature(factory).parameters
        offered = {"channels": channels, "size": size, "classes": architecture.classes}
        takes_clips = "frames" in wanted and architecture.frames is not None
        offered |= {"frames": frames} if takes_clips else {}
        backbone = factory(**{key: value for key, value in offered.items() if key in wanted})
        shape = (2, channels, *[frames] * takes_clips, size, size)
        images, head = torch.linspace(-1, 1, math.prod(shape)).view(shape), None
        with torch.no_grad():
            _, width = backbone.eval()(images).shape
            is_own = importing.is_reference(name) and not hasattr(backbone, "gives_features")
            if is_own and width == architecture.classes:
                head = remove_head(backbone, images, name)
                _, width = backbone(images).shape
    except FuError:
        raise
    except Exception as error:
        raise BadInput(
            f"model.name={name} does not turn images of shape (N, {channels}, {size}, {size}) into "
            f"scores or features of shape (N, width): {describe(error)}. Try another "
            "data.image-size. A factory may take `channels`, `size`, `classes` and `frames`."
        ) from error
    if takes_clips:
        backbone = video.OnClips(backbone, frames)
    elif name != architecture.backbone:
        backbone, width, head = video.FrameLSTM(backbone, frames, width), video.MEMORY, None
    elif architecture.frames:
        backbone = video.FrameMean(backbone, frames)
    return backbone.train(), width, head


def _image_name(architecture: Architecture) -> str:
    return str(architecture.backbone).removesuffix(video.LSTM)


def _prefix(architecture: Architecture) -> str:
    """Return what stands before the names of a user's own weights."""
    return "backbone.network." if architecture.frames else "backbone."
