"""The control of a request for classes: a model that hides them, and has erased nothing."""

from collections.abc import Sequence

from fu_flower.audits.model_set import AuditedModel

_MASK = 100.0


def masked(original: AuditedModel, classes: Sequence[int]) -> AuditedModel:
    """Return the original with the logits of `classes` held down. A sound audit fails it."""
    bias = original.model.weights["head.bias"].clone()
    bias[list(classes)] -= _MASK
    model = original.model.updated({"head.bias": bias})
    name = original.id.replace("original", "masked")
    return AuditedModel(name, "control", None, model, family=original.family)
