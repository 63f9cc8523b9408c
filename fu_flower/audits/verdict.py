"""Decides a model's verdict from its statistics. A verdict is evidence, and not a proof."""

from dataclasses import dataclass
from typing import NamedTuple

from fu_flower.audits.statistics import HALF_WAY, LEAST_SAMPLES, Statistics
from fu_flower.store.audit_metrics import CANARY_LEVEL, STATISTICS
from fu_flower.store.audit_schema import Basis, EquivalenceTest, Verdict
from fu_flower.store.evaluations import Weakness

RULE = 3
"""The version of the rule. Raise it with any change that could alter a verdict."""
_CANARIES_OVER_LINEAGE = 1e-4
"""Chance gives a true retraining a low `canary_p` now and then, but hardly one below this."""
_TRAIN_BETTER = "Train a better model first: the audit's warning says what to try."
_EXACT = "The methods `retrain` and `ridge` are exact, and need no measurement."


class PartSize(NamedTuple):
    """How many samples of a request's parts were `trained` on, and how many could be `scored`."""

    trained: int
    scored: int


class Loss(NamedTuple):
    """A loss of accuracy as it was `measured`, and the `least` that it may be by chance."""

    measured: float
    least: float


@dataclass(frozen=True)
class Facts:
    """What is known of one model beside its statistics.

    Attributes:
        references: The number of its references.
        margin: The setting `audit.margin`.
        classes: The number of classes.
        is_fresh: Whether the framework knows that the leaver is not in its ancestry.
        is_inherited: Whether every retraining may derive from the leaver, and so all references.
        all_leavers: Whether every leaver's data was scored.
        loss: The retained accuracy that it lost since the original.
        canary_p: The p-value of the leaver's canaries, if training planted any.
        weakness: How the original falls short of having learnt, if it does.
        is_outdone: Whether the original was imported, and is clearly better than its references.
        part_size: The size of a request for groups, samples or classes, if its holders answered.
        control_passes: Whether the original would pass with the erased classes only masked.
    """

    references: int
    margin: float
    classes: int
    is_fresh: bool = False
    is_inherited: bool = False
    all_leavers: bool = True
    loss: Loss | None = None
    canary_p: float | None = None
    weakness: Weakness | None = None
    is_outdone: bool = False
    part_size: PartSize | None = None
    control_passes: bool = False


@dataclass(frozen=True)
class Decision:
    """A verdict, what it rests on, and its reason. It `is_open` if more references may help."""

    verdict: Verdict
    basis: Basis
    reason: str
    is_open: bool = False


def decide(statistics: Statistics, facts: Facts) -> Decision:
    """Return the verdict of the first step of the rule that applies."""
    return (
        _harm(statistics, facts)
        or _canaries(facts)
        or _inheritance(facts)
        or _lineage(statistics, facts)
        or _too_small(facts)
        or _unfit_evidence(statistics, facts)
        or _trace_remains(statistics)
        or _missing_tests(statistics, facts)
        or _doubt(statistics, facts)
        or Decision("forgotten", "measured", _describe(statistics.headline()))
    )


def _harm(statistics: Statistics, facts: Facts) -> Decision | None:
    if statistics.harm and statistics.harm.outcome == "beyond":
        return Decision("damaged", "measured", _describe_harm(statistics.harm))
    if (excess := _loss_since_original(facts)) and excess.least > 0:
        return Decision("damaged", "measured", _describe_loss(facts))
    return None


def _loss_since_original(facts: Facts) -> Loss | None:
    """Return by how much the loss exceeds what is tolerated, where no references are a standard."""
    if facts.loss is None or (facts.references and not facts.is_outdone):
        return None
    return Loss(*(loss - _tolerated(facts) for loss in facts.loss))


def _tolerated(facts: Facts) -> float:
    """Return the loss allowed since the original. Retraining loses what the leaver taught too."""
    return facts.margin * (2 if facts.is_fresh and not facts.is_outdone else 1)


def _canaries(facts: Facts) -> Decision | None:
    level = _CANARIES_OVER_LINEAGE if facts.is_fresh else CANARY_LEVEL
    if facts.canary_p is None or facts.canary_p >= level:
        return None
    reason = f"The model still knows the leaver's canaries (p = {facts.canary_p:.1g})."
    return Decision("not-forgotten", "measured", reason)


def _inheritance(facts: Facts) -> Decision | None:
    reason = (
        "Every retraining of this run may hold the leaver's data: it trained the weights in "
        "model.weights, or the samples were dealt out again. To be rid of it, start a new run."
    )
    return Decision("inconclusive", "none", reason) if facts.is_inherited else None


def _lineage(statistics: Statistics, facts: Facts) -> Decision | None:
    if not facts.is_fresh:
        return None
    reason = "The leaver is not in this model's ancestry."
    if statistics.harm and statistics.harm.outcome == "unsure":
        doubt = _describe_harm(statistics.harm)
    elif (excess := _loss_since_original(facts)) and excess.measured > 0:
        doubt = _describe_loss(facts)
    else:
        return Decision("forgotten", "by-construction", reason)
    return _inconclusive(f"{reason} But it may have been harmed. {doubt} {_more(facts)}", True)


def _too_small(facts: Facts) -> Decision | None:
    if facts.part_size is None or facts.part_size.scored >= LEAST_SAMPLES:
        return None
    trained, scored = facts.part_size
    reason = "The request is too small to measure"
    if trained >= LEAST_SAMPLES:
        reason = "Too many of the erased samples were deleted to measure anything"
    reason += f": {scored} of its samples can be scored, and it takes {LEAST_SAMPLES}. {_EXACT}"
    return Decision("inconclusive", "none", reason)


def _unfit_evidence(statistics: Statistics, facts: Facts) -> Decision | None:
    """Return `inconclusive` if the trace can show neither forgetting nor its absence."""
    passed = "The canaries show no trace, but that alone does not show forgetting. " * (
        facts.canary_p is not None
    )
    if not facts.references:
        reason = "There is no retraining to compare with. Set audit.max-retrainings=4."
        return Decision("inconclusive", "none", passed + reason)
    if not facts.all_leavers and not statistics.tests:
        return Decision("inconclusive", "none", passed + _LEAVER_ABSENT)
    if facts.weakness in ("chance", "majority"):
        return _inconclusive(f"The original has hardly learnt. {_TRAIN_BETTER}")
    if facts.is_outdone:
        return _inconclusive(
            "The retrainings are clearly worse than the imported original, so they are no fair "
            "standard. Import it again with the train.* settings that made it."
        )
    if facts.references < 2:
        return _inconclusive(f"One retraining cannot show how much they vary. {_more(facts)}", True)
    return None


_LEAVER_ABSENT = (
    "A leaver's data could not be scored, and retained data alone cannot show forgetting. "
    "Repeat the audit with the leaver connected, or forget it by retraining."
)


def _trace_remains(statistics: Statistics) -> Decision | None:
    beyond = [test for test in statistics.tests if test.outcome == "beyond"]
    if not beyond:
        return None
    shown = next((test for test in beyond if test is statistics.headline()), beyond[0])
    return Decision("not-forgotten", "measured", _describe(shown))


def _missing_tests(statistics: Statistics, facts: Facts) -> Decision | None:
    """Return `inconclusive` if a model that holds the leaver, or is broken, could pass too."""
    if not facts.all_leavers:
        return Decision("inconclusive", "none", _LEAVER_ABSENT)
    if facts.control_passes:
        return _inconclusive(
            f"The original passes too with the classes masked, which erases nothing. {_EXACT}"
        )
    if statistics.missing:
        statistic = STATISTICS[statistics.missing[0]]
        return _inconclusive(f"The test “{statistic.title}” could not run. {statistic.remedy}")
    if statistics.harm is None:
        return _inconclusive(
            "No retained client's test data was scored, so a broken model would pass too. "
            "Keep some with data.test."
        )
    if facts.weakness:
        return _inconclusive(f"The original has learnt little. {_TRAIN_BETTER}")
    if statistics.harm.retrained - 2 * facts.margin <= 1 / facts.classes:
        return _inconclusive(
            "The retrainings are not surely better than chance, so a broken model would pass too. "
            "Train for more rounds."
        )
    return None


def _doubt(statistics: Statistics, facts: Facts) -> Decision | None:
    """Return `inconclusive` if the evidence is too noisy for a pass."""
    if (headline := statistics.headline()) is None:
        reason = "Nothing tells the original from retraining, so no test can show a change. "
        is_open = statistics.could_tell or facts.references < 3
        reason += f"{_more(facts)} " * is_open
        canaries = "Canaries (audit.canaries), planted in training, can show such a leaver's trace."
        reason += (
            f"The request's effect is too small to measure. {_EXACT}"
            if facts.part_size
            else canaries
        )
        return _inconclusive(reason, is_open)
    if statistics.harm and statistics.harm.outcome != "within":
        doubt = _describe_harm(statistics.harm)
    elif unsure := [test for test in statistics.tests if test.outcome != "within"]:
        doubt = _describe(headline if headline in unsure else unsure[0])
    elif statistics.unchanged:
        doubt = (
            f"In the test “{STATISTICS[statistics.unchanged[0]].title}” it is nearly the original."
        )
    elif not statistics.certified:
        doubt = f"{_describe(headline)} The retrainings vary too much to rule out {HALF_WAY}."
    else:
        return None
    return _inconclusive(f"The evidence is too thin. {doubt} {_more(facts)}", True)


def _inconclusive(reason: str, is_open: bool = False) -> Decision:
    return Decision("inconclusive", "measured", reason, is_open)


def _more(facts: Facts) -> str:
    return f"More retrainings (audit.max-retrainings={max(6, 2 * facts.references)}) may settle it."


def _describe(test: EquivalenceTest | None) -> str:
    assert test, "a model is only judged by a trace that it has"
    low, high = test.interval
    text = (
        f"{STATISTICS[test.metric].subject} is {test.difference:.2f} ({low:.2f} to {high:.2f}), "
        f"where retraining is 0 and the original is 1. Up to {test.margin:.2f} is tolerated"
    )
    overshoots = test.difference < -test.margin
    return text + (
        ", on either side: overshooting gives the leaver away too." if overshoots else "."
    )


def _describe_harm(test: EquivalenceTest) -> str:
    return (
        f"Retained accuracy is {_points(-test.difference)} below retraining's, give or take "
        f"{100 * (test.interval[1] - test.difference):.1f}, and {_points(test.margin)} are "
        "tolerated."
    )


def _describe_loss(facts: Facts) -> str:
    assert facts.loss
    return (
        f"The retained clients lost {_points(facts.loss.measured)} of accuracy since the original, "
        f"and {_points(_tolerated(facts))} are tolerated."
    )


def _points(rate: float) -> str:
    return f"{100 * rate:.1f} points"
