"""The closed-form network: fixed features, a linear head, and each client's label prior."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fu_flower.engine import Batch
from fu_flower.models.architecture import Architecture, FeatureSpec
from fu_flower.models.classifier import Classifier
from fu_flower.models.extension import Extension
from fu_flower.ridge.features import Columns, FourierFeatures, PatchFeatures
from fu_flower.ridge.stages import LastFeatures, StageFeatures
from fu_flower.tasks import Task, task_of
from fu_flower.tasks.clip_backbones import FrameMean
from fu_flower.tasks.image import ImageTask
from fu_flower.tasks.table import TableTask

_RAREST = 1e-6


class ClosedFormClassifier(Classifier):
    """Classifies by a head that was solved for. The head's last column is its intercept.

    Attributes:
        scale: The factor from the head's fitted labels to logits.
        prior: Each class's share of all training samples, as the head has it.
        adaptation: The weight of a client's own label distribution against `prior`, below 1.
    """

    scale: Tensor
    prior: Tensor
    adaptation: Tensor

    def __init__(self, architecture: Architecture, features: nn.Module, width: int) -> None:
        super().__init__(architecture, features, width + 1)
        if not isinstance(self.task, TableTask):  # An embedding has unit length already.
            self.scaling = nn.Identity()
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("prior", torch.zeros(architecture.classes))
        self.register_buffer("adaptation", torch.zeros(()))
        for weight in self.head.parameters():
            nn.init.zeros_(weight)
        self.frozen = tuple(features.requires_grad_(False).state_dict(prefix="backbone."))

    def features(self, inputs: Tensor) -> Tensor:
        """Return the fixed features of preprocessed samples, from -1 to 1, and then a 1."""
        return F.pad(self.backbone(inputs).nan_to_num(0.0).clamp(-1, 1), (0, 1), value=1)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the logits of preprocessed samples, for no client in particular."""
        return self.head(self.scale * self.features(inputs))

    def embed(self, batch: Batch) -> Tensor:
        return self.scale * self.features(self.prepare(batch))

    def logits_under_each(self, batch: Batch, label_distributions: Tensor) -> Iterator[Tensor]:
        """Yield a batch's logits under each label distribution, from one pass of the features."""
        logits = self.head(self.embed(batch))
        offsets = prior_offsets(label_distributions, self.prior, self.adaptation)
        return (logits + row for row in offsets)

    def logit_offsets(self, batch: Batch) -> Tensor | None:
        if "shares" not in batch:
            return None
        return prior_offsets(batch["shares"], self.prior, self.adaptation)


def prior_offsets(shares: Tensor, prior: Tensor, adaptation: Tensor) -> Tensor:
    """Return what Bayes' rule adds to the logits at a client whose classes have these `shares`."""
    return (1 - adaptation + adaptation * shares / prior.clamp(min=_RAREST)).log()


class FeatureExtension(Extension):
    """Puts fixed features in the place of a network that trains."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        assert architecture.features
        self.spec: FeatureSpec = architecture.features
        self.is_personalised = self.spec.is_adapted

    def build(self, backbone: nn.Module, width: int) -> Classifier:
        task = task_of(self.architecture)
        example = task.example_input({})
        features = self._features(task, backbone, example).eval()
        with torch.no_grad():
            return ClosedFormClassifier(self.architecture, features, features(example).shape[1])

    def client_constants(self, label_distribution: Tensor) -> Batch:
        return {"shares": label_distribution} if self.is_personalised else {}

    def _features(self, task: Task, backbone: nn.Module, example: Tensor) -> nn.Module:
        kind, width = self.spec.kind, self.spec.width
        if kind == "patches" and isinstance(task, ImageTask):
            patches = PatchFeatures(task.input_channels, task.size, width)
            return FrameMean(patches, task.shape.frames) if task.shape.frames else patches
        if kind == "fourier":
            return FourierFeatures(example.shape[1], task.scaled_width, width)
        if kind == "stages":
            return StageFeatures(backbone, example, width)
        is_bare_table = isinstance(task, TableTask) and not self.architecture.backbone
        return Columns(width) if is_bare_table else LastFeatures(backbone, width)
