"""5×5 convolutions on a CPU by Winograd's F(4×4, 5×5), which takes 64 products for 400.

See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", 2016. PyTorch's direct
convolution already runs as fast as the cores multiply, so only fewer products make it faster.
"""

import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fu_flower.engine.onednn import is_eager_float32, outruns_mkl

_KERNEL, _OUTPUTS, _TILE = 5, 4, 8
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
"""Where the polynomials are evaluated, apart from infinity. These keep the rounding error low."""
_SIDES, _LEAST_CHANNELS = range(12, 33), 16
"""The inputs for which the transforms cost less than they save."""


class WinogradConv2d(nn.Conv2d):
    """A convolution that takes the fast algorithm where it trains in float32 on a CPU."""

    def forward(self, input: Tensor) -> Tensor:
        fits = input.ndim == 4 and input.shape[2] == input.shape[3] and input.shape[2] in _SIDES
        if not (fits and torch.is_grad_enabled() and is_eager_float32(input)):
            return super().forward(input)
        return (convolve_rows if outruns_mkl() else convolve)(input, self.weight, self.bias)


def use_winograd(network: nn.Module) -> None:
    """Make each suitable convolution of `network` a `WinogradConv2d`. Its weights stay."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.in_channels >= _LEAST_CHANNELS:
            form = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups
            if form == ((_KERNEL, _KERNEL), (1, 1), (0, 0), (1, 1), 1):
                layer.__class__ = WinogradConv2d


def convolve(images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return `F.conv2d` of square `images`, in the channels-last layout."""
    (count, channels, side, _), kept = images.shape, images.shape[2] - _KERNEL + 1
    to_tiles, to_kernels, from_tiles = _square_transforms(side)
    tiles = len(to_tiles) // _TILE

    rows = to_tiles @ images.permute(2, 3, 0, 1).reshape(side, -1)
    both = torch.bmm(to_tiles.expand(len(rows), -1, -1), rows.view(len(rows), side, -1))
    inputs = both.view(_TILE, tiles, _TILE, -1).transpose(1, 2).reshape(_TILE**2, -1, channels)
    kernels = to_kernels @ weight.permute(2, 3, 1, 0).reshape(_KERNEL**2, -1)
    products = torch.bmm(inputs, kernels.view(_TILE**2, channels, -1))

    outputs = from_tiles @ products.view(_TILE**2, -1)
    outputs = outputs.view(_OUTPUTS, _OUTPUTS, tiles, tiles, count, -1).permute(4, 2, 0, 3, 1, 5)
    outputs = outputs.reshape(count, tiles * _OUTPUTS, tiles * _OUTPUTS, -1)
    if kept < tiles * _OUTPUTS:
        outputs = outputs[:, :kept, :kept].contiguous()
    return (outputs if bias is None else outputs + bias).permute(0, 3, 1, 2)


def convolve_rows(images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return the same by F(4, 5) along the rows alone, which takes 8 products for 20.

    Those form a grouped convolution down the columns, and so run in oneDNN.
    """
    (count, channels, side, _), kept = images.shape, images.shape[2] - _KERNEL + 1
    to_tiles, to_kernels, from_tiles = _transforms(side)

    rows = images.permute(2, 0, 3, 1).reshape(-1, side, channels)
    inputs = torch.bmm(to_tiles.expand(len(rows), -1, -1), rows).view(1, side, -1, _TILE * channels)
    kernels = to_kernels @ weight.permute(3, 0, 2, 1).reshape(_KERNEL, -1)
    kernels = kernels.view(-1, _KERNEL, 1, channels)
    products = F.conv2d(inputs.permute(0, 3, 1, 2), kernels.permute(0, 3, 1, 2), groups=_TILE)

    tiles = products.permute(0, 2, 3, 1).reshape(-1, _TILE, len(weight))
    outputs = torch.bmm(from_tiles.expand(len(tiles), -1, -1), tiles)
    outputs = outputs.view(kept, count, -1, len(weight))[:, :, :kept].transpose(0, 1).contiguous()
    return (outputs if bias is None else outputs + bias).permute(0, 3, 1, 2)


@cache
def _square_transforms(side: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return `_transforms`, with Bᵀ point by point, and G and Aᵀ for both axes at once."""
    to_tiles, kernel, output = _transforms(side)
    by_point = to_tiles.view(-1, _TILE, side).transpose(0, 1).reshape(-1, side)
    return by_point, kernel.kron(kernel), output.kron(output)


@cache
def _transforms(side: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return Bᵀ for each tile along one axis, and G and Aᵀ."""

    def vandermonde(length: int) -> Tensor:
        powers = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** torch.arange(length)
        return torch.cat([powers, torch.eye(length, dtype=torch.float64)[-1:]])

    tiles = math.ceil((side - _KERNEL + 1) / _OUTPUTS)
    to_tiles = torch.zeros(tiles, _TILE, _OUTPUTS * (tiles - 1) + _TILE)
    for tile in range(tiles):
        to_tiles[tile, :, _OUTPUTS * tile :][:, :_TILE] = vandermonde(_TILE).inverse().T
    kernel, output = vandermonde(_KERNEL).float(), vandermonde(_OUTPUTS).float().T.contiguous()
    return to_tiles[..., :side].flatten(0, 1).contiguous(), kernel, output
