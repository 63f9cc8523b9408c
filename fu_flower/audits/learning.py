"""Decides whether a model has learnt more than a guess would give, and words the warning."""

from collections.abc import Collection

from fu_flower.audits.evaluation import evaluate_model
from fu_flower.federation import Federation
from fu_flower.federation.protocol.evaluation import macro_average
from fu_flower.store.evaluations import Evaluation, Weakness
from fu_flower.store.model import Model

_NEAR = 0.1
"""An accuracy is near a baseline up to this far above it."""
_NEAR_BALANCED = 0.15
"""The same for balanced accuracy, which rare classes make noisier."""
_CONDITION_GAIN = 0.2
_LEAST_SKILL = 1 / 3
"""The share of the way from chance to 100% that a model should go without its condition."""
_LEAST_EXAMPLES = 10
_LEAST_OUTSIDE_MAJORITY = 3

_FINDINGS: dict[Weakness, str] = {
    "chance": "is near chance",
    "majority": "is near the majority rate, which always answering the commonest class would give",
    "condition": "owes its accuracy to each client's condition, which tells it that client's "
    "majority class. Without a condition it is not far from chance",
}
_ADVICE = (
    "Try a new run with more train.rounds, with another train.lr, with pretrained weights in "
    "model.weights, or with train.class-weights=balanced if some classes are rare."
)


def check_learning(federation: Federation, model: Model, clients: Collection[str]) -> Evaluation:
    """Return the model's evaluation on validation data, with a warning if it has hardly learnt.

    With too little validation data the training data takes its place. Test data is never used,
    because the warning leads people to change settings.
    """
    evaluation = evaluate_model(federation, model, clients, "validation")
    if evaluation.per_client and evaluation.examples < _LEAST_EXAMPLES:
        evaluation = evaluate_model(federation, model, list(evaluation.per_client), "train")
    classes = model.architecture.classes
    evaluation.weakness = weakness_of(evaluation, classes)
    if evaluation.weakness:
        finding, figures = _FINDINGS[evaluation.weakness], _figures(evaluation, classes)
        evaluation.warnings = [f"The model {finding}. {figures} {_ADVICE}"]
    return evaluation


def weakness_of(evaluation: Evaluation, classes: int) -> Weakness | None:
    """Return how a model of `classes` classes falls short, or None if the data shows nothing.

    A good model for imbalanced classes can lie at or below the majority rate. So that rate counts
    against a model only if its balanced accuracy is near chance too.
    """
    personal, general, chance = evaluation.accuracy, evaluation.general_accuracy, 1 / classes
    if personal is None or general is None or evaluation.examples < _LEAST_EXAMPLES or classes < 2:
        return None
    if personal - general >= _CONDITION_GAIN and general - chance < _LEAST_SKILL * (1 - chance):
        return "condition"
    if _is_near(min(personal, general), chance, _NEAR):
        return "chance"
    # If no site discloses its classes, the sites' own figures stand in for the pooled ones.
    majority = evaluation.general_majority_rate or evaluation.majority_rate or 0.0
    balanced = evaluation.general_balanced_accuracy
    if balanced is None:
        balanced = macro_average(
            at.general_balanced_accuracy for at in evaluation.per_client.values()
        )
    present = sum(figures.examples > 0 for figures in evaluation.per_class.values()) or classes
    if (
        round((1 - majority) * evaluation.examples) >= _LEAST_OUTSIDE_MAJORITY
        and _is_near(general, majority, _NEAR)
        and _is_near(balanced or 0.0, 1 / present, _NEAR_BALANCED)
    ):
        return "majority"
    return None


def audit_warning(weakness: Weakness) -> str:
    """Return the warning about an audit's original. It has no figure that a purge must erase."""
    return (
        f"The original model {_FINDINGS[weakness]}. A model that has learnt little has little to "
        f"forget, so these results say little about a method. {_ADVICE}"
    )


def _is_near(rate: float, baseline: float, margin: float) -> bool:
    """Return whether `rate` is at most `margin` above `baseline`, and at most three times it."""
    return rate <= baseline + min(margin, 2 * baseline)


def _figures(evaluation: Evaluation, classes: int) -> str:
    data = "training" if evaluation.split == "train" else evaluation.split
    text = f"On {evaluation.examples:,} {data} samples its accuracy is {evaluation.accuracy:.1%}"
    if evaluation.personalised:
        text += f", and {evaluation.general_accuracy:.1%} with no client's condition"
    return f"{text}. Chance is {1 / classes:.1%}."
