"""The plain network, and its loss."""

from collections.abc import Iterator, Mapping
from typing import Self

import torch.nn.functional as F
from torch import Tensor, nn

from fu_flower.models.architecture import Architecture
from fu_flower.models.scaling import Scaling
from fu_flower.tasks import task_of


class Classifier(nn.Module):
    """Classifies samples with a backbone and a linear head. `fu_flower.models.build` makes one.

    Args:
        architecture: The description of the network, which gives its task and its classes.
        backbone: The module that turns preprocessed samples into features.
        width: The number of features that the head takes.

    Attributes:
        frozen: The names in the state dict of the tensors that `model.freeze` holds fixed.
    """

    frozen: tuple[str, ...] = ()

    def __init__(self, architecture: Architecture, backbone: nn.Module, width: int) -> None:
        super().__init__()
        self.architecture = architecture
        self.task = task_of(architecture)
        self.scaling = Scaling(self.task.scaled_width) if self.task.scaled_width else nn.Identity()
        self.backbone = backbone
        self.head = nn.Linear(width, architecture.classes)

    def train(self, mode: bool = True) -> Self:
        """Set the mode. A frozen layer with running statistics always stays in evaluation mode."""
        super().train(mode)
        for name, buffer in self.named_buffers():
            if name in self.frozen and buffer.is_floating_point():
                self.get_submodule(name.rpartition(".")[0]).training = False
        return self

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the logits of samples that are already preprocessed."""
        return self.head(self.backbone(inputs))

    def prepare(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Return the backbone's input for a batch of client data."""
        return self.scaling(self.task.preprocess(batch))

    def embed(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Return the head's input (N, width) for a batch of client data."""
        return self.backbone(self.prepare(batch))

    def logits(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Return the logits (N, classes) of a batch of client data."""
        logits, offsets = self.head(self.embed(batch)), self.logit_offsets(batch)
        return logits if offsets is None else logits + offsets

    def logit_offsets(self, batch: Mapping[str, Tensor]) -> Tensor | None:
        """Return what is added to the head's output, given the client's constants in `batch`."""
        return None

    def logits_under_each(
        self, batch: Mapping[str, Tensor], label_distributions: Tensor
    ) -> Iterator[Tensor]:
        """Yield a batch's logits for a client with each row of `label_distributions`."""
        return (self.logits({**batch, "shares": row}) for row in label_distributions)

    def personal_features(self, embedded: Tensor) -> Tensor:
        """Return the columns of `embed`'s result that an audit plots. By default these are all."""
        return embedded


def cross_entropy(network: Classifier, batch: Mapping[str, Tensor]) -> Tensor:
    """Return the loss of plain supervised training.

    Args:
        network: The network that is being trained.
        batch: Samples of client data, with their classes under "label".

    Returns:
        The mean cross-entropy over the batch.
    """
    return F.cross_entropy(network.logits(batch), batch["label"])
