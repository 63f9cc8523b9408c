"""Random changes to training images and clips, made to a whole batch on its device.

torchvision's transforms draw on the host, and draw once for a whole batch, so neither a CUDA graph
nor a change for each sample can use them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from fu_flower.engine import Batch
from fu_flower.utils.errors import BadInput, unknown


class _Amount(NamedTuple):
    default: float
    most: float
    meaning: str


_AMOUNTS = {
    "crop": _Amount(0.6, 1, "the least share of the area that is kept"),
    "shift": _Amount(0.125, 0.5, "the largest shift, as a share of the side"),
    "rotate": _Amount(15, 180, "the largest angle in degrees"),
    "flip": _Amount(0.5, 1, "a probability"),
    "vertical-flip": _Amount(0.5, 1, "a probability"),
    "colour": _Amount(0.3, 1, "the largest relative change"),
    "grey": _Amount(0.1, 1, "a probability"),
    "erase": _Amount(0.25, 1, "a probability"),
}
_SPELLINGS = {"color": "colour", "gray": "grey"}
_WIDEST = 4 / 3
"""The largest ratio of a crop's sides."""
_LUMA = (0.299, 0.587, 0.114)
_ERASED_SIDES = (0.15, 0.55)
_MID_GREY = 128.0


@dataclass(frozen=True)
class ImageAugmentation:
    """Changes each image of a batch by its own random numbers, and a clip's frames alike.

    Each field but `key` is the amount of one change. Its default leaves the images as they are.
    """

    draws: ClassVar[int] = 18

    key: str
    crop: float = 1
    shift: float = 0
    rotate: float = 0
    flip: float = 0
    vertical_flip: float = 0
    colour: float = 0
    grey: float = 0
    erase: float = 0

    @classmethod
    def parse(cls, key: str, changes: Sequence[str]) -> Self:
        """Return the augmentation of a batch's `key`, from words `NAME` or `NAME:AMOUNT`.

        Raises:
            BadInput: A name is unknown or repeated, or an amount is out of its range.
        """
        amounts: dict[str, float] = {}
        for change in changes:
            written, colon, text = change.lower().partition(":")
            name = _SPELLINGS.get(written, written.replace("_", "-"))
            if name not in _AMOUNTS:
                raise unknown("augmentation", written, _AMOUNTS)
            if name in amounts:
                raise BadInput(f"train.augment names {name} twice. Give it once.")
            default, most, meaning = _AMOUNTS[name]
            try:
                amounts[name] = float(text) if colon else default
            except ValueError:
                amounts[name] = math.nan
            if not 0 < amounts[name] <= most:
                raise BadInput(
                    f"train.augment has {change!r}. The amount is {meaning}, above 0 and at most "
                    f"{most:g}, as in `{name}:{default:g}`."
                )
        return cls(key, **{name.replace("-", "_"): value for name, value in amounts.items()})

    def __call__(self, batch: Batch, uniform: Tensor) -> Batch:
        """Return `batch` with changed uint8 pixels. `uniform` has `draws` numbers a sample."""
        stored = batch[self.key]
        clips = stored.reshape(len(stored), -1, *stored.shape[-3:]).movedim(-1, 2).float()
        geometry, colour, erasure = uniform.split([9, 4, 5], dim=1)
        if self.crop < 1 or self.shift or self.rotate or self.flip or self.vertical_flip:
            clips = _resample(clips, self._affine_maps(geometry))
        if self.colour or self.grey:
            clips = self._recolour(clips, colour)
        if self.erase:
            clips = self._erase(clips, erasure)
        pixels = clips.round().clamp(0, 255).to(torch.uint8).movedim(2, -1)
        return {**batch, self.key: pixels.contiguous().view(stored.shape)}

    def _affine_maps(self, uniform: Tensor) -> Tensor:
        """Return the map (N, 2, 3) from each new image's coordinates to the old one's."""
        area, flip, vertical_flip = uniform[:, :3].unbind(1)
        ratio, left, top, across, down, turn = (2 * uniform[:, 3:] - 1).unbind(1)
        side = (1 - (1 - self.crop) * area).sqrt()
        # The stretch is bounded so that the crop stays within the image.
        stretch = (ratio * (-side.log()).clamp(max=math.log(_WIDEST) / 2)).exp()
        width, height = side * stretch, side / stretch
        x = (1 - width) * left + 2 * self.shift * across
        y = (1 - height) * top + 2 * self.shift * down
        width = torch.where(flip < self.flip, -width, width)
        height = torch.where(vertical_flip < self.vertical_flip, -height, height)
        angle = math.radians(self.rotate) * turn
        cos, sin = angle.cos(), angle.sin()
        entries = [width * cos, -height * sin, x, width * sin, height * cos, y]
        return torch.stack(entries, dim=1).view(-1, 2, 3)

    def _recolour(self, clips: Tensor, uniform: Tensor) -> Tensor:
        """Scale each clip's brightness, contrast and saturation, or make it grey."""
        columns = uniform[:, :, None, None, None, None]
        brightness, contrast, saturation = (1 + self.colour * (2 * columns[:, :3] - 1)).unbind(1)
        if clips.shape[2] == len(_LUMA):
            red, green, blue = clips.split(1, 2)
            luma = _LUMA[0] * red + _LUMA[1] * green + _LUMA[2] * blue
            clips = luma + saturation * (columns[:, 3] >= self.grey) * (clips - luma)
        mean = clips.mean(dim=(1, 2, 3, 4), keepdim=True)
        return brightness * (mean + contrast * (clips - mean))

    def _erase(self, clips: Tensor, uniform: Tensor) -> Tensor:
        """Paint one rectangle grey in some of the clips."""
        size, (shortest, longest) = clips.shape[-1], _ERASED_SIDES
        sides = shortest + (longest - shortest) * uniform[:, :2, None]
        starts = (1 - sides) * uniform[:, 2:4, None]
        centres = (torch.arange(size, device=clips.device) + 0.5) / size
        rows, columns = ((starts <= centres) & (centres < starts + sides)).unbind(1)
        erased = rows[:, :, None] & columns[:, None] & (uniform[:, 4, None, None] < self.erase)
        return clips.masked_fill(erased[:, None, None], _MID_GREY)


def _resample(clips: Tensor, maps: Tensor) -> Tensor:
    """Apply an affine map to all frames of each clip. Beyond the edge, its pixels repeat."""
    planes = clips.flatten(1, 2)
    grid = F.affine_grid(maps, list(planes.shape), align_corners=False)
    return F.grid_sample(planes, grid, padding_mode="border", align_corners=False).view(clips.shape)
