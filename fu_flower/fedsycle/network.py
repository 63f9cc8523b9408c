"""FedSycle's networks, which read a frozen encoder's content features beside the image."""

from typing import Any

import torch
from torch import Tensor, nn

from fu_flower.engine import Batch
from fu_flower.fedsycle.backends import open_encoder
from fu_flower.fedsycle.base import content_of
from fu_flower.fedsycle.spec import encoder_task
from fu_flower.fedsycle.tensors import digest, load_or_compute, to_rgb
from fu_flower.models.architecture import Architecture, EncoderSpec
from fu_flower.models.classifier import Classifier
from fu_flower.models.extension import Extension, SampleSet
from fu_flower.tasks import Task
from fu_flower.utils.hashing import fingerprint


class Aligned(Classifier):
    """Aligns the content features by a linear layer, and adds them to the backbone's (Eq. 5)."""

    def __init__(
        self, architecture: Architecture, backbone: nn.Module, width: int, content_width: int
    ) -> None:
        super().__init__(architecture, backbone, width)
        self.align = nn.Linear(content_width, width)

    def forward(self, images: Tensor, content: Tensor) -> Tensor:  # type: ignore[override]
        """Return the logits of `images`, whose content features are `content`."""
        return self.head(self.backbone(images) + self.align(content))

    def embed(self, batch: Batch) -> Tensor:
        return super().embed(batch) + self.align(batch["content"])


class Probe(Classifier):
    """Classifies the content features alone, with one linear layer. It serves as a control."""

    def embed(self, batch: Batch) -> Tensor:
        return batch["content"]


class ContentExtension(Extension):
    """Adds a frozen encoder's content features to a classifier."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        assert architecture.encoder
        self.encoder = architecture.encoder
        self.task = encoder_task(architecture, self.encoder)

    def build(self, backbone: nn.Module, width: int) -> Classifier:
        if self.architecture.backbone is None:
            return Probe(self.architecture, backbone, self.encoder.content_width)
        return Aligned(self.architecture, backbone, width, self.encoder.content_width)

    def extra_inputs(self, samples: SampleSet) -> Batch:
        return {"content": encode_samples(samples, self.encoder, self.task)["content"]}

    def extra_tasks(self) -> list[Task]:
        return [self.task]

    def export_module(self) -> nn.Module:
        return _ExportedEncoder(self.encoder, self.task)

    def describe(self) -> dict[str, Any]:
        return {"encoder_size": self.task.shape.image_size}


def encode_samples(samples: SampleSet, encoder: EncoderSpec, task: Task) -> Batch:
    """Return the `content` and `style` of samples, which are read in the form of `task`.

    The result is saved in the samples' cache, if they have one, so each is encoded only once.
    """

    def encode() -> dict[str, Tensor]:
        network = open_encoder(encoder, samples.device)
        chunks = [network.encode(torch.from_numpy(pixels)) for pixels in samples.decode(task)]
        content, style = (torch.cat(rows) for rows in zip(*chunks, strict=True))
        return {"content": content, "style": style}

    if samples.cache is None:
        return encode()
    key = fingerprint(encoder.id, task.shape.image_size, digest(samples.batch["image"]))
    return load_or_compute(samples.cache() / f"{key}.safetensors", encode)


class _ExportedEncoder(nn.Module):
    """Computes the content features within an exported program."""

    def __init__(self, spec: EncoderSpec, task: Task) -> None:
        super().__init__()
        self.encoder = open_encoder(spec, "cpu")
        self(torch.from_numpy(task.blank_samples(2)))  # Its networks load at their first use.
        parts = vars(self.encoder).values()
        self.parts = nn.ModuleList(part for part in parts if isinstance(part, nn.Module))

    def forward(self, pixels: Tensor) -> Batch:
        content, _ = self.encoder.features(to_rgb(pixels.flatten(0, -4)))
        return {"content": content_of(content, pixels)}
