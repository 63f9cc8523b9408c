"""The loss of ordinary training, with its corrections for a client's skewed labels."""

import math
from collections.abc import Collection, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from fu_flower.engine import Batch
from fu_flower.models.classifier import Classifier
from fu_flower.settings import Settings
from fu_flower.utils.errors import BadInput, unknown

_BALANCED = ("balanced",)


def supervised_loss(network: Classifier, batch: Batch) -> Tensor:
    """Return the cross-entropy under the `label_corrections` that the batch holds."""
    return adjusted_cross_entropy(network.logits(batch), batch)


def weighted_cross_entropy(logits: Tensor, batch: Batch) -> Tensor:
    """Return the cross-entropy under the batch's class weights, if it has any.

    A canary has the batch's `canary_weight`, whatever its label.
    """
    if "class_weights" in batch and "is_canary" in batch:
        by_class = batch["class_weights"][batch["label"]]
        weights = torch.where(batch["is_canary"], batch["canary_weight"], by_class)
        losses = F.cross_entropy(logits, batch["label"], reduction="none")
        return (weights * losses).sum() / weights.sum()
    return F.cross_entropy(logits, batch["label"], batch.get("class_weights"))


def adjusted_cross_entropy(logits: Tensor, batch: Batch) -> Tensor:
    """Return the weighted cross-entropy after adding the batch's log prior, if it has one.

    The prior then explains a client's skew, so the network need not learn it (Menon et al., 2021).
    Canaries have uniform labels, so they get no prior.
    """
    if "log_prior" not in batch:
        return weighted_cross_entropy(logits, batch)
    prior = batch["log_prior"]
    if "is_canary" in batch:
        prior = prior * ~batch["is_canary"][:, None]
    return weighted_cross_entropy(logits + prior, batch)


def label_corrections(
    settings: Settings, labels: Tensor, classes: Sequence[str], erased: Collection[str] = ()
) -> Batch:
    """Return one client's `class_weights` and `log_prior`, as far as the settings ask for them.

    Both come from its own `labels` alone, so neither carries another client's data. With class
    weights and canaries there is also `canary_weight`, the mean weight of the client's samples.
    The prior does not hold an `erased` class down, so the network itself learns never to give it.
    """
    counts, train = labels.bincount(minlength=len(classes)).float(), settings.train
    corrections = {}
    if train.class_weights == _BALANCED:
        corrections["class_weights"] = counts.sum() / counts.count_nonzero() / counts.clamp(min=1)
        counts = counts * corrections["class_weights"]
    elif train.class_weights:
        corrections["class_weights"] = named_class_weights(train.class_weights, classes)
    if train.class_weights and settings.audit.canaries:
        corrections["canary_weight"] = corrections["class_weights"][labels].mean()
    if train.logit_adjustment:
        prior = train.logit_adjustment * ((counts + 1) / (counts + 1).sum()).log()
        is_erased = torch.tensor([name in erased for name in classes])
        corrections["log_prior"] = prior.masked_fill(is_erased, 0)
    return corrections


def named_class_weights(pairs: Sequence[str], classes: Sequence[str]) -> Tensor:
    """Return the weight of each class, given as `NAME:WEIGHT`. Any other class has 1.

    Raises:
        BadInput: A pair names no class, or its weight is not a number above zero.
    """
    weights = dict.fromkeys(classes, 1.0)
    for pair in () if tuple(pairs) == _BALANCED else pairs:
        name, _, text = pair.rpartition(":")
        try:
            weight = float(text)
        except ValueError:
            weight = math.nan
        if not (name and 0 < weight < math.inf):
            raise BadInput(
                f"train.class-weights has {pair!r}. Write `balanced`, or pairs such as `ill:5` "
                "with weights above 0."
            )
        if name not in weights:
            raise unknown("class", name, classes)
        weights[name] = weight
    return torch.tensor(list(weights.values()))
