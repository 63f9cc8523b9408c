"""Decides a model's verdict from its equivalence tests. A verdict is evidence, and not a proof."""

from collections.abc import Sequence
from dataclasses import dataclass

from fu_flower.audits.equivalence import ENOUGH_REFERENCES
from fu_flower.store.audit_metrics import METRICS, RETAINED_TEST
from fu_flower.store.audit_schema import Basis, EquivalenceTest, Verdict

_MOST_NAMED = 3
_SAME = 1e-4


@dataclass(frozen=True)
class Decision:
    """A verdict, what it rests on, and its reason in plain words."""

    verdict: Verdict
    basis: Basis
    reason: str


def by_construction(tests: Sequence[EquivalenceTest]) -> Decision:
    """Return the verdict on a model that the leaver had no part in."""
    reason = "The leaver is not in this model's ancestry."
    if harmed := _harms(tests):
        reason += f" {_describe(harmed)}"
    return Decision("forgotten", "by-construction", reason)


def without_references(loss: float | None, margin: float) -> Decision:
    """Return the verdict on a model that has only the original to be compared with.

    `loss` is the lower bound of the retained accuracy that it lost.
    """
    if loss is not None and loss > margin:
        reason = (
            f"The retained clients lost at least {_amount(RETAINED_TEST, loss)} since the "
            f"original, and {_amount(RETAINED_TEST, margin)} are tolerated."
        )
        return Decision("damaged", "measured", reason)
    reason = f"There is no retraining to compare with. Set audit.retrainings={ENOUGH_REFERENCES}."
    return Decision("inconclusive", "none", reason)


def judge(
    tests: Sequence[EquivalenceTest], references: int, classes: int, all_leavers: bool = True
) -> Decision:
    """Return the verdict that the tests alone support.

    `references` and `classes` are counts. `all_leavers` says whether every leaver replied.
    """
    on_leaver = [test for test in tests if test.metric != RETAINED_TEST]
    seen = [test for test in on_leaver if test.outcome == "beyond"]
    if harmed := _harms(tests):
        return Decision("damaged", "measured", _describe([*harmed, *seen]))
    if seen:
        return Decision("not-forgotten", "measured", _describe(seen))
    if not (on_leaver and all_leavers):
        reason = (
            "A leaver's data could not be scored, and retained data alone cannot show forgetting. "
            "Repeat the audit with the leaver connected, or forget it by retraining."
        )
        return Decision("inconclusive", "none", reason)

    retained = next((test for test in tests if test.metric == RETAINED_TEST), None)
    if retained is None:
        reason = "No retained client's test data was scored, so a broken model would pass too."
        return Decision("inconclusive", "measured", f"{reason} Keep some with data.test.")
    if retained.retrained - retained.margin <= 1 / classes:
        reason = (
            "The retrainings are not surely better than chance, so a broken model would pass too."
        )
        return Decision("inconclusive", "measured", f"{reason} Train for more rounds.")

    more = max(ENOUGH_REFERENCES, references + 2)
    remedy = f"More retrainings (audit.retrainings={more}), or more of the leaver's data"
    telling = [test for test in on_leaver if test.telling]
    if not telling:
        reason = (
            "No test tells the original from retraining, so none can show a change. "
            f"{remedy}, or in a simulation audit.backdoor=true, may give one that does."
        )
        return Decision("inconclusive", "measured", reason)
    if any(_is_unchanged(test) for test in on_leaver):
        reason = (
            "Under some condition the model is exactly as sure of the leaver's data as the "
            "original, so it may only be the original under another. Change the weights themselves."
        )
        return Decision("inconclusive", "measured", reason)
    doubts = [test for test in on_leaver if _is_in_doubt(test)]
    doubts += [retained] * (retained.outcome != "within")
    if doubts:
        reason = f"The evidence is too thin. {_describe(doubts)} {remedy}, would narrow that."
        return Decision("inconclusive", "measured", reason)
    widest = max(telling, key=lambda test: abs(test.difference) / test.margin)
    reason = (
        f"Within the margin of retraining on each test that exposes the original ({len(telling)} "
        f"of {len(on_leaver)}). The closest call: {_describe([widest])}"
    )
    return Decision("forgotten", "measured", reason)


def _is_in_doubt(test: EquivalenceTest) -> bool:
    """Return whether a test did not pass, and that matters.

    It matters if the test is telling, or if the model resembles the original on it.
    """
    gap = test.original_difference or 0
    resembles = abs(gap) > test.margin / 2 and test.difference / gap > 1 / 2
    return test.outcome != "within" and (test.telling or resembles)


def _is_unchanged(test: EquivalenceTest) -> bool:
    """Return whether the model has the original's confidence on the leaver's data.

    Two different networks agree on a mean of log-odds to four digits only by rare chance.
    """
    if test.original_difference is None or not test.metric.startswith("confidence"):
        return False
    return abs(test.difference - test.original_difference) < _SAME


def _harms(tests: Sequence[EquivalenceTest]) -> list[EquivalenceTest]:
    return [test for test in tests if test.metric == RETAINED_TEST and test.outcome == "beyond"]


def _describe(tests: Sequence[EquivalenceTest]) -> str:
    """Return a sentence for each of the first few tests, and count the rest."""
    sentences = [
        f"{METRICS[test.metric].title} is {_amount(test.metric, abs(test.difference))} "
        f"{'above' if test.difference > 0 else 'below'} retraining's, give or take "
        f"{_amount(test.metric, test.interval[1] - test.difference, '')}, with a margin of "
        f"{_amount(test.metric, test.margin, '')}."
        for test in tests[:_MOST_NAMED]
    ]
    if (more := len(tests) - _MOST_NAMED) > 0:
        sentences.append(f"So it is with {more} more test{'s' * (more > 1)}.")
    return " ".join(sentences)


def _amount(metric: str, size: float, unit: str | None = None) -> str:
    scale, own = (100, " points") if METRICS[metric].unit == "rate" else (1, " nats")
    return f"{scale * size:.1f}{own if unit is None else unit}"
