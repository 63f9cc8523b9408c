"""Features, from -1 to 1, that a frozen network gives: those of several stages, or of its last."""

import threading
from collections import Counter, defaultdict
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Pool = Literal["mean", "max", "grid", "first"]

_SPREAD = 0.25
"""The root mean square to which each block of features is brought."""
_LEAST_BLOCKS = 3
_LAST_MAPS = 0.3
"""The weight of a convolutional network's last stage, which is tied to its first task."""
_OF_MAPS: tuple[tuple[int, Pool], ...] = (
    *((0, "mean"), (1, "mean"), (1, "max"), (2, "mean")),
    *((1, "grid"), (2, "max"), (2, "grid"), (3, "mean")),
)
"""How a convolutional network's stages are pooled, counted from the last, the most useful first."""
_OF_TOKENS: tuple[tuple[int, Pool], ...] = tuple(
    (block, pool) for block in range(4) for pool in ("first", "mean")
)


class LastFeatures(nn.Module):
    """Gives the first `width` features of a `network`'s output, at a fixed length."""

    def __init__(self, network: nn.Module, width: int) -> None:
        super().__init__()
        self.network, self.width = network, width

    def forward(self, inputs: Tensor) -> Tensor:
        return _at_fixed_length(self.network(inputs)[:, : self.width])


class StageFeatures(nn.Module):
    """Gives up to `width` pooled features of a network's last stages. Frames are averaged.

    A transformer's stages are its blocks. Any other network has one for each size of its maps. One
    with neither gives its output.

    Args:
        network: The network, without its last layer.
        example: A batch on which its stages are found.
        width: The most features to give.
    """

    def __init__(self, network: nn.Module, example: Tensor, width: int) -> None:
        super().__init__()
        self.network, self.width = network, width
        shapes = _output_shapes(network, example)
        blocks = _transformer_blocks(shapes)
        stages, pools = (blocks, _OF_TOKENS) if blocks else (_last_maps(shapes), _OF_MAPS)
        self.blocks = [(stages[-1 - n], pool) for n, pool in pools if n < len(stages)]
        self.has_tokens = bool(blocks)
        self.last_weight = 1.0 if blocks or len(stages) < 2 else _LAST_MAPS

    def forward(self, inputs: Tensor) -> Tensor:
        pooled: dict[tuple[str, Pool], Tensor] = {}
        thread = threading.get_ident()

        def record(block: tuple[str, Pool], layer: nn.Module, _: object, output: Any) -> None:
            if threading.get_ident() == thread:  # Others run their batches through the same layers.
                pooled[block] = _pooled(_tensor_in(output), block[1])

        with ExitStack() as hooks:
            for block in self.blocks:
                layer = self.network.get_submodule(block[0])
                hooks.enter_context(layer.register_forward_hook(partial(record, block)))
            output = self.network(inputs)
        blocks = [pooled[block] for block in self.blocks] or [output]
        means = [b.reshape(inputs.shape[0], -1, b.shape[1]).mean(1) for b in blocks]
        if not self.has_tokens:  # The root tames the few channels that dwarf the rest.
            means = [mean.sign() * mean.abs().sqrt() for mean in means]
        last, *others = map(_at_fixed_length, means)
        return torch.cat([self.last_weight * last, *others], dim=1)[:, : self.width]


def _at_fixed_length(features: Tensor) -> Tensor:
    scaled: Tensor = F.normalize(features) * (_SPREAD * features.shape[1] ** 0.5)
    return scaled


def _pooled(output: Tensor, pool: Pool) -> Tensor:
    """Return (N, width) for tokens (N, length, width), or for maps."""
    if output.ndim == 3:
        tokens = F.layer_norm(output, output.shape[2:])
        return tokens[:, 0] if pool == "first" else tokens.mean(1)
    maps = output.movedim(-1, 1) if _is_channels_last(output.shape) else output
    maps = maps if maps.ndim == 4 else maps.mean(2)
    if pool == "grid":
        return F.adaptive_avg_pool2d(maps, 2).flatten(1)
    return maps.amax((2, 3)) if pool == "max" else maps.mean((2, 3))


def _is_channels_last(shape: torch.Size) -> bool:
    """Return whether maps have their channels last. Images are square, which tells them apart."""
    return shape[-1] != shape[-2]


def _tensor_in(output: Any) -> Any:
    return output[0] if isinstance(output, tuple) and output else output


@torch.no_grad()
def _output_shapes(network: nn.Module, example: Tensor) -> dict[str, torch.Size]:
    """Return the shape that each layer gives, in the order of their ends, if it runs just once."""
    outputs: list[tuple[str, torch.Size]] = []

    def record(name: str, layer: nn.Module, _: object, output: Any) -> None:
        if isinstance(tensor := _tensor_in(output), Tensor):
            outputs.append((name, tensor.shape))

    with ExitStack() as hooks:
        for name, layer in network.named_modules():
            hooks.enter_context(layer.register_forward_hook(partial(record, name)))
        network.eval()(example)
    runs = Counter(name for name, _ in outputs)
    return {name: shape for name, shape in outputs if runs[name] == 1}


def _transformer_blocks(shapes: dict[str, torch.Size]) -> list[str]:
    """Return the longest series of numbered layers that give tokens, if it is long enough."""
    series = defaultdict(list)
    for name, shape in shapes.items():
        if len(shape) == 3 and name[-1:].isdigit():
            series[name.rstrip("0123456789"), shape].append(name)
    longest = max(reversed(series.values()), key=len, default=[])
    has_maps = len(_last_maps(shapes)) >= _LEAST_BLOCKS
    return longest if len(longest) >= _LEAST_BLOCKS and not has_maps else []


def _last_maps(shapes: dict[str, torch.Size]) -> list[str]:
    """Return the last of the outermost layers that give maps of each size, the largest first."""
    by_side: dict[int, str] = {}
    for name, shape in shapes.items():
        if len(shape) >= 4 and (side := shape[-2]) > 1:
            is_outer = name.count(".") <= by_side.get(side, name).count(".")
            by_side[side] = name if is_outer else by_side[side]
    return [by_side[side] for side in sorted(by_side, reverse=True)]
