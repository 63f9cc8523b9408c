"""Lays out the commands' results as short tables. Users' names are never read as markup."""

import io
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import IO

from rich.console import Console, Group, RenderableType
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from fu_flower.cli.tables.parts import Json, percent, right, table, verdict, warning
from fu_flower.models.architecture import Architecture
from fu_flower.reports.text import printable
from fu_flower.requests.request import Request
from fu_flower.store.audit_schema import Audit, Row
from fu_flower.store.metrics import Metrics
from fu_flower.store.run import Run
from fu_flower.utils.terminal import one_line

_RATES = {
    "retained_acc": "Retained",
    "forgotten_acc": "Leaver",
    "forgotten_acc_as_retained": "Leaver as\nretained",
    "asr": "ASR",
    "mia_auc": "Membership\nAUC",
}
_OTHERS = {
    "trace": ("Trace", "z.2f"),
    "canary_p": ("Canary p", ".1g"),
    "seconds": ("Seconds", ".0f"),
}
_MOST_CLIENTS = 30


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


def audit(content: Json) -> RenderableType:
    """Return a line for each model of an audit, and the reasons for the verdicts."""
    result = Audit.model_validate(content)
    rows = result.rows
    rates = [name for name in _RATES if any(row.metrics.get(name) is not None for row in rows)]
    others = [name for name in _OTHERS if any(row.metrics.get(name) is not None for row in rows)]
    titles = [*(_RATES[name] for name in rates), *(_OTHERS[name][0] for name in others)]
    listing = table("Model", *map(right, titles), "Verdict")
    for row in rows:
        figures = [percent(row.metrics.get(name)) for name in rates]
        for name in others:
            value = row.metrics.get(name)
            figures.append("-" if value is None else format(value, _OTHERS[name][1]))
        listing.add_row(row.id, *figures, verdict(row.verdict or "no result"))
    title = f"Request {result.request}, {result.removed}, on test data"
    judged = (row for row in rows if row.is_judged)
    reasons = [f"{row.id}: {row.reason}" for row in judged]
    warnings = map(warning, result.warnings or ())
    return Group(title, listing, *_domains(rows), *reasons, *result.limits, *warnings)


def audit_cost(content: Json) -> RenderableType:
    """Return the table of what an audit would train, and what that would take."""
    listing = table(f"Auditing request {content['request']}", right("would take"))
    listing.add_row(
        "Retrainings", f"{content['retrainings']}, {content['retrainings_cached']} cached"
    )
    listing.add_row("Rounds of retraining", str(content["retraining_rounds"]))
    listing.add_row("Rounds of relearning", str(content["relearning_rounds"]))
    listing.add_row("Models to score", str(content["models"]))
    listing.add_row(
        "Time of those rounds, about", str(timedelta(seconds=round(content["estimated_seconds"])))
    )
    if content["most_retrainings"] > content["retrainings"]:
        most = timedelta(seconds=round(content["most_seconds"]))
        listing.add_row("If the verdict stays open", f"{content['most_retrainings']}, in {most}")
    listing.add_row("Disk, about", decimal(content["estimated_bytes"]))
    return listing


def _domains(rows: Sequence[Row]) -> list[Table]:
    """Return the table of each model's change in accuracy by domain, if there are domains."""
    changed = [row for row in rows if row.domain_changes]
    if not changed:
        return []
    names = list(changed[0].domain_changes)
    listing = table("Change in points", *map(right, names), right("DI"))
    for row in changed:
        changes = (f"{100 * row.domain_changes[name]:+.1f}" for name in names)
        inconsistency = row.metrics.get("domain_inconsistency")
        listing.add_row(row.id, *changes, "-" if inconsistency is None else f"{inconsistency:.3f}")
    return [listing]


def training(run: Run) -> RenderableType:
    """Return the table of a run's rounds, clients, latest loss and validation accuracy."""
    lines = Metrics(run.path, run.training_folder()).read()
    last = lines[-1] if lines else {}
    listing = table(*map(right, ("Rounds", "Clients", "Loss", "Validation accuracy")), "Run")
    loss = f"{last['loss']:.3f}" if last else "-"
    listing.add_row(
        str(run.rounds),
        str(len(run.members)),
        loss,
        percent(last.get("val_acc")),
        one_line(str(run.path)),
    )
    return listing


def status(content: Json) -> RenderableType:
    """Return a run's model, clients and requests, from the result of `Run.status`."""
    kind = Architecture(**content["architecture"]).title
    clients = table("Client", right("Examples"), "State")
    for client in content["clients"][:_MOST_CLIENTS]:
        missing = f", {client['missing']:,} samples missing" if client.get("missing") else ""
        clients.add_row(client["id"], str(client["examples"]), client["state"] + missing)
    if (more := len(content["clients"]) - _MOST_CLIENTS) > 0:
        clients.caption = f"and {more} more: see --json"
    return Group(
        f"Model: {kind}, {content['rounds']} of {content['planned_rounds']} rounds, "
        f"hash {_short(content['model_hash'])}",
        f"Classes: {', '.join(content['classes'])}",
        clients,
        *([sites(content["sites"])] if content["sites"] else []),
        requests(content["requests"]) if content["requests"] else "No requests.",
    )


def sites(content: list[Json]) -> RenderableType:
    """Return what is known of each real site."""
    listing = table("Site", "Online", "Last seen", "Version", "Last error")
    for site in content:
        online = {True: "yes", False: "no", None: "unknown"}[site["online"]]
        error = f"{site['error_time']}: {site['error']}" if site["error"] else "-"
        listing.add_row(site["id"], online, site["last_seen"] or "-", site["version"] or "-", error)
    if all(site["online"] is None for site in content):
        listing.caption = "To see who is online, start the SuperLink and source connection/env."
    return listing


def findings(content: list[Json]) -> RenderableType:
    """Return the tests of a site or a machine, each with what it found."""
    marks = {True: Text("ok", "green"), False: Text("FAILED", "red"), None: Text("note", "yellow")}
    listing = table("Test", "", "Found")
    for finding in content:
        listing.add_row(finding["name"], marks[finding["passed"]], finding["text"])
    return listing


def requests(content: list[Json]) -> RenderableType:
    """Return a table for each request: who asked and when, the method, and the outcome."""
    tables = []
    for request in content:
        listing = table(f"Request {request['id']}", request["state"])
        record = Request.model_validate(request)
        listing.add_row("Clients", ", ".join(record.holders))
        if record.parts:
            listing.add_row("Data", record.extent)
        if classes := record.named("class"):
            listing.add_row("Classes", ", ".join(classes))
        listing.add_row("Received", request["received"])
        if request["ticket"]:
            listing.add_row("Ticket", request["ticket"])
        listing.add_row("Method", request["method"])
        if request["hash_after"]:
            listing.add_row(
                "Model", f"{_short(request['hash_before'])} -> {_short(request['hash_after'])}"
            )
            listing.add_row("Verdict", verdict(request["verdict"] or "none yet: see `fu audit`"))
        derived = [f"{kind} ({count})" for kind, count in request["derived"].items()]
        inherited = ["the current model's ancestry"] * request["in_ancestry"]
        listing.add_row("Still derived", "\n".join(inherited + derived) or "nothing in this folder")
        tables.append(listing)
    return Group(*tables)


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
    warnings = (
        Text(f"Warning: request {r} has no audit yet. Run `fu audit` first.", "yellow")
        for r in unaudited
    )
    return Group(listing, *consequences, *warnings)


def receipts(content: list[Json]) -> RenderableType:
    """Return a table for each purge: what it erased, and what remains."""
    tables = []
    for receipt in content:
        listing = table(f"Request {receipt['request']}", f"purged {receipt['purged']}")
        listing.add_row(
            "Erased", ", ".join(f"{kind} ({n})" for kind, n in receipt["erased"].items())
        )
        listing.add_row(
            "Confirmed by", ", ".join(c for c, done in receipt["sites"].items() if done)
        )
        listing.add_row("Remains", "\n".join(receipt["remains"]))
        listing.add_row("Receipt", f"requests/{receipt['request']}/receipt.json")
        tables.append(listing)
    return Group(*tables)


def verified(content: Json) -> RenderableType:
    """Return what a certificate says, and what its signature shows."""
    said = content["certificate"]
    listing = table("The signature holds", "")
    listing.add_row("Ticket", said["ticket"] or "-")
    listing.add_row("Issued", said["issued"])
    listing.add_row("Method", said["method"])
    listing.add_row("Verdict", verdict(said["verdict"] or "none: it was not audited"))
    listing.add_row("Purged", said["purge"]["finished"] or "no")
    listing.add_row("Signer's key", content["key_fingerprint"])
    return Group(listing, *content["findings"])


def predictions(content: list[Json]) -> RenderableType:
    """Return the table of each sample's predicted class and its probability."""
    key = next(iter(content[0])) if content else "image"
    listing = table(key.title(), "Label", right("Probability"))
    for row in content:
        names = printable(row[key]), printable(row["label"])
        listing.add_row(*names, percent(row["probability"]))
    return listing


def _short(model_hash: str | None) -> str:
    return model_hash[:12] if model_hash else "-"
