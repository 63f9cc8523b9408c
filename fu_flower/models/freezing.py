"""Freezing layers by the names that they have in the user's own network."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from torch import nn

from fu_flower.models.classifier import Classifier
from fu_flower.utils.errors import BadInput, unknown

_WHOLE = "backbone"
_MOST_OFFERED = 60


def freeze(network: Classifier, own: nn.Module, patterns: Sequence[str]) -> None:
    """Freeze the layers and parameters of `own`, a part of `network`, that `patterns` match.

    Raises:
        BadInput: A pattern matches nothing, or what they all match has no weights.
    """
    matched = [part for pattern in patterns for part in _matches(own, pattern)]
    layers = [m for part in matched if isinstance(part, nn.Module) for m in part.modules()]
    parameters = [part for part in matched if isinstance(part, nn.Parameter)]
    parameters += [p for layer in layers for p in layer.parameters(recurse=False)]
    frozen = {id(t) for t in (*parameters, *(b for layer in layers for b in layer.buffers()))}
    if not frozen:
        raise BadInput(
            f"model.freeze={','.join(patterns)} names no layer that has weights. Choose from: "
            f"{', '.join(_offered(own))}."
        )
    for parameter in parameters:
        parameter.requires_grad_(False)
    state = network.state_dict(keep_vars=True)
    network.frozen = tuple(name for name, tensor in state.items() if id(tensor) in frozen)
    network.train()


def _matches(own: nn.Module, pattern: str) -> list[nn.Module | nn.Parameter]:
    """Return what `pattern` names in `own`, or else below `backbone`, as a run's files name it."""
    for prefix in ("", _WHOLE):
        named: list[tuple[str, nn.Module | nn.Parameter]] = [
            *own.named_modules(prefix=prefix, remove_duplicate=False),
            *own.named_parameters(prefix=prefix, remove_duplicate=False),
        ]
        # The last layer was taken out, and an Identity stands under its name.
        found = [p for n, p in named if fnmatchcase(n, pattern) and not isinstance(p, nn.Identity)]
        if found:
            return found
    error = unknown("layer", pattern, _offered(own, near=pattern), _MOST_OFFERED)
    raise BadInput(f"model.freeze: {error} The last layer is the head, which always trains.")


def _offered(own: nn.Module, near: str = "") -> list[str]:
    """Return the names of the outer layers that have weights, and of those beside `near`."""
    names = [
        name
        for name, layer in own.named_modules(remove_duplicate=False)
        if name and layer.state_dict()
    ]
    outer = [name for name in names if name.count(".") < 2]
    if len(outer) >= _MOST_OFFERED:
        outer = [name for name in names if "." not in name]
    beside = [name for name in names if name.rpartition(".")[0] == near.rpartition(".")[0]]
    return list(dict.fromkeys([*outer, *beside, _WHOLE]))
