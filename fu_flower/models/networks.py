"""Building the network that an architecture describes, and converting its weights."""

import inspect
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from fu_flower.engine import Weights, seeded, snapshot
from fu_flower.engine.weights import strip_prefix
from fu_flower.models import backbones, hub
from fu_flower.models.adapters import add_adapters, merge_adapters, published_names
from fu_flower.models.architecture import FIXED, Architecture
from fu_flower.models.checkpoint_io import (
    download_weights,
    missing_key,
    read_weights,
    state_dict_mismatch,
    tied_names,
    without_prefix,
)
from fu_flower.models.classifier import Classifier
from fu_flower.models.extension import extension_of, is_plain
from fu_flower.models.layers import allow_for_layout, freeze, return_features
from fu_flower.tasks import task_of
from fu_flower.utils import importing
from fu_flower.utils.errors import BadInput, FuError, describe
from fu_flower.utils.files import HUB


class _Backbone(NamedTuple):
    """Holds a backbone, and the `inner` network that the factory made, which it contains.

    `head` names the last layer that was taken out of `inner`, if that layer fits the backbone.
    `names` are those of the state dict before that.
    """

    module: nn.Module
    width: int
    inner: nn.Module
    head: str | None = None
    names: tuple[str, ...] = ()

    @property
    def prefix(self) -> str:
        """The text before the names of the inner network's weights in a `Classifier`."""
        modules = self.module.named_modules(prefix="backbone")
        return next(f"{name}." for name, module in modules if module is self.inner)


def build(architecture: Architecture, seed: int = 0) -> Classifier:
    """Return a new network on the CPU.

    Args:
        architecture: The description of the network. Its pretrained weights are not loaded.
        seed: The seed of the random weights.

    Raises:
        BadInput: If the backbone cannot be made, or does not take the task's samples, or
            lacks a layer that is to be frozen.
    """
    return _build(architecture, seed)[0]


def initial_weights(architecture: Architecture, seed: int) -> Weights:
    """Return the weights from which a training starts.

    Args:
        architecture: The description of the network. Its pretrained weights are loaded.
        seed: The seed of the other weights. Frozen layers do not depend on it, so that all the
            models of a run have the same ones.

    Raises:
        BadInput: If the pretrained weights cannot be read, or do not fit the backbone.
    """
    (network, backbone), named = _build(architecture, seed), architecture.pretrained
    if named and architecture.backbone:
        inner = backbones.unwrapped(backbone.inner)
        state = inner.state_dict()
        names = published_names(inner) if architecture.lora else {name: name for name in state}
        wanted = {name: state[own] for name, own in names.items()}
        tensors = _fitted(_pretrained(named, architecture), wanted, architecture)
        if cause := missing_key(tensors, wanted):
            fitting = f", or set model.name={named}, which fits them" * named.startswith(HUB)
            raise BadInput(
                f"model.weights={named} does not fit {architecture.backbone}: {cause}. Give the "
                f"state_dict of that network{fitting}."
            )
        inner.load_state_dict(state | {own: tensors[name] for name, own in names.items()})
    elif network.frozen:
        return snapshot(network) | frozen_part(architecture, snapshot(build(architecture)))
    return snapshot(network)


def frozen_part(architecture: Architecture, weights: Weights) -> Weights:
    """Return those of a network's `weights` that `model.freeze` holds fixed."""
    return {name: weights[name] for name in frozen_names(architecture) if name in weights}


def published_base(architecture: Architecture) -> Weights:
    """Return the frozen tensors, if the Hub or the user's factory gives them. No file is opened."""
    named = architecture.pretrained
    if named.startswith(HUB) if named else FIXED in architecture.freeze:
        with suppress(BadInput):
            return frozen_part(architecture, initial_weights(architecture, 0))
    return {}


@cache
def frozen_names(architecture: Architecture) -> tuple[str, ...]:
    """Return the names of the tensors that `model.freeze` holds fixed, or of fixed features."""
    return build(architecture).frozen if architecture.freeze or architecture.features else ()


def from_classifier(architecture: Architecture, tensors: Weights) -> Weights:
    """Return the state dict of a user's classifier under the names of `build`'s network.

    Args:
        architecture: The description whose backbone names the classifier's factory.
        tensors: The state dict. One that has those names already is taken as it is.

    Raises:
        BadInput: If the tensors fit neither network.
    """
    network, backbone = _build(architecture, 0)
    wanted = snapshot(network)
    tied = tied_names(network)  # safetensors' `save_model` keeps one name of each tensor.
    whole = {other: v for name, v in tensors.items() for other in tied.get(name, ())} | tensors
    is_ours = not state_dict_mismatch(whole, wanted) or not is_plain(architecture)
    tensors = whole if is_ours else _renamed(tensors, backbone, architecture)
    if cause := state_dict_mismatch(tensors, wanted):
        raise _misfit(architecture, cause)
    return {name: tensors[name].to(like.dtype) for name, like in wanted.items()}


def _renamed(tensors: Weights, backbone: _Backbone, architecture: Architecture) -> Weights:
    """Return a classifier's tensors under a `Classifier`'s names, or refuse them in their own."""
    inner, classes = backbones.unwrapped(backbone.inner), architecture.classes
    body, tied = inner.state_dict(), tied_names(inner)
    if all(name.startswith("arr_") for name in tensors):  # As Flower's examples save a round.
        if len(tensors) != len(backbone.names):
            raise _misfit(
                architecture, f"the .npz has {len(tensors)} arrays, not {len(backbone.names)}"
            )
        tensors = {name: tensors[f"arr_{n}"] for n, name in enumerate(backbone.names)}
    tensors = _fitted(tensors, body, architecture)
    tensors = {other: v for name, v in tensors.items() for other in tied.get(name, ())} | tensors
    shape = (classes, backbone.width)
    fitting = (name for name, value in tensors.items() if name not in body and value.shape == shape)
    layer = backbone.head or next(fitting, "").removesuffix(".weight")
    # A network without such a layer gives the scores itself, or one score for the second class.
    head = {"weight": torch.eye(classes)[:, -backbone.width :], "bias": torch.zeros(classes)}
    if layer or shape not in ((classes, classes), (2, 1)):
        layer = layer or "the last layer"
        tensors = {f"{layer}.bias": head["bias"]} | tensors
        body = body | {f"{layer}.weight": torch.empty(shape), f"{layer}.bias": head["bias"]}
    if cause := state_dict_mismatch(tensors, body):
        raise _misfit(architecture, cause)
    head = {name: tensors.pop(f"{layer}.{name}") for name in head} if layer else head
    prefix = backbone.prefix + "1." * (inner is not backbone.inner)
    return {prefix + k: v for k, v in tensors.items()} | {f"head.{k}": v for k, v in head.items()}


def _fitted(tensors: Weights, body: Weights, architecture: Architecture) -> Weights:
    """Return another program's tensors under the names in `body`, as far as they differ by form."""
    counters = {name: value for name, value in body.items() if name.endswith("num_batches_tracked")}
    if architecture.backbone == "vgg16" and "features.0.weight" in tensors:
        tensors = backbones.as_vgg16(tensors, body)
    return counters | without_prefix(tensors, body)


def _misfit(architecture: Architecture, cause: str) -> BadInput:
    return BadInput(
        f"The weights are not those of {architecture.title} for the data's {architecture.classes} "
        f"classes: {cause}. Set model.name to the module:factory that makes their classifier."
    )


def to_classifier(architecture: Architecture, weights: Weights) -> Weights | None:
    """Undo `from_classifier`.

    Args:
        architecture: The description of the network.
        weights: The weights of that network.

    Returns:
        The state dict of the user's classifier, or None if the network is more than that.
    """
    if not is_plain(architecture) or not (backbone := _backbone(architecture)).head:
        return None
    if architecture.lora:
        merge_adapters(network := restore(architecture, weights))
        weights = snapshot(network)
    return strip_prefix(weights, backbone.prefix) | {
        f"{backbone.head}.{k}": v for k, v in strip_prefix(weights, "head.").items()
    }


def as_made(architecture: Architecture, weights: Weights) -> nn.Module | None:
    """Return the classifier as its factory made it, with `weights`, or None if they are more."""
    network, backbone = _build(architecture, 0)
    if not (is_plain(architecture) and backbone.head and backbone.module is backbone.inner):
        return None
    network.load_state_dict(weights)
    (classifier := backbones.unwrapped(backbone.inner)).set_submodule(backbone.head, network.head)
    return classifier.eval()


def has_fixed_parameters(architecture: Architecture) -> bool:
    """Return whether some of a backbone's parameters need no gradient, as beside adapters."""
    return not all(weight.requires_grad for weight in _backbone(architecture).inner.parameters())


def restore(architecture: Architecture, weights: Weights) -> Classifier:
    """Return a network on the CPU in evaluation mode, with its own copy of `weights`.

    Args:
        architecture: The description of the network.
        weights: A whole state dict of that network.
    """
    network = build(architecture)
    network.load_state_dict(weights)
    return network.eval()


def _build(architecture: Architecture, seed: int) -> tuple[Classifier, _Backbone]:
    extension = extension_of(architecture)
    with seeded(seed):
        backbone = _backbone(architecture)
        network = extension.build(backbone.module, backbone.width)
    if architecture.freeze and architecture.backbone:
        freeze(network, backbones.unwrapped(backbone.inner), architecture.freeze)
    return network, backbone


def _pretrained(named: str, architecture: Architecture) -> Weights:
    task = task_of(architecture)
    backbone = task.factory_name(architecture.backbone or "")
    if (
        named.startswith(HUB)
        and backbone.startswith(HUB)
        and not named.startswith(hub.TIMM_ON_THE_HUB)
    ):
        return hub.transformers_weights(named, architecture.pooling if task.name == "token" else "")
    if named.startswith(HUB):
        return read_weights(download_weights(named))
    is_file = os.path.isfile(named) or Path(named).name != named or Path(named).suffix
    if is_file:
        return read_weights(Path(named))
    return hub.torchvision_weights(backbone, named, architecture.image_size)


def _backbone(architecture: Architecture) -> _Backbone:
    """Make the backbone, and find its width by running it on the task's example input."""
    if architecture.backbone is None:
        return _Backbone(identity := nn.Identity(), 0, identity)
    task = task_of(architecture)
    name = task.factory_name(architecture.backbone)
    factory = backbones.find(name, architecture.pooling == "own")
    example, head = task.example_input({}), None
    try:
        wanted = inspect.signature(factory).parameters
        offered = task.factory_arguments() | {"classes": architecture.classes}
        arguments = {key: value for key, value in offered.items() if key in wanted}
        example = task.example_input(arguments)
        task.feed(inner := factory(**arguments))
        if architecture.init == "he" and factory is backbones.cnn:
            backbones.initialise_he(inner)
        names = tuple(inner.eval().state_dict())
        if hub.is_named(name) or (
            importing.is_reference(name) and not name.startswith(hub.TORCHVISION)
        ):
            classes = -1 if hasattr(inner, "gives_features") else architecture.classes
            head = return_features(inner, example, classes)
            if example.ndim > 3:
                allow_for_layout(inner, example)
        if architecture.lora:
            add_adapters(inner, example, architecture.lora)
        with torch.no_grad():
            _, width = inner.eval()(example).shape
    except FuError:
        raise
    except Exception as error:
        shape = ", ".join(map(str, ("N", *example.shape[1:])))
        raise BadInput(
            f"model.name={name} does not turn {task.key}s of shape ({shape}) into scores or "
            f"features of shape (N, width): {describe(error)}. It was given 2, and must take any "
            f"number. {task.backbone_advice()}"
        ) from error
    module, width, head_fits = task.wrap_backbone(inner, width, architecture.backbone, arguments)
    return _Backbone(module.train(), width, inner, head if head_fits else None, names)
