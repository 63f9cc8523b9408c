"""ZeroFU's personalised network around any backbone (Eq. 3 to 11), and its training loss."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fu_flower.engine import Batch, Loss
from fu_flower.models.architecture import Architecture
from fu_flower.models.classifier import Classifier
from fu_flower.models.extension import Extension
from fu_flower.models.losses import adjusted_cross_entropy, weighted_cross_entropy
from fu_flower.settings import Settings, section_of
from fu_flower.zerofu.options import ZeroFUOptions

_FIRST_GAIN = 0.3
"""The gain with which the condition's LayerNorms start. At 1 the condition drowns the features."""


class Features(NamedTuple):
    """Holds the backbone's features under a client's condition, and under the general one."""

    personal: Tensor
    general: Tensor


class Modulation(NamedTuple):
    """Scales and shifts features. It has one row for each label distribution, or one for all."""

    scale: Tensor
    shift: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        """Return the modulated features (Eq. 10)."""
        return torch.addcmul(self.shift, self.scale, features).relu()

    def rows(self, index: Tensor | slice) -> "Modulation":
        """Return the modulation of the conditions at `index`."""
        return Modulation(self.scale[index], self.shift[index])


class ConditionModule(nn.Module):
    """Turns a condition into a weight and a bias for each feature (the paper's CM, Eq. 8 and 9)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.LayerNorm(width))
        self.bias = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.LayerNorm(width))

    def forward(self, conditions: Tensor) -> Modulation:
        """Return the modulation for each row of `conditions`."""
        return Modulation(self.weight(conditions) + 1, self.bias(conditions))


class Conditioned(Classifier):
    """Adapts one set of weights to each client, by the client's label distribution."""

    def __init__(self, architecture: Architecture, backbone: nn.Module, width: int) -> None:
        super().__init__(architecture, backbone, 2 * width)
        self.embeddings = nn.Parameter(torch.randn(architecture.classes, width))
        self.condition = ConditionModule(width)
        if architecture.init == "he":
            for layers in (self.condition.weight, self.condition.bias):
                nn.init.constant_(layers.get_parameter("2.weight"), _FIRST_GAIN)

    def modulations(self, label_distributions: Tensor) -> tuple[Modulation, Modulation]:
        """Return the modulation for each label distribution, and the general one (Eq. 5 to 9)."""
        embeddings = self.embeddings.detach()
        personal = torch.atleast_2d(label_distributions) @ embeddings
        both: Modulation = self.condition(torch.cat([personal, embeddings.mean(0, True)]))
        return both.rows(slice(None, -1)), both.rows(slice(-1, None))

    def features(self, inputs: Tensor, label_distribution: Tensor | None) -> Features:
        """Return the personal and general features. The default distribution is uniform."""
        if label_distribution is None:
            classes = len(self.embeddings)
            label_distribution = self.embeddings.new_full((classes,), 1 / classes)
        personal, general = self.modulations(label_distribution)
        extracted = self.backbone(inputs)
        return Features(personal(extracted), general(extracted))

    def classify(self, features: Features) -> Tensor:
        """Return the logits of both kinds of features together (Eq. 11)."""
        return self.head(torch.cat(features, dim=1))

    def forward(self, inputs: Tensor, shares: Tensor | None = None) -> Tensor:
        """Return the logits of preprocessed samples under the label distribution `shares`."""
        return self.classify(self.features(inputs, shares))

    def embed(self, batch: Batch) -> Tensor:
        return torch.cat(self.features(self.prepare(batch), batch.get("shares")), dim=1)

    def logits_under_each(self, batch: Batch, label_distributions: Tensor) -> Iterator[Tensor]:
        """Yield a batch's logits under each label distribution, from one pass of the backbone."""
        personal, general = self.modulations(label_distributions)
        extracted = self.backbone(self.prepare(batch))
        for row in range(len(label_distributions)):
            modulation = personal.rows(slice(row, row + 1))
            yield self.classify(Features(modulation(extracted), general(extracted)))

    def personal_features(self, embedded: Tensor) -> Tensor:
        return embedded.chunk(2, dim=1)[0]


@dataclass(frozen=True)
class PersonalisedLoss:
    """Sums cross-entropy, the class-embedding loss and an L2 term (Eq. 14).

    One λ weighs both parts of the L2 term. With `train.logit-adjustment`, a fourth term trains the
    network under the general condition too.
    """

    embedding_loss: bool
    l2: float

    def __call__(self, network: Conditioned, batch: Batch) -> Tensor:
        return self.of_inputs(network, network.prepare(batch), batch)

    def of_inputs(self, network: Conditioned, inputs: Tensor, batch: Batch) -> Tensor:
        """Return the loss of a batch whose samples are already the backbone's `inputs`."""
        features = network.features(inputs, batch["shares"])
        loss = weighted_cross_entropy(network.classify(features), batch)
        if "log_prior" in batch:
            general = network.classify(Features(features.general, features.general))
            loss = loss + adjusted_cross_entropy(general, batch)
        if self.embedding_loss:
            cosines = F.normalize(features.general) @ F.normalize(network.embeddings).T
            loss = loss + F.cross_entropy(cosines, batch["label"])
        if self.l2:
            penalised = (network.embeddings, *network.condition.parameters())
            loss = loss + self.l2 * sum(weight.square().sum() for weight in penalised)
        return loss


class ConditionExtension(Extension):
    """Adds ZeroFU's condition to a classifier, and trains it by Eq. 14."""

    is_personalised = needs_distribution = True

    def build(self, backbone: nn.Module, width: int) -> Classifier:
        return Conditioned(self.architecture, backbone, width)

    def loss(self, settings: Settings) -> Loss:
        options = section_of(settings, "zerofu", ZeroFUOptions)
        return PersonalisedLoss(options.embedding_loss, options.l2)

    def client_constants(self, label_distribution: Tensor) -> Batch:
        return {"shares": label_distribution}
