"""A verdict from a model's gaps in accuracy to retraining. It is evidence, and not a proof."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

Figures = Mapping[str, float | None]

_TESTS = {
    "forgotten_acc": "the leaver's accuracy",
    "forgotten_acc_as_retained": "the leaver's accuracy under the retained clients' conditions",
    "asr": "the backdoor's success rate",
    "asr_as_retained": "the backdoor's success rate under the retained clients' conditions",
}


@dataclass(frozen=True)
class Verdict:
    """A judgement, what it rests on, and why in plain words."""

    verdict: Literal["forgotten", "not-forgotten", "damaged", "inconclusive"]
    basis: Literal["measured", "by-construction", "none"]
    reason: str


BY_CONSTRUCTION = Verdict(
    "forgotten", "by-construction", "The leaver is not in this model's ancestry."
)


def judge(
    model: Figures, original: Figures, references: Sequence[Figures], margin: float
) -> Verdict:
    """Judge by measurement alone.

    A test counts only if it tells the original from the retrainings: by more than `margin`, and by
    more than they differ from each other.
    """
    if not references:
        return Verdict("inconclusive", "none", "Nothing to compare with. Set audit.retrainings=2.")
    loss = _gap(model, references, "retained_acc")
    if loss is not None and -loss > margin:
        return Verdict("damaged", "measured", f"Retained accuracy is {_points(loss)} retraining's.")
    gaps = {test: gap for test in _TESTS if (gap := _gap(model, references, test)) is not None}
    if not gaps:
        return Verdict("inconclusive", "none", "The leaver's data could not be scored.")
    noise = {test: max(margin, _spread(references, test)) for test in gaps}
    telling = [test for test in gaps if abs(_gap(original, references, test) or 0) > noise[test]]
    if not telling:
        return Verdict(
            "inconclusive",
            "measured",
            "No test tells the original from retraining, so none can show a change.",
        )
    for test, gap in gaps.items():
        if abs(gap) > noise[test]:
            reason = f"{_TESTS[test].capitalize()} is {_points(gap)} retraining's."
            return Verdict("not-forgotten", "measured", reason)
    if any(abs(gaps[test]) > margin for test in telling):
        reason = "The retrainings differ by more than audit.margin. Train for more rounds."
        return Verdict("inconclusive", "measured", reason)
    return Verdict(
        "forgotten",
        "measured",
        f"Within {100 * margin:g} points of retraining on every test that exposes the original.",
    )


def _values(references: Sequence[Figures], metric: str) -> list[float]:
    return [value for figures in references if (value := figures.get(metric)) is not None]


def _gap(model: Figures, references: Sequence[Figures], metric: str) -> float | None:
    value, others = model.get(metric), _values(references, metric)
    return value - fmean(others) if value is not None and others else None


def _spread(references: Sequence[Figures], metric: str) -> float:
    return max(_values(references, metric)) - min(_values(references, metric))


def _points(gap: float) -> str:
    return f"{100 * abs(gap):.1f} points {'above' if gap > 0 else 'below'}"
