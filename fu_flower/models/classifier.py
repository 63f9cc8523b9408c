"""The plain network, and the form in which every network takes its input."""

from collections.abc import Mapping

from torch import Tensor, nn


def to_input(pixels: Tensor) -> Tensor:
    """Turn uint8 (N, H, W, C) into float (N, C, H, W) from -1 to 1, channels-last in memory.

    The scale is fixed, since a mean taken from the data would derive from every client.
    """
    return pixels.permute(0, 3, 1, 2).float().div_(127.5).sub_(1.0)


class Classifier(nn.Module):
    """A backbone that gives `width` features, and a linear head."""

    def __init__(self, backbone: nn.Module, width: int, classes: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = nn.Linear(width, classes)

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits of `images`."""
        return self.head(self.backbone(images))

    def logits(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Return the logits of a batch of client data, from the fields that this network reads."""
        return self(to_input(batch["image"]))
