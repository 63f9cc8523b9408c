"""Results as short tables. Names are users' text, so none is read as markup."""

import io
from datetime import timedelta
from pathlib import Path
from typing import IO, Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.filesize import decimal
from rich.table import Column, Table
from rich.text import Text

from fu_flower.architecture import Architecture
from fu_flower.store.metrics import Metrics
from fu_flower.store.run import Run

Json = dict[str, Any]

_COLOURS = {
    "forgotten": "green",
    "not-forgotten": "red",
    "damaged": "red",
    "inconclusive": "yellow",
}
_RATES = {
    "retained_acc": "Retained",
    "forgotten_acc": "Leaver",
    "forgotten_acc_as_retained": "Leaver as\nretained",
    "asr": "ASR",
    "mia_auc": "Membership\nAUC",
}
_MOST_CLIENTS = 30


def console(file: IO[str] | None = None) -> Console:
    """Return a console that prints text as it is, and wraps no table when it is piped."""
    plain = Console(file=file, markup=False, highlight=False, emoji=False)
    if not plain.is_terminal:
        plain.width = 120
    return plain


def as_text(table: RenderableType) -> str:
    """Draw a table for a log."""
    text = io.StringIO()
    console(text).print(table)
    return text.getvalue()


def audit(content: Json) -> RenderableType:
    """One line for each model, and the reason for the verdict."""
    rows = content["rows"]
    rates = [name for name in _RATES if any(row["metrics"][name] is not None for row in rows)]
    table = _table("Model", *(_right(_RATES[name]) for name in rates), _right("Seconds"), "Verdict")
    for row in rows:
        figures = [_percent(row["metrics"][name]) for name in rates]
        seconds = row["metrics"]["seconds"]
        took = "-" if seconds is None else f"{seconds:.0f}"
        table.add_row(row["id"], *figures, took, _verdict(row["verdict"]))
    title = f"Request {content['request']}, client {', '.join(content['leavers'])}, on test data"
    judged = (row for row in rows if row["role"] in ("unlearned", "external"))
    reasons = [f"{row['id']}: {row['reasons']['verdict']}" for row in judged]
    return Group(title, table, *_domains(rows), *reasons, *content["limits"])


def audit_cost(content: Json) -> RenderableType:
    """What an audit would train."""
    table = _table(f"Auditing request {content['request']}", _right("would take"))
    table.add_row(
        "Retrainings", f"{content['retrainings']}, {content['retrainings_cached']} cached"
    )
    table.add_row("Rounds of retraining", str(content["retraining_rounds"]))
    table.add_row("Rounds of relearning", str(content["relearning_rounds"]))
    table.add_row("Models to score", str(content["models"]))
    table.add_row(
        "Time of those rounds, about", str(timedelta(seconds=round(content["estimated_seconds"])))
    )
    table.add_row("Disk, about", decimal(content["estimated_bytes"]))
    return table


def _domains(rows: list[Json]) -> list[Table]:
    changed = [row for row in rows if row["domain_changes"]]
    if not changed:
        return []
    names = list(changed[0]["domain_changes"])
    table = _table("Change in points", *map(_right, names), _right("DI"))
    for row in changed:
        changes = (f"{100 * row['domain_changes'][name]:+.1f}" for name in names)
        inconsistency = row["metrics"]["domain_inconsistency"]
        table.add_row(row["id"], *changes, "-" if inconsistency is None else f"{inconsistency:.3f}")
    return [table]


def training(run: Run) -> RenderableType:
    """Where training stands."""
    lines = Metrics(run.path, run.training_folder()).read()
    last = lines[-1] if lines else {}
    table = _table(*map(_right, ("Rounds", "Clients", "Loss", "Validation accuracy")), "Run")
    loss = f"{last['loss']:.3f}" if last else "-"
    table.add_row(
        str(run.rounds), str(len(run.members)), loss, _percent(last.get("val_acc")), str(run.path)
    )
    return table


def status(content: Json) -> RenderableType:
    """The model, the clients and the requests."""
    kind = Architecture(**content["architecture"]).title
    clients = _table("Client", _right("Examples"), "State")
    for client in content["clients"][:_MOST_CLIENTS]:
        clients.add_row(client["id"], str(client["examples"]), client["state"])
    if (more := len(content["clients"]) - _MOST_CLIENTS) > 0:
        clients.caption = f"and {more} more: see --json"
    return Group(
        f"Model: {kind}, {content['rounds']} of {content['planned_rounds']} rounds, "
        f"hash {_short(content['model_hash'])}",
        f"Classes: {', '.join(content['classes'])}",
        clients,
        requests(content["requests"]) if content["requests"] else "No requests.",
    )


def requests(content: list[Json]) -> RenderableType:
    """Each request: who, when and how, and what became of it."""
    tables = []
    for request in content:
        table = _table(f"Request {request['id']}", request["state"])
        table.add_row("Clients", ", ".join(target["client"] for target in request["targets"]))
        table.add_row("Received", request["received"])
        if request["ticket"]:
            table.add_row("Ticket", request["ticket"])
        table.add_row("Method", request["method"])
        if request["hash_after"]:
            table.add_row(
                "Model", f"{_short(request['hash_before'])} -> {_short(request['hash_after'])}"
            )
            table.add_row("Verdict", _verdict(request["verdict"] or "none yet: see `fu audit`"))
        derived = [f"{kind} ({count})" for kind, count in request["derived"].items()]
        inherited = ["the current model's ancestry"] * request["in_ancestry"]
        table.add_row("Still derived", "\n".join(inherited + derived) or "nothing in this folder")
        tables.append(table)
    return Group(*tables)


def purge_plan(
    erased: list[tuple[str, Path, bool]], consequences: list[str], unaudited: list[str]
) -> RenderableType:
    """What a purge will erase, each with its kind and whether only in part, and what that costs."""
    table = _table("To be erased", "Where")
    for kind, path, partly in erased:
        table.add_row(kind, f"{path} (the leaver's part)" if partly else str(path))
    table.add_row("cached data and features, old models", "at the sites")
    warnings = (
        Text(f"Warning: request {r} has no audit yet. Run `fu audit` first.", "yellow")
        for r in unaudited
    )
    return Group(table, *consequences, *warnings)


def receipts(content: list[Json]) -> RenderableType:
    """What each purge erased, and what remains."""
    tables = []
    for receipt in content:
        table = _table(f"Request {receipt['request']}", f"purged {receipt['purged']}")
        table.add_row("Erased", ", ".join(f"{kind} ({n})" for kind, n in receipt["erased"].items()))
        table.add_row("Confirmed by", ", ".join(c for c, done in receipt["sites"].items() if done))
        table.add_row("Remains", "\n".join(receipt["remains"]))
        table.add_row("Receipt", f"requests/{receipt['request']}/receipt.json")
        tables.append(table)
    return Group(*tables)


def predictions(content: list[Json]) -> RenderableType:
    """Each image with its class."""
    table = _table("Image", "Label", _right("Probability"))
    for row in content:
        table.add_row(row["image"], row["label"], _percent(row["probability"]))
    return table


def methods(content: list[Json]) -> RenderableType:
    """Each method with its needs, and for a run whether it is possible."""
    for_run = "possible" in content[0]
    table = _table("Method", "Needs", "Possible here" if for_run else "What it does")
    for row in content:
        last = ("yes" if row["possible"] else f"no: {row['reason']}") if for_run else row["summary"]
        table.add_row(row["name"], ", ".join(row["needs"]), last)
    return table


def _table(*headers: str | Column) -> Table:
    columns = (Column(h, overflow="fold") if isinstance(h, str) else h for h in headers)
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)


def _right(header: str) -> Column:
    return Column(header, justify="right")


def _percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.1%}"


def _short(model_hash: str | None) -> str:
    return model_hash[:12] if model_hash else "-"


def _verdict(verdict: str) -> Text:
    return Text(verdict, style=_COLOURS.get(verdict, ""))
