"""Reads all that a report is made from. No other module of the reports opens the run folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

from fu_flower.reports.marks import FAMILY_MARKS, ORIGINAL_MARK, REFERENCE_MARK, Mark, nth_mark
from fu_flower.reports.text import Description, describe_metric
from fu_flower.requests.request import Request
from fu_flower.settings import Flat, as_flat
from fu_flower.store.audit_metrics import METRICS
from fu_flower.store.audit_schema import (
    DETAILS_FILE,
    ERASED,
    Assessment,
    Audit,
    Details,
    MethodComparison,
    Row,
)
from fu_flower.store.certificate import Unchecked, unchecked_of
from fu_flower.store.checkpoints import read_card
from fu_flower.store.evaluations import Evaluation, current_evaluation
from fu_flower.store.inputs import DecidedInput
from fu_flower.store.layout import AUDIT_FILE
from fu_flower.store.metrics import Line, Metrics
from fu_flower.store.receipts import read_receipt
from fu_flower.store.run import Run
from fu_flower.utils.errors import BadInput

Json = dict[str, Any]


@dataclass(frozen=True)
class RunFacts:
    """What every page says of a run. `evaluation` and `warnings` are of its current model."""

    name: str
    rounds: int
    clients: int
    classes: list[str]
    network: str
    is_conditioned: bool
    is_remote: bool
    settings: Flat
    requests: list[Request]
    evaluation: Evaluation | None
    warnings: list[str]

    def warnings_of(self, assessment: Assessment) -> list[str]:
        """Return the warnings of `assessment`, or the current model's if it made no check."""
        return self.warnings if assessment.warnings is None else assessment.warnings


@dataclass(frozen=True)
class Evidence:
    """A run's latest audit, and what belongs with it.

    Attributes:
        details: They are empty, and `has_details` false, if that file was purged or is missing.
        receipt: The receipt of the request's purge, if there is one.
        contact_sheet: The file with a sample of the images that the method generated.
        first_rounds: How many rounds came before the first request, if that model is kept.
        unchecked: What the request's certificate calls so.
    """

    run: RunFacts
    audit: Audit
    status: Json
    details: Details
    has_details: bool
    receipt: Json | None
    contact_sheet: bytes | None
    first_rounds: int | None
    unchecked: Sequence[Unchecked] = ()

    @property
    def request(self) -> Json:
        """The audited request, as `fu status` gives it."""
        return next(r for r in self.status["requests"] if r["id"] == self.audit.request)

    @property
    def is_purged(self) -> bool:
        """Whether the audited request has been purged."""
        return bool(self.request["state"] == "purged")

    @property
    def has_first_rule(self) -> bool:
        """Whether the verdicts rest on the rows' `tests`, and the audit has no trace."""
        return self.audit.rule == 1

    @property
    def judged(self) -> list[Row]:
        """The models that are meant to have forgotten."""
        return [row for row in self.audit.rows if row.is_judged]

    @property
    def subjects(self) -> list[Row]:
        """The original, and then the judged models."""
        return [row for row in self.audit.rows if row.role == "original"] + self.judged

    @property
    def families(self) -> dict[str, list[Row]]:
        """Each set of references that some model is judged against, by its label in the report."""
        sets = list(dict.fromkeys(tuple(row.references) for row in self.subjects if row.references))
        named = {}
        for ids in sets:
            users = [row.id for row in self.subjects if tuple(row.references) == ids]
            name = "retrained" if len(sets) == 1 else f"retrained ({users[0]})"
            named[name] = [row for row in self.audit.rows if row.id in ids]
        return named

    def family_of(self, row: Row) -> str | None:
        """Return the name of the references that `row` is set against, if it has any."""
        wanted, families = set(row.references), self.families.items()
        return next((name for name, rows in families if {r.id for r in rows} == wanted), None)

    @property
    def marks(self) -> dict[str, Mark]:
        """The mark of each row, by its id. References share their family's."""
        marks = {
            row.id: ORIGINAL_MARK if row.role == "original" else REFERENCE_MARK
            for row in self.audit.rows
        }
        for rows, mark in zip(reversed(self.families.values()), cycle(FAMILY_MARKS)):
            marks |= dict.fromkeys((row.id for row in rows), mark)
        return marks | {row.id: nth_mark(index) for index, row in enumerate(self.judged)}

    @property
    def metrics(self) -> dict[str, Description]:
        """The audit's metrics in the order of `METRICS`, and then any that are not in it."""
        names = dict.fromkeys(name for row in self.audit.rows for name in row.metrics)
        return {name: describe_metric(name) for name in (*METRICS, *names) if name in names}

    def retrained_values(self, row: Row, metric: str) -> list[float]:
        """Return the values of the references that `row` is judged against, in rising order."""
        values = (r.metrics.get(metric) for r in self.audit.rows if r.id in row.references)
        return sorted(value for value in values if value is not None)

    def missing_reason(self, detail: str) -> str:
        """Return why that field of the details is empty."""
        if self.has_details:
            return self.details.reasons.get(detail, "The audit did not record this.")
        purged = any(request["state"] == "purged" for request in self.status["requests"])
        return ERASED if purged else "The audit's details are missing. Repeat `fu audit`."


def read_facts(run: Run) -> RunFacts:
    """Read what every page says of `run`, or raise BadInput if it has no model."""
    if run.model_path() is None:
        raise BadInput(f"{run.path} has no model yet. Train it with `fu train --out`.")
    check = current_evaluation(run, "check")
    audited = [r for r in run.record.requests if r.folder and (run.path / AUDIT_FILE).exists()]
    return RunFacts(
        name=run.path.name,
        rounds=run.rounds,
        clients=len(run.record.clients),
        classes=DecidedInput.before(run, audited[-1]).classes if audited else run.record.classes,
        network=run.architecture().title,
        is_conditioned=run.record.architecture.conditioned,
        is_remote=run.settings.is_remote,
        settings=as_flat(run.settings),
        requests=run.record.requests,
        evaluation=current_evaluation(run, "test"),
        warnings=check.warnings if check else [],
    )


def read_evidence(run: Run) -> Evidence | None:
    """Read the latest audit of `run` and what belongs with it, if it has one."""
    if not (path := run.path / AUDIT_FILE).exists():
        return None
    audit, requests = Audit.read(path).for_readers(), run.record.requests
    if (request := next((r for r in requests if r.id == audit.request), None)) is None:
        raise BadInput(f"{path} is the audit of another run. Repeat `fu audit`.")
    details_file = _file_within(run, f"{audit.details}/{DETAILS_FILE}")
    details = Details.read(details_file) if details_file else Details()
    sheet = _file_within(run, details.contact_sheet)
    has_receipt = _file_within(run, f"requests/{request.id}/receipt.json")
    first_model = run.model_path(requests[0]) if run.keeps_model_before(requests[0]) else None
    return Evidence(
        read_facts(run),
        audit,
        run.status(),
        details,
        has_details=details_file is not None,
        receipt=read_receipt(run, request) if has_receipt else None,
        contact_sheet=sheet.read_bytes() if sheet else None,
        first_rounds=read_card(first_model).rounds if first_model else None,
        unchecked=unchecked_of(run, request),
    )


def read_comparison(run: Run) -> MethodComparison | None:
    """Read the latest comparison of `run`, if it has one."""
    path = run.comparison()
    return MethodComparison.read(path).for_readers() if path else None


def read_rounds(run: Run) -> dict[str, list[Line]]:
    """Read the rounds before the first request, and those after each applied one, by label."""
    applied = [request for request in run.record.requests if request.folder]
    labels = ["training", *(f"after request {request.id}" for request in applied)]
    stages = (Metrics(run.path, run.training_folder(before)).read() for before in (*applied, None))
    return {label: lines for label, lines in zip(labels, stages, strict=True) if lines}


def lacks_evaluation(run: Run) -> bool:
    """Return whether the report needs an evaluation of the current model that is not stored.

    One of an audit or a comparison needs none, unless that has not checked the model's learning.
    """
    path = run.path / AUDIT_FILE
    assessment = Audit.read(path) if path.exists() else read_comparison(run)
    if assessment and assessment.warnings is not None:
        return False
    return current_evaluation(run, "test") is None


def _file_within(run: Run, name: str | None) -> Path | None:
    """Return the run's file of that name, or None if it is missing or lies outside the run."""
    path = (run.path / (name or "")).resolve()
    return path if path.is_file() and path.is_relative_to(run.path.resolve()) else None
