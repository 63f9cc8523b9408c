"""Writes `report.html`, and its tables and figures into `report/`."""

from pathlib import Path

from fu_flower.reports.blocks import Section, Table, charts_in
from fu_flower.reports.drawing import as_pdf
from fu_flower.reports.evidence import Evidence, read_comparison, read_evidence
from fu_flower.reports.exports import as_csv, as_latex
from fu_flower.reports.page import render_page
from fu_flower.reports.sections import clients, metrics, models, record, verdict
from fu_flower.reports.sections.comparison import comparison
from fu_flower.store.audit_schema import AUDIT_FILE
from fu_flower.store.run import Run
from fu_flower.utils.files import write_bytes

_SECTIONS = (
    verdict.verdict,
    verdict.tests,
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


def write_report(run: Run) -> Path:
    """Write the report of the run's latest audit and comparison, and return its page's path."""
    if (compared := read_comparison(run)) and not (run.path / AUDIT_FILE).exists():
        sections = [comparison(compared)]
        page = render_page(run, compared, "A comparison, which has not changed the model", sections)
    else:
        evidence = read_evidence(run)
        sections, request = sections_of(evidence), evidence.request
        sections[2:2] = [comparison(compared)] if compared else []
        ticket = f" · ticket {request['ticket']}" if request["ticket"] else ""
        page = render_page(
            run, evidence.audit, f"Audit of request {request['id']}{ticket}", sections
        )
    files = _exports(sections)
    folder = run.path / "report"
    for name, content in files.items():
        write_bytes(folder / name, content)
    for path in folder.iterdir():
        if path.suffix in (".csv", ".tex", ".pdf") and path.name not in files:
            path.unlink()
    write_bytes(run.path / "report.html", page.encode())
    return run.path / "report.html"


def sections_of(evidence: Evidence) -> list[Section]:
    """Return the sections that apply, in the page's order."""
    return [section for make in _SECTIONS if (section := make(evidence))]


def _exports(sections: list[Section]) -> dict[str, bytes]:
    blocks = [block for section in sections for block in section.blocks]
    files = {f"{chart.name}.pdf": as_pdf(chart) for chart in charts_in(blocks)}
    for table in (block for block in blocks if isinstance(block, Table)):
        files[f"{table.name}.csv"] = as_csv(table).encode()
        files[f"{table.name}.tex"] = as_latex(table).encode()
    return files
