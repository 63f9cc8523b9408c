"""Reading and checking weights that were saved by other programs."""

import pickle
import re
from argparse import Namespace
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from fu_flower.engine import Weights
from fu_flower.engine.weights import strip_prefix
from fu_flower.utils.errors import BadInput, describe
from fu_flower.utils.files import HUB
from fu_flower.utils.tensor_files import files_of

_USUAL_KEYS = (
    "state_dict",
    "model_state_dict",
    "model",
    "model_state",
    "net",
    "network",
    "weights",
)


def download_weights(named: str) -> Path:
    """Return the `model.safetensors` of `hf://OWNER/NAME`. Only its first use needs the network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    address = named.removeprefix(HUB), "model.safetensors"
    try:
        cached = try_to_load_from_cache(*address)
        return Path(cached if isinstance(cached, str) else hf_hub_download(*address))
    except Exception as error:
        raise BadInput(
            f"Cannot download model.safetensors from {named} ({describe(error).splitlines()[0]}). "
            "Check the name and the network, or give a file in model.weights."
        ) from error


def read_weights(path: Path) -> Weights:
    """Read a state dict from safetensors, NumPy or `torch.save`, without running its code."""
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9).endswith(b"{")
        if path.suffix.lower() == ".npz":
            return {name: torch.from_numpy(array) for name, array in np.load(path).items()}
        if is_safetensors:
            tensors = {k: v for file in files_of(path) for k, v in load_file(file).items()}
        else:
            tensors = _state_dict_in(_unpickled(path), path)
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(
            f"Cannot read {path} as weights ({describe(error).splitlines()[0]}). Check the path, "
            "and save the model's state_dict with safetensors.torch.save_file."
        ) from error
    tensors = {name.replace("_orig_mod.", ""): value for name, value in tensors.items()}
    if all(name.startswith("module.") for name in tensors):
        return strip_prefix(tensors, "module.")
    return tensors


def _unpickled(path: Path) -> Any:
    """Return a file of `torch.save`. Beside tensors it may hold plain values, as training saves."""
    scalar = np.float64(0).__reduce__()[0]
    plain: list[Any] = [Namespace, scalar, np.dtype, *(type(np.dtype(kind)) for kind in "?ilfd")]
    try:
        with torch.serialization.safe_globals(plain):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if not (pickled := re.search(r"GLOBAL (\S+)", str(error))):
            raise ValueError("it is no checkpoint") from error
        raise BadInput(
            f"{path} holds a pickled {pickled[1]}, and loading that could run code. Load it "
            "yourself, and save the model's state_dict() alone."
        ) from error


def _state_dict_in(content: Mapping[str, Any], path: Path) -> Weights:
    """Return the one state dict in a checkpoint, or the one that has a usual name."""
    inner = {
        key: value
        for key, value in content.items()
        if isinstance(value, Mapping)
        and (key in _USUAL_KEYS or any(isinstance(v, Tensor) for v in value.values()))
    }
    chosen = [key for key in _USUAL_KEYS if key in inner][:1] or list(inner)
    if len(chosen) > 1:
        raise BadInput(
            f"{path} holds weights under {' and '.join(chosen)}. Save the right ones alone."
        )
    if chosen:
        return _state_dict_in(inner[chosen[0]], path)
    return {name: value for name, value in content.items() if isinstance(value, Tensor)}


def without_prefix(tensors: Weights, wanted: Weights) -> Weights:
    """Return `tensors` without the prefix, such as Lightning's, under which most are `wanted`.

    Raises:
        BadInput: Two prefixes fit equally well.
    """
    fits = Counter(
        name[:at]
        for name, value in tensors.items()
        for at in (0, *(dot.end() for dot in re.finditer(r"\.", name)))
        if name[at:] in wanted and wanted[name[at:]].shape == value.shape
    )
    best = [prefix for prefix, count in fits.items() if count == max(fits.values())]
    if not best or "" in best:
        return tensors
    if len(best) > 1:
        raise BadInput(
            f"The weights hold a network under {best[0]} and under {best[1]} Save one alone."
        )
    return strip_prefix(tensors, best[0])


def missing_key(tensors: Weights, wanted: Weights) -> str | None:
    """Describe the first of `wanted` that `tensors` lacks or has in another shape, if any."""
    for name, value in wanted.items():
        if name not in tensors:
            return f"it lacks {name}"
        if tensors[name].shape != value.shape:
            return f"its {name} has the shape {list(tensors[name].shape)}, not {list(value.shape)}"
    return None


def state_dict_mismatch(tensors: Weights, wanted: Weights) -> str | None:
    """Describe the first missing, misshapen or unexpected tensor, if any."""
    extra = (f"it has an extra {name}" for name in tensors if name not in wanted)
    return missing_key(tensors, wanted) or next(extra, None)


def tied_names(network: nn.Module) -> dict[str, list[str]]:
    """Return, for each name in the state dict of `network`, all the names of the same tensor."""
    state = network.state_dict(keep_vars=True)
    names: dict[int, list[str]] = {}
    for name, tensor in state.items():
        names.setdefault(id(tensor), []).append(name)
    return {name: names[id(tensor)] for name, tensor in state.items()}
