"""Defines the schema of `audit.json`, `comparison.json` and `details.json`.

All code that writes or reads these files goes through these types. `fu status` imports them, so
this module imports neither numpy, torch nor the settings.
"""

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, Field

from fu_flower.requests.versions import DataVersion, HasSources
from fu_flower.store.records import JsonFile

DETAILS_FILE = "details.json"
ERASED = "Erased by `fu purge`."

Interval = tuple[float, float]
Value = int | float
"""A number that is stored as it was given, so that a count stays an integer."""
LayerDistances = dict[str, dict[str, float]]
"""The distance to the references, by a row's id and then by layer."""
Role = Literal["original", "reference", "unlearned", "external", "control"]
Verdict = Literal["forgotten", "not-forgotten", "damaged", "inconclusive"]
Basis = Literal["measured", "by-construction", "none"]
Outcome = Literal["within", "beyond", "unsure"]


class Redaction(Enum):
    """What a purge does to a field of a row. `store/erasure.py` applies these rules."""

    KEEP = auto()
    """The field holds nothing of a client's data."""
    RESET = auto()
    """The field takes its default when the audit's leaver is purged."""
    NULL_LEAVER_METRICS = auto()
    """The field is keyed by metric. The leaver's metrics become null when it is purged."""
    DROP_LEAVER_METRICS = auto()
    """The field is keyed by metric. The leaver's metrics are left out when it is purged."""
    EXPLAIN = auto()
    """The field holds reasons. Those of erased metrics, and of a measured verdict, say so."""
    DROP_CLIENTS = auto()
    """The field is keyed by retained client. One that is purged later is left out."""
    DROP_DOMAINS = auto()
    """The field is keyed by domain. Those of a retained client that is purged are left out."""


class EquivalenceTest(BaseModel, frozen=True):
    """The test of one metric of a model against the mean of its references.

    Attributes:
        metric: The metric's name.
        retrained: The references' mean.
        difference: The model's value less that mean.
        interval: The interval of the difference: 95% in a row's statistics, and 90% in its tests.
        margin: The largest difference that counts as equivalent.
        original_difference: The original's difference from its own references.
        telling: Whether the test tells the original from retraining. Only then does a pass mean
            something.
        outcome: Whether the difference lies within the margin, surely beyond it, or neither.
    """

    metric: str
    retrained: float
    difference: float
    interval: Interval
    margin: float
    original_difference: float | None
    telling: bool
    outcome: Outcome


class Row(BaseModel):
    """One model's metrics, tests and verdict. Every field declares its `Redaction`.

    Attributes:
        id: The model's name, which is unique in its file.
        role: The part that the model has in the audit.
        method: The method that made it, if one did.
        verdict: The verdict, or None if the method gave no model.
        basis: What the verdict rests on.
        model_hash: The hash of its weights.
        original: The id of the model that it is compared with as "before".
        references: The ids of the retrainings that it is judged against.
        same_start: Whether those began from the original's first weights.
        metrics: Each metric's value, or None if it could not be measured.
        intervals: The 95% interval of each metric that has one.
        reasons: Why each missing metric is missing, and under `verdict` the verdict's reason.
        domain_changes: The change in accuracy since the original, for each retained domain.
        client_changes: The same, for each retained client.
        statistics: The tests behind the verdict: one of retained accuracy, and those of
            `STATISTICS`, on the scale of `trace`. An audit under rule 1 has none.
        too_few: The metrics that rest on too few of the leaver's samples to show to a reader.
        tests: Under earlier rules, a test of each single metric. They decided under rule 1.
    """

    id: Annotated[str, Redaction.KEEP]
    role: Annotated[Role, Redaction.KEEP]
    method: Annotated[str | None, Redaction.KEEP]
    verdict: Annotated[Verdict | None, Redaction.KEEP]
    basis: Annotated[Basis, Redaction.KEEP]
    model_hash: Annotated[str | None, Redaction.KEEP] = None
    original: Annotated[str | None, Redaction.KEEP] = None
    references: Annotated[list[str], Redaction.KEEP] = []
    same_start: Annotated[bool, Redaction.KEEP] = False
    metrics: Annotated[dict[str, Value | None], Redaction.NULL_LEAVER_METRICS]
    intervals: Annotated[dict[str, Interval], Redaction.DROP_LEAVER_METRICS] = {}
    reasons: Annotated[dict[str, str], Redaction.EXPLAIN]
    domain_changes: Annotated[dict[str, float], Redaction.DROP_DOMAINS] = {}
    client_changes: Annotated[dict[str, float], Redaction.DROP_CLIENTS] = {}
    statistics: Annotated[list[EquivalenceTest], Redaction.RESET] = []
    too_few: Annotated[list[str], Redaction.RESET] = Field(default=[], exclude_if=lambda n: not n)
    tests: Annotated[list[EquivalenceTest], Redaction.RESET] = Field(
        default=[], exclude_if=lambda tests: not tests
    )

    @property
    def reason(self) -> str:
        """The reason for the verdict, or for the lack of one."""
        return self.reasons.get("verdict", "")

    @property
    def is_judged(self) -> bool:
        """Whether the model is meant to have forgotten, unlike an original or a reference."""
        return self.role in ("unlearned", "external")

    def gaps(self, rows: Iterable["Row"], metrics: Iterable[str]) -> dict[str, float]:
        """Return each of `metrics` that it has, less the mean of its references among `rows`."""
        references, gaps = [row for row in rows if row.id in self.references], {}
        for name in metrics:
            values = [value for row in references if (value := row.metrics.get(name)) is not None]
            if values and (own := self.metrics.get(name)) is not None:
                gaps[name] = own - sum(values) / len(values)
        return gaps

    @classmethod
    def redactions(cls) -> dict[str, Redaction]:
        """Return the rule that each field declares.

        Raises:
            TypeError: A field does not declare exactly one.
        """
        rules = {}
        for name, field in cls.model_fields.items():
            declared = [rule for rule in field.metadata if isinstance(rule, Redaction)]
            if len(declared) != 1:
                raise TypeError(f"Annotate {cls.__name__}.{name} with one Redaction.")
            rules[name] = declared[0]
        return rules


class ComparedRow(Row):
    """A row of a comparison. `distance` is its mean gap to its references in the main rates."""

    distance: Annotated[float | None, Redaction.RESET] = None


class Assessment(JsonFile, HasSources):
    """The fields that an audit and a comparison share.

    Attributes:
        request: The id of the erasure request.
        leavers: The clients that the request removes, or the ids of its parts.
        subject: For parts, what they are in a few words.
        rule: The version of the rule that gave the verdicts.
        margin: The setting `audit.margin`.
        rows: A row for each model.
        limits: Sentences that say what could not be measured.
        absences: Those of them that name clients, which a certificate must not repeat.
        warnings: Sentences that say that the original has hardly learnt. None if that was not
            checked.
        versions: The releases of the packages that the metrics depend on.
        settings: All settings, by their dotted keys.
        derives_from: The data that the file describes, until it is purged.
    """

    REMEDY: ClassVar[str] = "Repeat `fu audit`, or restore it"

    request: str
    leavers: list[str]
    subject: str | None = Field(default=None, exclude_if=lambda text: text is None)
    rule: int
    margin: float
    rows: Sequence[Row]
    limits: list[str]
    absences: list[str] = []
    warnings: list[str] | None = Field(default=None, exclude_if=lambda texts: texts is None)
    versions: dict[str, str]
    settings: dict[str, Any]
    derives_from: list[DataVersion]

    @property
    def removed(self) -> str:
        """What the request removes, in a few words."""
        return self.subject or f"client{'s' * (len(self.leavers) > 1)} {', '.join(self.leavers)}"

    def for_readers(self) -> Self:
        """Return it without the figures that rest on too few samples."""
        shown = self.model_copy(deep=True)
        for row in shown.rows:
            row.metrics.update(dict.fromkeys(row.too_few))
        return shown


class Audit(Assessment):
    """The content of `audit.json`.

    Attributes:
        details: The folder of `details.json`, relative to the run.
        seconds: The time that training, retraining and measuring took.
    """

    details: str
    seconds: dict[str, Value]


class MethodComparison(Assessment):
    """The content of `comparison.json`. A purge deletes the whole file.

    Attributes:
        layers: Each model's distance to its references, by layer.
        written: When the file was written, in seconds since the epoch.
    """

    rows: Sequence[ComparedRow]
    layers: LayerDistances
    written: float

    REMEDY: ClassVar[str] = "Repeat `fu compare`, or restore it"


class CellComparison(MethodComparison):
    """The comparison of one cell of a sweep. `refused` lists the rows that cannot run there."""

    refused: list[str]

    REMEDY: ClassVar[str] = "Delete it and repeat `fu sweep`, or restore it"


class Roc(BaseModel):
    """A membership attack's false-positive and true-positive rates at each threshold."""

    fpr: list[float]
    tpr: list[float]


class Embedding(BaseModel):
    """The t-SNE coordinates of samples, with each one's class and whether it is a leaver's."""

    x: list[float]
    y: list[float]
    label: list[int]
    leaver: list[bool]


class Details(JsonFile):
    """The content of `details.json`, which the report plots. A purge deletes the whole file.

    Attributes:
        labels: Each client's count of each class.
        curves: Each model's validation accuracy, as pairs of round and accuracy.
        roc: The membership attack's ROC curve for each model.
        layers: Each model's distance to its references, by layer.
        tsne: The embedding of some models' features.
        contact_sheet: The picture of generated images, relative to the run.
        reasons: Why each empty field is empty.
    """

    labels: dict[str, list[int]] = {}
    curves: dict[str, list[tuple[int, float]]] = {}
    roc: dict[str, Roc] = {}
    layers: LayerDistances = {}
    tsne: dict[str, Embedding] = {}
    contact_sheet: str | None = None
    reasons: dict[str, str] = {}
