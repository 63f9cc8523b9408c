"""Reads from the run folder all that a report is made from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fu_flower.store.audit_schema import (
    DETAILS_FILE,
    ERASED,
    Assessment,
    Audit,
    Details,
    MethodComparison,
    Row,
)
from fu_flower.store.evaluations import current_evaluation
from fu_flower.store.layout import AUDIT_FILE
from fu_flower.store.receipts import read_receipt
from fu_flower.store.run import Run
from fu_flower.utils.errors import BadInput

Json = dict[str, Any]


@dataclass(frozen=True)
class Evidence:
    """A run with its latest audit, its status, and the purge's receipt if there is one.

    `details` is None if that file was purged or is missing.
    """

    run: Run
    audit: Audit
    details: Details | None
    status: Json
    receipt: Json | None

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
        wanted = set(row.references)
        return next(
            (n for n, rows in self.families.items() if {r.id for r in rows} == wanted), None
        )

    def missing_reason(self, detail: str) -> str:
        """Return why that field of the details is empty."""
        if self.details:
            return self.details.reasons.get(detail, "The audit did not record this.")
        purged = any(request["state"] == "purged" for request in self.status["requests"])
        return ERASED if purged else "The audit's details are missing. Repeat `fu audit`."


def read_evidence(run: Run) -> Evidence:
    """Read the latest audit of `run`, and what belongs with it."""
    path = run.path / AUDIT_FILE
    audit = Audit.read(path)
    if (request := next((r for r in run.record.requests if r.id == audit.request), None)) is None:
        raise BadInput(f"{path} is the audit of another run. Repeat `fu audit`.")
    details = file_within(run, f"{audit.details}/{DETAILS_FILE}")
    receipt = file_within(run, f"requests/{audit.request}/receipt.json")
    return Evidence(
        run,
        audit,
        Details.read(details) if details else None,
        run.status(),
        read_receipt(run, request) if receipt else None,
    )


def read_comparison(run: Run) -> MethodComparison | None:
    """Read the latest comparison of `run`, if it has one."""
    path = run.comparison()
    return MethodComparison.read(path) if path else None


def learning_warnings(run: Run, assessment: Assessment | None = None) -> list[str]:
    """Return what `assessment` warns of, or if it made no check, that of the current model."""
    if assessment and assessment.warnings is not None:
        return assessment.warnings
    check = current_evaluation(run, "check")
    return check.warnings if check else []


def lacks_evaluation(run: Run) -> bool:
    """Return whether the report needs an evaluation of the current model that is not stored.

    One of an audit or a comparison needs none, unless that has not checked the model's learning.
    """
    path = run.path / AUDIT_FILE
    assessment = Audit.read(path) if path.exists() else read_comparison(run)
    if assessment and assessment.warnings is not None:
        return False
    return current_evaluation(run, "test") is None


def file_within(run: Run, name: str | None) -> Path | None:
    """Return the run's file of that name, or None if it is missing or lies outside the run."""
    path = (run.path / (name or "")).resolve()
    return path if path.is_file() and path.is_relative_to(run.path.resolve()) else None
