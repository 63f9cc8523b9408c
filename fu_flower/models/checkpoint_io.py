"""Reading and checking weights that were saved by other programs."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from fu_flower.engine import Weights
from fu_flower.utils.errors import BadInput, describe
from fu_flower.utils.files import HUB

_WRAPPERS = ("module.", "_orig_mod.")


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
    """Read a state dict from safetensors, or from `torch.save` without running any of its code."""
    try:
        if path.suffix.lower() in (".pt", ".pth", ".bin", ".ckpt"):
            content = torch.load(path, map_location="cpu", weights_only=True)
            inner = (content[key] for key in ("state_dict", "model") if key in content)
            tensors = dict(next((own for own in inner if isinstance(own, Mapping)), content))
        else:
            tensors = load_file(path)
    except Exception as error:
        raise BadInput(
            f"Cannot read {path} as weights ({str(error).splitlines()[0]}). Check the path, and "
            "save the model's state_dict with safetensors.torch.save_file."
        ) from error
    tensors = {name: value for name, value in tensors.items() if isinstance(value, Tensor)}
    for wrapper in _WRAPPERS:
        if all(name.startswith(wrapper) for name in tensors):
            tensors = {name.removeprefix(wrapper): value for name, value in tensors.items()}
    return tensors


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
