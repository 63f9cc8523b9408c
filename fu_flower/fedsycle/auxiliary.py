"""Generating the server's auxiliary images: every class in every client's styles."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from flwr.serverapp import Grid
from PIL import Image
from torch import Tensor

from fu_flower.engine import Hardware, threads
from fu_flower.engine.configuration import hardware_for
from fu_flower.fedsycle.backends import open_generator
from fu_flower.fedsycle.base import ImageGenerator
from fu_flower.fedsycle.options import FedSycleOptions
from fu_flower.fedsycle.tensors import digest, load_or_compute
from fu_flower.models.architecture import Architecture, EncoderSpec
from fu_flower.settings import Settings
from fu_flower.utils.errors import RunFailed
from fu_flower.utils.files import replacing
from fu_flower.utils.hashing import derive_seed, fingerprint
from fu_flower.utils.progress import log, track

_BLACK = 2
"""An image with no value above this, of 255, counts as a failed generation."""

_TILE, _GAP = 64, 2


@dataclass(frozen=True)
class Auxiliary:
    """Images as uint8 (N, H, W, C), each with its label and the row of its centroid.

    `rejected` counts the black or non-finite images that were left out.
    """

    pixels: Tensor
    labels: Tensor
    centroids: Tensor
    rejected: int


def generate(
    generator: ImageGenerator,
    centroids: Tensor,
    classes: int,
    images_per_label: int,
    folder: Path,
    seed: int,
    skipped_labels: Collection[int] = (),
) -> Auxiliary:
    """Return `images_per_label` images for every centroid and label, cached in `folder`.

    Each batch is one file, so an interruption costs one batch at most. The images of a centroid do
    not depend on the other centroids, or on its place among them. Failed images are left out, and
    RunFailed is raised if all fail.
    """
    batches, wanted = [], [label for label in range(classes) if label not in skipped_labels]
    for row, centroid in enumerate(centroids):
        style = digest(centroid)
        labels = [label for label in wanted for _ in range(images_per_label)]
        first = [derive_seed(seed, "auxiliary", style, label) // 2 for label in wanted]
        seeds = [start + copy for start in first for copy in range(images_per_label)]
        for start in range(0, len(labels), generator.batch_size):
            part = slice(start, start + generator.batch_size)
            name = f"{style}-{fingerprint(generator.id, labels[part], seeds[part])}.safetensors"
            batches.append((row, labels[part], seeds[part], folder / name))

    generated, rows = [], []
    for row, labels, seeds, path in track("Generating auxiliary images", batches):
        compute = partial(_usable_images, generator, centroids[row], labels, seeds)
        batch = load_or_compute(path, compute)
        generated.append(batch)
        rows += [row] * len(batch["labels"])

    total = len(centroids) * len(wanted) * images_per_label
    causes = "A safety checker blackens images, and half precision can give NaN"
    if not rows:
        for *_, path in batches:  # The next attempt must not read this failure from the cache.
            path.unlink(missing_ok=True)
        raise RunFailed(
            f"All {total} generated images are black or not finite. {causes}. Check the weights "
            "and the class names, or try device=cpu or another fedsycle.backend."
        )
    if rejected := total - len(rows):
        text = "%d of %d generated images are black or not finite, and are left out. %s."
        log.warning(text, rejected, total, causes)
    pixels = torch.cat([batch["pixels"] for batch in generated])
    kept = torch.cat([batch["labels"] for batch in generated])
    return Auxiliary(pixels, kept, torch.tensor(rows), rejected)


def _usable_images(
    generator: ImageGenerator, centroid: Tensor, labels: list[int], seeds: list[int]
) -> dict[str, Tensor]:
    """Generate a batch, and return its finite images that are not black, with their labels."""
    images = generator.generate(centroid, labels, seeds)
    pixels = (images.nan_to_num().clamp(0, 1) * 255).round().to(torch.uint8)
    good = images.isfinite().flatten(1).all(1) & (pixels.flatten(1).amax(1) > _BLACK)
    return {"pixels": pixels[good].contiguous(), "labels": torch.tensor(labels)[good]}


def contact_sheet(auxiliary: Auxiliary, path: Path) -> None:
    """Write a PNG with a row for each centroid and a column for each label.

    A cell shows the first of its images, and stays grey if all of them were rejected.
    """
    cells = list(zip(auxiliary.labels.tolist(), auxiliary.centroids.tolist(), strict=True))
    pitch = _TILE + _GAP
    width, height = (_GAP + pitch * (max(axis) + 1) for axis in zip(*cells, strict=True))
    sheet = Image.new("RGB", (width, height), "grey")
    enlarging = auxiliary.pixels.shape[1] < _TILE
    method = Image.Resampling.NEAREST if enlarging else Image.Resampling.LANCZOS
    for (column, row), index in {cell: i for i, cell in reversed(list(enumerate(cells)))}.items():
        tile = Image.fromarray(auxiliary.pixels[index].expand(-1, -1, 3).contiguous().numpy())
        corner = _GAP + pitch * column, _GAP + pitch * row
        sheet.paste(tile.resize((_TILE, _TILE), method), corner)
    with replacing(path) as scratch:
        sheet.save(scratch, "PNG")


@dataclass(frozen=True)
class AuxiliaryData:
    """Generates the images of any styles, cached in `folder`. It can be sent to other workers."""

    settings: Settings
    options: FedSycleOptions
    encoder: EncoderSpec
    classes: list[str]
    shape: Architecture
    public: tuple[Tensor, Tensor] | None
    folder: Path
    erased_classes: Collection[str] = ()

    def load_generator(self, hardware: Hardware) -> ImageGenerator:
        """Load or train the image generator."""
        output = self.classes, self.shape.image_size, self.shape.channels
        return open_generator(
            self.options, self.encoder, *output, self.public, hardware, self._seed
        )

    def generate(self, generator: ImageGenerator, centroids: Tensor) -> Auxiliary:
        """Return every class that is not erased in each of these styles."""
        counts = len(self.classes), self.options.images
        left_out = {
            *generator.missing_labels,
            *(n for n, name in enumerate(self.classes) if name in self.erased_classes),
        }
        return generate(generator, centroids, *counts, self.folder, self._seed, left_out)

    def remote_task(self, centroids: Tensor, grid: Grid) -> None:
        """Generate some of the styles on a worker's own device."""
        with threads(self.settings.engine.server_threads):
            self.generate(self.load_generator(hardware_for(self.settings)), centroids)

    @property
    def _seed(self) -> int:
        return derive_seed(self.settings.seed, "painter")
