"""The server's public images, and a generator that returns them unchanged, as a control."""

from functools import cached_property

import torch
from torch import Tensor

from fu_flower.fedsycle.encoders import open_encoder
from fu_flower.fedsycle.generator import GeneratorContext, ImageGenerator
from fu_flower.fedsycle.tensors import digest
from fu_flower.utils.errors import BadInput
from fu_flower.utils.progress import log


class PublicImages:
    """Labelled images that belong to no client, searchable by style."""

    def __init__(self, context: GeneratorContext, pixels: Tensor, labels: Tensor) -> None:
        if pixels.ndim == 5:  # Each frame of a clip is an image.
            pixels, labels = pixels.flatten(0, 1), labels.repeat_interleave(pixels.shape[1])
        self._context = context
        self.pixels, self.labels = pixels.cpu(), labels.cpu().long()
        shape = (len(labels), context.size, context.size, context.channels)
        if pixels.shape != shape or pixels.dtype != torch.uint8:
            raise BadInput(
                f"The server's images are {pixels.dtype} {tuple(pixels.shape)}, but must be uint8 "
                f"{shape}, like the clients'. Check server.data."
            )
        held, wanted = set(self.labels.tolist()), set(range(len(context.classes)))
        if held - wanted:
            raise BadInput(
                "The server's images have classes that no client has. Check server.data."
            )
        self.missing_labels = wanted - held
        if missing := [context.classes[label] for label in sorted(self.missing_labels)]:
            log.warning(
                "No image is generated of %s, as the server has no public one. Add some to "
                "server.data, or raise data.public.",
                ", ".join(missing),
            )
        self.id = digest(self.pixels) + digest(self.labels)

    @cached_property
    def styles(self) -> Tensor:
        """The style of each image."""
        return open_encoder(self._context.spec, self._context.hardware.device).styles(self.pixels)

    def nearest(
        self, centroid: Tensor, labels: list[int], seeds: list[int], neighbours: int
    ) -> Tensor:
        """Return for each label one of its `neighbours` images nearest in style to `centroid`.

        Consecutive seeds take them in turn, so none is repeated before all have been used.
        """
        spread = self.styles.std(0, correction=0)
        gaps = (self.styles - centroid.cpu()) / (spread + 0.01 * spread.mean() + 1e-8)
        ranked = gaps.norm(dim=1).argsort(stable=True)
        pools = [ranked[self.labels[ranked] == label][:neighbours] for label in labels]
        rows = [int(pool[seed % len(pool)]) for pool, seed in zip(pools, seeds, strict=True)]
        return self.pixels[rows]


class UntouchedGenerator(ImageGenerator):
    """Returns the public images nearest in style, to show what diffusion adds to them."""

    def __init__(self, context: GeneratorContext, public: PublicImages, neighbours: int) -> None:
        super().__init__(context, 256, "untouched-public", public.id, neighbours)
        self._public, self._neighbours = public, neighbours
        self.missing_labels = public.missing_labels

    def sample(self, centroid: Tensor, labels: list[int], seeds: list[int]) -> Tensor:
        return (
            self._public.nearest(centroid, labels, seeds, self._neighbours).permute(0, 3, 1, 2)
            / 255
        )
