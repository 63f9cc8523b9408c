"""Fills the page's template. Everything is escaped but the figures and the style sheet."""

import base64
import re

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup, escape

from fu_flower import __version__
from fu_flower.reports.blocks import Section
from fu_flower.reports.drawing import as_svg
from fu_flower.reports.marks import Mark
from fu_flower.reports.stylesheet import STYLESHEET
from fu_flower.reports.template import TEMPLATE
from fu_flower.reports.text import counted, listing, printable
from fu_flower.store.audit_schema import Assessment, Audit
from fu_flower.store.records import now
from fu_flower.store.run import Run


def render_page(run: Run, audit: Assessment | None, kicker: str, sections: list[Section]) -> str:
    """Return the whole page, which without an audit is about training.

    `kicker` is the line above its title.
    """
    title = f"The model after {counted(run.rounds, 'round')}"
    if audit:
        title = f"Removal of client{'s' * (len(audit.leavers) > 1)} {listing(audit.leavers, 6)}"
        title = f"Removal of {audit.subject}" if audit.subject else title
    return render(title, kicker, _setting(run, audit), sections)


def render(
    title: str, kicker: str, setting: list[str], sections: list[Section], exports: bool = True
) -> str:
    """Return a page with `kicker` above its title, and the phrases of `setting` below it.

    With `exports`, its footer points to the files of its tables and figures.
    """
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "svg": lambda chart: Markup(as_svg(chart)),
        "base64": lambda content: base64.b64encode(content).decode(),
        "prose": _prose,
        "corners": _corners,
    }
    page = environment.from_string(TEMPLATE).render(
        title=title,
        kicker=kicker,
        setting=setting,
        sections=sections,
        exports=exports,
        stylesheet=Markup(STYLESHEET),
        written=f"Written by fu-flower {__version__} at {now()}.",
    )
    return printable(page)


def _setting(run: Run, audit: Assessment | None) -> list[str]:
    """Return a few phrases that describe the federation. An audit's are free of technical terms."""
    record = run.record
    if isinstance(audit, Audit):
        return [f"Run {run.path.name}", f"judged under rule {audit.rule} of the audit"]
    phrases = [
        f"Run {run.path.name}",
        counted(len(record.clients), "client"),
        f"{len(record.classes):,} classes",
        run.architecture().title,
    ]
    if audit:
        phrases.append(counted(sum(row.role == "reference" for row in audit.rows), "retraining"))
    return phrases


def _prose(text: str) -> Markup:
    """Escape a sentence, and set what it has in backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _corners(mark: Mark) -> str:
    radius = 4.5 if mark.hollow else 6.0
    return " ".join(f"{radius * x:.1f},{-radius * y:.1f}" for x, y in mark.outline)
