"""Builds the rows of an audit or a comparison: each model's metrics, tests and verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from scipy.special import stdtrit

from fu_flower.audits.collector import GroupMetrics
from fu_flower.audits.model_set import ModelSet
from fu_flower.audits.statistics import Statistics, harm_test, trace_statistics
from fu_flower.audits.verdict import Decision, Facts, Loss, PartSize, decide
from fu_flower.models.extension import is_personalised
from fu_flower.requests.request import Part
from fu_flower.requests.versions import ErasedData
from fu_flower.settings import Settings
from fu_flower.stats.estimate import Estimate
from fu_flower.store.audit_metrics import METRICS, RETAINED_TEST
from fu_flower.store.audit_schema import ComparedRow, Row
from fu_flower.store.evaluations import Weakness

_DISTANCE = ("retained_acc", "forgotten_acc", "mia_auc", "asr")
_TOO_FEW = "It takes two other retrainings to compare with. Raise audit.max-retrainings."
_NOTHING_TELLS = (
    "The original cannot be told from a retraining, so there is no scale to measure on."
)


@dataclass
class Findings:
    """What the clients measured of a set of models, with all else that the rule reads.

    Attributes:
        weakness: How the original falls short of having learnt, if it does.
        is_imported: Whether the original was trained elsewhere.
        erased: The data that is to be forgotten.
        is_inherited: Whether even a model from fresh weights may derive from it.
        parts: The request's parts, unless it is for whole clients.
    """

    model_set: ModelSet
    retained: GroupMetrics
    leavers: GroupMetrics
    erased: ErasedData
    settings: Settings
    weakness: Weakness | None
    is_imported: bool
    is_inherited: bool = False
    parts: Sequence[Part] = ()

    def decision(self, model: int) -> Decision:
        """Return the verdict on the model at that position."""
        audited, margin = self.model_set.models[model], self.settings.audit.margin
        controls = self.model_set.controls(model)
        is_known, shortfall = audited.role != "external", self._loss(controls)
        facts = Facts(
            references=len(self.model_set.references(model)),
            margin=margin,
            classes=audited.model.architecture.classes,
            is_fresh=is_known and not self.erased.among(audited.model.ancestry),
            is_inherited=self.is_inherited,
            all_leavers=not self.leavers.absent and bool(self.leavers.distances),
            loss=self._loss([model]),
            canary_p=audited.measurements.metrics["canary_p"],
            weakness=self.weakness,
            is_outdone=self.is_imported and bool(shortfall and shortfall.least > margin),
            part_size=self._part_size(),
            control_passes=audited.role != "control" and self._control_passes,
        )
        return decide(self._statistics(model), facts)

    def record_traces(self) -> None:
        """Record each model's `trace`, or why it has none."""
        for model, audited in enumerate(self.model_set.models):
            if headline := self._statistics(model).headline():
                audited.measurements.record("trace", headline.difference, headline.interval)
            elif len(self.model_set.references(model)) < 2:
                audited.measurements.mark_missing(_TOO_FEW, "trace")
            elif self.leavers.distances:
                audited.measurements.mark_missing(_NOTHING_TELLS, "trace")

    def rows(self) -> list[Row]:
        """Return a row for each model. The original is judged too, as a control."""
        return [self._row(model) for model in range(len(self.model_set.models))]

    @cached_property
    def _estimates(self) -> dict[str, Estimate]:
        return self.retained.estimates | self.leavers.estimates

    @cached_property
    def _control_passes(self) -> bool:
        controls = (
            n for n, audited in enumerate(self.model_set.models) if audited.role == "control"
        )
        return any(self.decision(n).verdict == "forgotten" for n in controls)

    def _part_size(self) -> PartSize | None:
        if not self.parts or self.leavers.absent:
            return None
        scored = self.leavers.distances.get("probability")
        return PartSize(sum(part.examples for part in self.parts), scored.samples if scored else 0)

    def _row(self, model: int) -> Row:
        models, references = self.model_set.models, self.model_set.references(model)
        audited, decision, statistics = models[model], self.decision(model), self._statistics(model)
        measured = audited.measurements
        return Row(
            id=audited.id,
            role=audited.role,
            method=audited.method,
            verdict=decision.verdict,
            basis=decision.basis,
            model_hash=self.model_set.hashes[model],
            original=models[0].id,
            references=[models[other].id for other in references],
            same_start=bool(references and audited.family and audited.family.start is not None),
            metrics=measured.metrics,
            intervals=measured.intervals,
            reasons=measured.reasons | {"verdict": decision.reason},
            domain_changes=measured.domain_changes,
            client_changes=measured.client_changes,
            too_few=sorted(measured.too_few),
            statistics=[*filter(None, [statistics.harm]), *statistics.tests],
        )

    def _statistics(self, model: int) -> Statistics:
        references, margin = self.model_set.references(model), self.settings.audit.margin
        distances, controls = self.leavers.distances, self.model_set.controls(model)
        statistics = trace_statistics(distances, model, references, controls, margin)
        expected = ["relearned"] * bool(self.settings.audit.relearning_rounds) + ["refitted"]
        statistics.missing += [name for name in expected if name not in distances]
        if accuracy := self._estimates.get(RETAINED_TEST):
            harms = (harm_test(accuracy, model, some, margin) for some in self._standards(model))
            statistics.harm = min(harms, key=lambda harm: harm.difference, default=None)
        return statistics

    def _standards(self, model: int) -> list[list[int]]:
        """Return the model's references, and the original's if it has swapped the network.

        Without those, a network that learns little would excuse itself. A network that adapts to
        each client is no standard for one that does not.
        """
        model_set = self.model_set
        kinds = {is_personalised(model_set.models[n].model.architecture) for n in (0, model)}
        is_swapped = model_set.models[model].role != "reference" and len(kinds) == 1
        own = model_set.references(model)
        return list(filter(None, [own, model_set.controls(model) * (is_swapped and bool(own))]))

    def _loss(self, models: list[int]) -> Loss | None:
        """Return the retained accuracy that `models` lost since the original."""
        if not models or (accuracy := self._estimates.get(RETAINED_TEST)) is None:
            return None
        loss, variance = accuracy.difference(0, models)
        return Loss(loss, loss - float(stdtrit(max(1, accuracy.samples - 1), 0.95)) * variance**0.5)


def failed_row(name: str, method: str, reason: str) -> Row:
    """Return the row of a method that gave no model."""
    return Row(
        id=name,
        role="unlearned",
        method=method,
        verdict=None,
        basis="none",
        metrics=dict.fromkeys(METRICS),
        reasons=dict.fromkeys((*METRICS, "verdict"), reason),
    )


def with_distances(rows: Sequence[Row]) -> list[ComparedRow]:
    """Return the rows, each with its mean absolute gap to its references in four of the rates."""
    compared = []
    for row in rows:
        gaps = [abs(gap) for gap in row.gaps(rows, _DISTANCE).values()]
        compared.append(ComparedRow(**dict(row), distance=fmean(gaps) if gaps else None))
    return compared
