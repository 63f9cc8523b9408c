"""Generating FedSycle's auxiliary images, in a form that can be handed to other workers."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.engine import Hardware, threads
from fu_flower.engine.configuration import hardware_for
from fu_flower.fedsycle.auxiliary import Auxiliary, generate
from fu_flower.fedsycle.generator import ImageGenerator
from fu_flower.fedsycle.generators import open_generator
from fu_flower.fedsycle.options import FedSycleOptions
from fu_flower.models.architecture import Architecture, EncoderSpec
from fu_flower.settings import Settings
from fu_flower.utils.hashing import derive_seed


@dataclass(frozen=True)
class AuxiliaryData:
    """Generates the auxiliary images for any styles, and caches them in `folder`."""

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
        own, size, channels = self.options, self.shape.image_size, self.shape.channels
        output = self.encoder, self.classes, size, channels
        return open_generator(own, *output, self.public, hardware.device, hardware, self._seed)

    def generate(self, generator: ImageGenerator, centroids: Tensor) -> Auxiliary:
        """Return every class that is not erased in each of these styles."""
        counts = len(self.classes), self.options.images
        left_out = {*generator.missing_labels, *map(self.classes.index, self.erased_classes)}
        return generate(generator, centroids, *counts, self.folder, self._seed, left_out)

    def remote_task(self, centroids: Tensor, grid: Grid) -> None:
        """Generate some of the styles on a worker's own device."""
        with threads(self.settings.engine.server_threads):
            self.generate(self.load_generator(hardware_for(self.settings)), centroids)

    @property
    def _seed(self) -> int:
        return derive_seed(self.settings.seed, "painter")
