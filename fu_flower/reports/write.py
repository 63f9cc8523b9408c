"""Writes `report.html`, and its tables and figures into `report/`."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from fu_flower.reports.blocks import Note, Section, Table, absent, charts_in
from fu_flower.reports.drawing import as_pdf
from fu_flower.reports.evidence import Evidence, learning_warnings, read_comparison, read_evidence
from fu_flower.reports.exports import as_csv, as_latex
from fu_flower.reports.page import render, render_page
from fu_flower.reports.sections import (
    clients,
    equivalence,
    evaluation,
    metrics,
    models,
    overview,
    record,
    sweep,
    training,
    verdict,
)
from fu_flower.reports.sections.comparison import comparison
from fu_flower.reports.text import counted
from fu_flower.store.audit_schema import Assessment
from fu_flower.store.evaluations import current_evaluation
from fu_flower.store.layout import AUDIT_FILE
from fu_flower.store.run import Run
from fu_flower.store.sweep_results import read_lines
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import write_bytes
from fu_flower.utils.forking import call_in_forks

_SECTIONS = (
    overview.overview,
    verdict.reasons,
    equivalence.deciding_tests,
    equivalence.diagnostics,
    metrics.metrics,
    clients.labels,
    models.curves,
    clients.changes,
    models.roc,
    models.layers,
    models.tsne,
    metrics.images,
    metrics.cost,
    record.record,
    record.repeat,
)
_NOT_EVALUATED = (
    "The current model has not been evaluated. Run `fu evaluate`, and then `fu report`."
)
_UNAUDITED = {
    "received": "Request {} is not applied yet. Repeat its `fu forget`, and then run `fu audit`.",
    "applied": "Request {} has no audit, so this page says nothing of forgetting. Run `fu audit`.",
    "purged": "Request {} was purged, and this page says nothing of it. See `fu status`.",
}


def write_report(run: Run) -> Path:
    """Write the report of the run's audit, comparison or training, and return its page's path."""
    compared = read_comparison(run)
    if (run.path / AUDIT_FILE).exists():
        evidence = read_evidence(run)
        sections = sections_of(evidence)
        sections[3:3] = [comparison(compared)] if compared else []
        sections[-2:-2] = _evaluation_sections(run, evidence.audit)
        page = render_page(
            run, evidence.audit, f"Audit of request {evidence.audit.request}", sections
        )
    elif compared:
        first = _warned(comparison(compared), learning_warnings(run, compared))
        sections = [first, *_evaluation_sections(run, compared)]
        page = render_page(run, compared, "A comparison, which has not changed the model", sections)
    else:
        sections = _training_sections(run)
        page = render_page(run, None, "Training and evaluation", sections)
    return _write(run.path, page, sections)


def write_sweep_report(folder: Path) -> Path:
    """Write the report of the sweep in `folder`, and return its page's path."""
    lines = read_lines(folder, sweep.MEASURES)
    counts = (counted(len({line[key] for line in lines}), key) for key in ("seed", "leaver"))
    sections = sweep.sections(lines)
    page = render("Methods compared over seeds", "A sweep", [folder.name, *counts], sections)
    return _write(folder, page, sections)


def _write(root: Path, page: str, sections: list[Section]) -> Path:
    files, folder = _exports(sections), root / "report"
    for name, content in files.items():
        write_bytes(folder / name, content)
    for path in folder.iterdir():
        if path.suffix in (".csv", ".tex", ".pdf") and path.name not in files:
            path.unlink()
    write_bytes(root / "report.html", page.encode())
    return root / "report.html"


def sections_of(evidence: Evidence) -> list[Section]:
    """Return the sections that apply, in the page's order."""
    return [section for make in _SECTIONS if (section := make(evidence))]


def _training_sections(run: Run) -> list[Section]:
    """Return the sections of a run that has neither an audit nor a comparison."""
    if run.model_path() is None:
        raise BadInput(f"{run.path} has no model yet. Train it with `fu train --out`.")
    found, warnings = current_evaluation(run, "test"), learning_warnings(run)
    warnings += [_UNAUDITED[r.state].format(r.id) for r in run.record.requests[-1:]]
    first, *others = (
        [evaluation.overall(found), *evaluation.breakdowns(found)]
        if found
        else [absent("evaluation", "Evaluation", _NOT_EVALUATED)]
    )
    return [_warned(first, warnings), training.curves(run), *others, record.training_settings(run)]


def _evaluation_sections(run: Run, assessment: Assessment) -> list[Section]:
    """Return the sections on the current model's stored evaluation, if it has one.

    Its warnings are left out if they already stand in for those of `assessment`.
    """
    if (found := current_evaluation(run, "test")) is None:
        return []
    warnings = [] if assessment.warnings is None else learning_warnings(run)
    return [_warned(evaluation.overall(found), warnings), *evaluation.breakdowns(found)]


def _warned(section: Section, warnings: list[str]) -> Section:
    notes = (Note(text, "warning") for text in warnings)
    return replace(section, blocks=[*notes, *section.blocks])


def _exports(sections: list[Section]) -> dict[str, bytes]:
    blocks = [block for section in sections for block in section.blocks]
    drawings = {f"{chart.name}.pdf": partial(as_pdf, chart) for chart in charts_in(blocks)}
    files = dict(zip(drawings, call_in_forks(list(drawings.values())), strict=True))
    for table in (block for block in blocks if isinstance(block, Table)):
        files[f"{table.name}.csv"] = as_csv(table).encode()
        files[f"{table.name}.tex"] = as_latex(table).encode()
    return files
