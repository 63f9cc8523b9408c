"""Lays out the commands' results as short tables. Users' names are never read as markup."""

import io
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import IO, Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.filesize import decimal
from rich.table import Column, Table
from rich.text import Text

from fu_flower.models.architecture import Architecture
from fu_flower.reports.text import counted, printable, still_derived, tally
from fu_flower.reports.text import listing as some
from fu_flower.requests.request import Request
from fu_flower.store.audit_schema import Audit, Row
from fu_flower.store.metrics import Metrics
from fu_flower.store.run import Run
from fu_flower.utils.terminal import one_line

Json = dict[str, Any]
_COLOURS = {
    "forgotten": "green",
    "not-forgotten": "red",
    "damaged": "red",
    "inconclusive": "yellow",
}
_AUDIT_COLUMNS = {
    "retained_acc": ("Retained", ".1%"),
    "forgotten_acc": ("Leaver", ".1%"),
    "forgotten_acc_as_retained": ("Leaver as\nretained", ".1%"),
    "asr": ("ASR", ".1%"),
    "mia_auc": ("Membership\nAUC", ".1%"),
    "trace": ("Trace", "z.2f"),
    "canary_p": ("Canary p", ".1g"),
    "seconds": ("Seconds", ".0f"),
}
_MOST_CLIENTS, _MOST_REQUESTS, _MOST_EXPORTS = 10, 3, 3


def console(file: IO[str] | None = None) -> Console:
    """Return a console that prints text as it is, and wraps no table when it is piped."""
    plain = Console(file=file, markup=False, highlight=False, emoji=False)
    if not plain.is_terminal:
        plain.width = 120
    return plain


def as_text(listing: RenderableType) -> str:
    """Return a table as text, for a log."""
    text = io.StringIO()
    console(text).print(listing)
    return text.getvalue()


def table(
    *headers: str | Column, rows: Iterable[Iterable[RenderableType]] = (), dense: bool = False
) -> Table:
    """Return a table of `rows`. A `dense` one saves a space between its columns."""
    columns = (Column(h, overflow="fold") if isinstance(h, str) else h for h in headers)
    listing = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=dense)
    for row in rows:
        listing.add_row(*row)
    return listing


def right(header: str) -> Column:
    """Return a right-aligned column, for numbers."""
    return Column(header, justify="right", overflow="fold")


def figure(value: float | None, spec: str = ".1%") -> str:
    """Return a value in the format `spec`, which by default is a rate's, or a dash for None."""
    return "-" if value is None else format(value, spec)


def warning(text: str) -> Text:
    """Return a warning in its colour."""
    return Text(f"Warning: {text}", style="yellow")


def verdict(name: str) -> Text:
    """Return a verdict in its colour."""
    return Text(name, style=_COLOURS.get(name, ""))


def audit(content: Json) -> RenderableType:
    """Return a line for each model of an audit, and the reasons for the verdicts."""
    result = Audit.model_validate(content).for_readers()
    rows = result.rows
    names = [n for n in _AUDIT_COLUMNS if any(row.metrics.get(n) is not None for row in rows)]
    listing = table("Model", *(right(_AUDIT_COLUMNS[name][0]) for name in names), "Verdict")
    for row in rows:
        figures = (figure(row.metrics.get(name), _AUDIT_COLUMNS[name][1]) for name in names)
        listing.add_row(row.id, *figures, verdict(row.verdict or "no result"))
    title = f"Request {result.request}, {result.removed}, on test data"
    reasons = [f"{row.id}: {row.reason}" for row in rows if row.is_judged]
    warnings = map(warning, result.warnings or ())
    return Group(title, listing, *_domains(rows), *reasons, *result.limits, *warnings)


def audit_cost(content: Json) -> RenderableType:
    """Return the table of what an audit would train, and what that would take."""
    rows = {
        "Retrainings": f"{content['retrainings']}, {content['retrainings_cached']} cached",
        "Rounds of retraining": str(content["retraining_rounds"]),
        "Rounds of relearning": str(content["relearning_rounds"]),
        "Models to score": str(content["models"]),
        "Time of those rounds, about": str(timedelta(seconds=round(content["estimated_seconds"]))),
    }
    if content["most_retrainings"] > content["retrainings"]:
        most = timedelta(seconds=round(content["most_seconds"]))
        rows["If the verdict stays open"] = f"{content['most_retrainings']}, in {most}"
    rows["Disk, about"] = decimal(content["estimated_bytes"])
    return table(f"Auditing request {content['request']}", right("would take"), rows=rows.items())


def _domains(rows: Sequence[Row]) -> list[Table]:
    """Return the table of each model's change in accuracy by domain, if there are domains."""
    changed = [row for row in rows if row.domain_changes]
    if not changed:
        return []
    names = list(changed[0].domain_changes)
    listing = table("Change in points", *map(right, names), right("DI"))
    for row in changed:
        changes = (f"{100 * row.domain_changes[name]:+.1f}" for name in names)
        listing.add_row(row.id, *changes, figure(row.metrics.get("domain_inconsistency"), ".3f"))
    return [listing]


def training(run: Run) -> RenderableType:
    """Return the table of a run's rounds, clients, latest loss and validation accuracy."""
    lines = Metrics(run.path, run.training_folder()).read()
    last = lines[-1] if lines else {}
    figures = figure(last.get("loss"), ".3f"), figure(last.get("val_acc"))
    row = str(run.rounds), str(len(run.members)), *figures, one_line(str(run.path))
    headers = map(right, ("Rounds", "Clients", "Loss", "Validation accuracy"))
    return table(*headers, "Run", rows=[row])


def status(content: Json) -> RenderableType:
    """Return a run's model, clients and requests, from the result of `Run.status`."""
    kind = Architecture(**content["architecture"]).title
    clients = table("Client", right("Examples"), "State")
    for client in content["clients"][:_MOST_CLIENTS]:
        missing = f", {client['missing']:,} samples missing" if client.get("missing") else ""
        missing += f", {client['held_out']:,} held out" if client.get("held_out") else ""
        missing += f", {client['paused']:,} paused by tickets" if client.get("paused") else ""
        clients.add_row(client["id"], str(client["examples"]), client["state"] + missing)
    if (more := len(content["clients"]) - _MOST_CLIENTS) > 0:
        clients.caption = f"and {more} more: see --json"
    return Group(
        f"Model: {kind}, {content['rounds']} of {content['planned_rounds']} rounds, "
        f"hash {_short(content['model_hash'])}",
        f"Classes: {some(content['classes'])}",
        clients,
        *([sites(content["sites"])] if content["sites"] else []),
        _latest_requests(content["requests"]),
        *_tickets(content["tickets"]),
        *stale_exports(content["exports"], _MOST_EXPORTS),
    )


def _latest_requests(content: list[Json]) -> RenderableType:
    """Return a line for each of the latest requests, and what the run's still need."""
    if not content:
        return "No requests."
    rows = table("Request", "Of", "Ticket", "State", "Method", "Verdict")
    for request in content[-_MOST_REQUESTS:]:
        record = Request.model_validate(request)
        names = record.all_tickets
        tickets = counted(len(names), "ticket") if len(names) > 1 else "".join(names) or "-"
        rows.add_row(
            record.id, record.subject, tickets, record.state, record.method, _judged(request)
        )
    if (more := len(content) - _MOST_REQUESTS) > 0:
        rows.caption = f"and {more:,} earlier: see --json"
    notes = {
        "Not applied": [r["id"] for r in content if r["state"] == "received"],
        "Not purged": [r["id"] for r in content if r["state"] == "applied"],
        "Incomplete, as sites were away": [r["id"] for r in content[-1:] if r.get("absent")],
        "In the current model's ancestry": [r["id"] for r in content if r["in_ancestry"]],
    }
    lines = (f"{note}: request {some(ids, 8)}" for note, ids in notes.items() if ids)
    return Group(rows, *lines)


def _judged(request: Json) -> Text:
    if request["verdict"] or not request["hash_after"]:
        return verdict(request["verdict"] or "-")
    return Text("exact", "green") if request["is_exact"] else Text("none yet: see `fu audit`")


def _tickets(content: list[Json]) -> list[RenderableType]:
    """Return a line that counts the tickets in each state, and one on those that are overdue."""
    counts = ", ".join(
        f"{n:,} {state}" for state, n in Counter(t["state"] for t in content).items()
    )
    overdue = [ticket["ticket"] for ticket in content if ticket["overdue"]]
    lines: list[RenderableType] = [f"Tickets: {counts}"] if content else []
    return [*lines, *[Text(f"Overdue: {some(overdue, 5)}", "red")] * bool(overdue)]


def stale_exports(exports: list[Json], most: int) -> list[RenderableType]:
    """Return a line for each of the latest exports whose model is from before an erasure."""
    stale = [export["folder"] for export in exports if export["stale"]]
    more = [f"  and {len(stale) - most:,} earlier: see `fu status --json`"] * (len(stale) > most)
    title = warning(
        "these exports are stale, and may hold erased data. Replace them by `fu export`:"
    )
    return [title, *(f"  {folder}" for folder in reversed(stale[-most:])), *more] if stale else []


def sites(content: list[Json]) -> RenderableType:
    """Return what is known of each real site."""
    listing = table("Site", "Online", "Last seen", "Version", "Last error")
    troubled_first = sorted(
        content, key=lambda site: site["online"] is not False and not site["error"]
    )
    for site in troubled_first[:_MOST_CLIENTS] if len(content) > _MOST_CLIENTS else content:
        online = {True: "yes", False: "no", None: "unknown"}[site["online"]]
        error = f"{site['error_time']}: {site['error']}" if site["error"] else "-"
        listing.add_row(site["id"], online, site["last_seen"] or "-", site["version"] or "-", error)
    if (more := len(content) - _MOST_CLIENTS) > 0:
        listing.caption = f"and {more} more: see --json"
    elif all(site["online"] is None for site in content):
        listing.caption = "To see who is online, start the SuperLink and source connection/env."
    return listing


def findings(content: list[Json]) -> RenderableType:
    """Return the tests of a site or a machine, each with what it found."""
    marks = {True: Text("ok", "green"), False: Text("FAILED", "red"), None: Text("note", "yellow")}
    rows = ((finding["name"], marks[finding["passed"]], finding["text"]) for finding in content)
    return table("Test", "", "Found", rows=rows)


def requests(content: list[Json]) -> RenderableType:
    """Return a table for each request: who asked and when, the method, and the outcome."""
    return Group(*map(_request, content))


def _request(request: Json) -> Table:
    record = Request.model_validate(request)
    rows: dict[str, RenderableType] = {"Clients": ", ".join(record.holders)}
    if record.parts:
        rows["Data"] = record.extent
    if classes := record.named("class"):
        rows["Classes"] = ", ".join(classes)
    rows["Received"] = record.received
    if record.all_tickets:
        rows["Ticket"] = some(record.all_tickets)
    rows["Method"] = f"{record.method}. {record.reason}" if record.reason else record.method
    if record.absent:
        rows["Incomplete"] = f"It ran without {', '.join(record.absent)}. Repeat the request."
    if record.hash_after:
        rows["Model"] = f"{_short(record.hash_before)} -> {_short(record.hash_after)}"
        rows["Verdict"] = _judged(request)
    rows["Still derived"] = still_derived(request, "\n")
    return table(f"Request {record.id}", record.state, rows=rows.items())


def purge_plan(
    erased: list[tuple[str, Path, bool]], consequences: list[str], unaudited: list[str]
) -> RenderableType:
    """Return the table of what a purge will erase, with its consequences and warnings.

    `erased` holds each file's kind, its path, and whether only a part of it goes.
    """
    listing = table("To be erased", "Where")
    for kind, path, partly in erased:
        listing.add_row(one_line(kind), one_line(f"{path}{' (its part)' * partly}"))
    listing.add_row("cached data and features, old models", "at the sites")
    warnings = (warning(f"request {r} has no audit yet. Run `fu audit` first.") for r in unaudited)
    return Group(listing, *consequences, *warnings)


def receipts(content: list[Json]) -> RenderableType:
    """Return a table for each purge: what it erased, and what remains."""
    return Group(*map(_receipt, content))


def _receipt(receipt: Json) -> Table:
    rows = {
        "Erased": ", ".join(tally(receipt["erased"])),
        "Confirmed by": ", ".join(site for site, done in receipt["sites"].items() if done),
        "Remains": "\n".join(receipt["remains"]),
        "Receipt": f"requests/{receipt['request']}/receipt.json",
    }
    return table(f"Request {receipt['request']}", f"purged {receipt['purged']}", rows=rows.items())


def verified(content: Json) -> RenderableType:
    """Return what a certificate says, and what its signature shows."""
    facts = content["certificate"]
    listing = table("The signature holds", "")
    listing.add_row("Ticket", facts["ticket"] or "-")
    listing.add_row("Issued", facts["issued"])
    if facts.get("organisation"):
        listing.add_row("Issued by", facts["organisation"])
    if facts["purge"] is None:
        listing.add_row("Outcome", "not-held: no site holds this data")
    else:
        listing.add_row("Method", facts["method"])
        listing.add_row("Verdict", verdict(facts["verdict"] or "none: it was not audited"))
        listing.add_row("Purged", facts["purge"]["finished"] or "no")
    listing.add_row("Signer's key", content["key_fingerprint"])
    return Group(listing, *content["findings"])


def predictions(content: list[Json]) -> RenderableType:
    """Return the table of each sample's predicted class and its probability."""
    key = next(iter(content[0])) if content else "image"
    rows = ((printable(r[key]), printable(r["label"]), figure(r["probability"])) for r in content)
    return table(key.title(), "Label", right("Probability"), rows=rows)


def _short(model_hash: str | None) -> str:
    return model_hash[:12] if model_hash else "-"
