"""The plain network, and its loss."""

from collections.abc import Mapping

import torch.nn.functional as F
from torch import Tensor, nn

from fu_flower.tasks.pixels import to_input


class Classifier(nn.Module):
    """A backbone that gives `width` features, and a linear head."""

    def __init__(self, backbone: nn.Module, width: int, classes: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = nn.Linear(width, classes)

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits of `images`."""
        return self.head(self.backbone(images))

    def embed(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Return the head's input for a batch of client data, from the fields that it needs."""
        return self.backbone(to_input(batch["image"]))

    def logits(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Return the logits of a batch of client data."""
        return self.head(self.embed(batch))


def cross_entropy(network: Classifier, batch: Mapping[str, Tensor]) -> Tensor:
    """The loss of plain supervised training."""
    return F.cross_entropy(network.logits(batch), batch["label"])
