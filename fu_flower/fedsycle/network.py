"""FedSycle's networks, which read a frozen encoder's content features beside the image."""

from collections.abc import Mapping

from torch import Tensor, nn

from fu_flower.models.classifier import Classifier


class Aligned(Classifier):
    """Eq. 5: a linear layer aligns the content features, which are added to the backbone's."""

    def __init__(self, backbone: nn.Module, width: int, classes: int, content_width: int) -> None:
        super().__init__(backbone, width, classes)
        self.align = nn.Linear(content_width, width)

    def forward(self, images: Tensor, content: Tensor) -> Tensor:  # type: ignore[override]
        """Return the logits of `images`, whose content features are `content`."""
        return self.head(self.backbone(images) + self.align(content))

    def embed(self, batch: Mapping[str, Tensor]) -> Tensor:
        return super().embed(batch) + self.align(batch["content"])


class Probe(Classifier):
    """The control: a linear classifier on the content features alone."""

    def __init__(self, classes: int, content_width: int) -> None:
        super().__init__(nn.Identity(), content_width, classes)

    def embed(self, batch: Mapping[str, Tensor]) -> Tensor:
        return batch["content"]
