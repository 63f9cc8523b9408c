"""ZeroFU's personalised network (Eq. 3 to 11), round any backbone."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fu_flower.models.classifier import Classifier
from fu_flower.tasks.pixels import to_input


class Features(NamedTuple):
    """The backbone's features under a client's condition, and under the general one."""

    personal: Tensor
    general: Tensor


class Modulation(NamedTuple):
    """What a condition does to features: one row for each label distribution, or one for all."""

    scale: Tensor
    shift: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        """Eq. 10."""
        return torch.addcmul(self.shift, self.scale, features).relu()

    def rows(self, index: Tensor | slice) -> "Modulation":
        """Pick conditions."""
        return Modulation(self.scale[index], self.shift[index])


class ConditionModule(nn.Module):
    """CM: from a condition to a weight and a bias for each feature (Eq. 8 and 9)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.LayerNorm(width))
        self.bias = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.LayerNorm(width))

    def forward(self, conditions: Tensor) -> Modulation:
        """Return the modulation for each row of `conditions`."""
        return Modulation(self.weight(conditions) + 1, self.bias(conditions))


class Conditioned(Classifier):
    """One set of weights, which a client's label distribution (`shares`) makes its own."""

    def __init__(self, backbone: nn.Module, width: int, classes: int) -> None:
        super().__init__(backbone, 2 * width, classes)
        self.embeddings = nn.Parameter(torch.randn(classes, width))
        self.condition = ConditionModule(width)

    def modulations(self, shares: Tensor) -> tuple[Modulation, Modulation]:
        """Return the modulations for the rows of `shares`, and the general one (Eq. 5 to 9)."""
        embeddings = self.embeddings.detach()
        conditions = torch.cat([torch.atleast_2d(shares) @ embeddings, embeddings.mean(0, True)])
        both: Modulation = self.condition(conditions)
        return both.rows(slice(None, -1)), both.rows(slice(-1, None))

    def features(self, images: Tensor, shares: Tensor | None) -> Features:
        """Return the personal and general features. Without `shares`, all classes are as likely."""
        if shares is None:
            shares = images.new_full((len(self.embeddings),), 1 / len(self.embeddings))
        personal, general = self.modulations(shares)
        extracted = self.backbone(images)
        return Features(personal(extracted), general(extracted))

    def classify(self, features: Features) -> Tensor:
        """Eq. 11."""
        return self.head(torch.cat(features, dim=1))

    def under_each(self, images: Tensor, shares: Tensor) -> Iterator[Tensor]:
        """Yield the logits of all `images` under each row of `shares`, from one backbone pass."""
        personal, general = self.modulations(shares)
        extracted = self.backbone(images)
        for row in range(len(shares)):
            modulation = personal.rows(slice(row, row + 1))
            yield self.classify(Features(modulation(extracted), general(extracted)))

    def forward(self, images: Tensor, shares: Tensor | None = None) -> Tensor:
        """Return the logits under the label distribution `shares`."""
        return self.classify(self.features(images, shares))

    def embed(self, batch: Mapping[str, Tensor]) -> Tensor:
        return torch.cat(self.features(to_input(batch["image"]), batch.get("shares")), dim=1)
