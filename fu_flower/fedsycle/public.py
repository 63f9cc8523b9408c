"""The server's own images, and the control that hands them out unchanged."""

from functools import cached_property

import torch
from torch import Tensor

from fu_flower.fedsycle.encoders import open_encoder
from fu_flower.fedsycle.generator import Canvas, ImageGenerator
from fu_flower.fedsycle.tensors import digest
from fu_flower.utils.errors import BadInput
from fu_flower.utils.progress import log


class PublicImages:
    """Labelled images that belong to no client, searchable by style."""

    def __init__(self, canvas: Canvas, pixels: Tensor, labels: Tensor) -> None:
        if pixels.ndim == 5:  # Each frame of a clip is an image.
            pixels, labels = pixels.flatten(0, 1), labels.repeat_interleave(pixels.shape[1])
        self._canvas = canvas
        self.pixels, self.labels = pixels.cpu(), labels.cpu().long()
        shape = (len(labels), canvas.size, canvas.size, canvas.channels)
        if pixels.shape != shape or pixels.dtype != torch.uint8:
            raise BadInput(
                f"The server's images are {pixels.dtype} {tuple(pixels.shape)}, but must be uint8 "
                f"{shape}, like the clients'. Check server.data."
            )
        held, wanted = set(self.labels.tolist()), set(range(len(canvas.classes)))
        if held - wanted:
            raise BadInput(
                "The server's images have classes that no client has. Check server.data."
            )
        self.lacks = wanted - held
        if missing := [canvas.classes[label] for label in sorted(self.lacks)]:
            log.warning(
                "No image is painted of %s, as the server has no public one. Add some to "
                "server.data, or raise data.public.",
                ", ".join(missing),
            )
        self.id = digest(self.pixels) + digest(self.labels)

    @cached_property
    def styles(self) -> Tensor:
        """The style of each image."""
        return open_encoder(self._canvas.spec, self._canvas.hardware.device).styles(self.pixels)

    def nearest(self, centroid: Tensor, labels: list[int], seeds: list[int], among: int) -> Tensor:
        """Return for each label one of its `among` images nearest in style to `centroid`.

        Consecutive seeds take them in turn, so none is repeated before all have been used.
        """
        spread = self.styles.std(0, correction=0)
        gaps = (self.styles - centroid.cpu()) / (spread + 0.01 * spread.mean() + 1e-8)
        ranked = gaps.norm(dim=1).argsort(stable=True)
        pools = [ranked[self.labels[ranked] == label][:among] for label in labels]
        rows = [int(pool[seed % len(pool)]) for pool, seed in zip(pools, seeds, strict=True)]
        return self.pixels[rows]


class UntouchedGenerator(ImageGenerator):
    """The control: the public images nearest in style, with no diffusion at all."""

    def __init__(self, canvas: Canvas, public: PublicImages, among: int) -> None:
        super().__init__(canvas, 256, "untouched-public", public.id, among)
        self._public, self._among = public, among
        self.lacks = public.lacks

    def draw(self, centroid: Tensor, labels: list[int], seeds: list[int]) -> Tensor:
        return self._public.nearest(centroid, labels, seeds, self._among).permute(0, 3, 1, 2) / 255
