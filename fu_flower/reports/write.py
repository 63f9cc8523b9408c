"""Writes `report.html`, and its tables and figures into `report/`."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from fu_flower.reports.blocks import Note, Section, Table, charts_in
from fu_flower.reports.drawing import as_pdf
from fu_flower.reports.evidence import (
    Evidence,
    RunFacts,
    read_comparison,
    read_evidence,
    read_facts,
    read_rounds,
)
from fu_flower.reports.exports import as_csv, as_latex
from fu_flower.reports.page import render
from fu_flower.reports.sections import (
    details,
    evaluation,
    metrics,
    overview,
    record,
    research,
    verdict,
)
from fu_flower.reports.text import counted, listing
from fu_flower.store.audit_schema import Assessment, MethodComparison
from fu_flower.store.run import Run
from fu_flower.store.sweep_results import read_lines
from fu_flower.utils.files import write_bytes
from fu_flower.utils.machine import call_in_forks

_SECTIONS = (
    overview.overview,
    verdict.reasons,
    verdict.deciding_tests,
    metrics.metrics,
    details.labels,
    details.curves,
    details.changes,
    details.roc,
    details.layers,
    details.tsne,
    metrics.images,
    metrics.cost,
    record.record,
    record.repeat,
)
_UNAUDITED = {
    "received": "Request {} is not applied yet. Repeat its `fu forget`, and then run `fu audit`.",
    "applied": "Request {} has no audit, so this page says nothing of forgetting. Run `fu audit`.",
    "purged": "Request {} was purged, and this page says nothing of it. See `fu status`.",
}


def write_report(run: Run) -> Path:
    """Write the report of the run's audit, comparison or training, and return its page's path."""
    compared = read_comparison(run)
    if evidence := read_evidence(run):
        return _write_audit(run.path, evidence, compared)
    facts = read_facts(run)
    setting = [f"Run {facts.name}", counted(facts.clients, "client")]
    setting += [f"{len(facts.classes):,} classes", facts.network]
    if compared:
        first = _with_warnings(research.comparison(compared), facts.warnings_of(compared))
        sections = [first, *_evaluation_sections(facts, compared)]
        setting.append(counted(sum(r.role == "reference" for r in compared.rows), "retraining"))
        kicker = "A comparison, which has not changed the model"
        return _write(run.path, _title(compared), kicker, setting, sections)
    unaudited = [_UNAUDITED[request.state].format(request.id) for request in facts.requests[-1:]]
    first, *others = evaluation.sections(facts.evaluation)
    first = _with_warnings(first, facts.warnings + unaudited)
    curves = evaluation.curves(read_rounds(run), facts.is_conditioned)
    sections = [first, curves, *others, record.training_settings(facts.settings)]
    title = f"The model after {counted(facts.rounds, 'round')}"
    return _write(run.path, title, "Training and evaluation", setting, sections)


def write_sweep_report(folder: Path) -> Path:
    """Write the report of the sweep in `folder`, and return its page's path."""
    lines = read_lines(folder, research.MEASURES)
    counts = (counted(len({line[key] for line in lines}), key) for key in ("seed", "leaver"))
    title = "Methods compared over seeds"
    return _write(folder, title, "A sweep", [folder.name, *counts], research.sweep(lines))


def sections_of(evidence: Evidence) -> list[Section]:
    """Return the audit's sections that apply, in the page's order."""
    return [section for make in _SECTIONS if (section := make(evidence))]


def _write_audit(folder: Path, evidence: Evidence, compared: MethodComparison | None) -> Path:
    audit, sections = evidence.audit, sections_of(evidence)
    sections[3:3] = [research.comparison(compared)] if compared else []
    sections[-2:-2] = _evaluation_sections(evidence.run, audit)
    if evidence.has_details:  # Otherwise an empty section says where its figures went.
        sections = [section for section in sections if not section.is_empty]
    setting = [f"Run {evidence.run.name}", f"judged under rule {audit.rule} of the audit"]
    return _write(folder, _title(audit), f"Audit of request {audit.request}", setting, sections)


def _title(assessment: Assessment) -> str:
    clients = f"client{'s' * (len(assessment.leavers) > 1)} {listing(assessment.leavers, 6)}"
    return f"Removal of {assessment.subject or clients}"


def _evaluation_sections(run: RunFacts, assessment: Assessment) -> list[Section]:
    """Return the sections on the current model's stored evaluation, if it has one.

    Its warnings are left out if they already stand in for those of `assessment`.
    """
    if run.evaluation is None:
        return []
    first, *others = evaluation.sections(run.evaluation)
    return [_with_warnings(first, [] if assessment.warnings is None else run.warnings), *others]


def _with_warnings(section: Section, warnings: list[str]) -> Section:
    notes = (Note(text, "warning") for text in warnings)
    return replace(section, blocks=[*notes, *section.blocks])


def _write(
    folder: Path, title: str, kicker: str, setting: list[str], sections: list[Section]
) -> Path:
    """Write the page and its exports, and delete those of an earlier page."""
    page = render(title, kicker, setting, sections)
    blocks = [block for section in sections for block in section.blocks]
    drawings = {f"{chart.name}.pdf": partial(as_pdf, chart) for chart in charts_in(blocks)}
    files = dict(zip(drawings, call_in_forks(list(drawings.values())), strict=True))
    for table in (block for block in blocks if isinstance(block, Table)):
        files[f"{table.name}.csv"] = as_csv(table).encode()
        files[f"{table.name}.tex"] = as_latex(table).encode()
    for name, content in files.items():
        write_bytes(folder / "report" / name, content)
    for path in (folder / "report").iterdir():
        if path.suffix in (".csv", ".tex", ".pdf") and path.name not in files:
            path.unlink()
    write_bytes(folder / "report.html", page.encode())
    return folder / "report.html"
