"""Lays out tickets, and what `fu erase` plans and does."""

from collections import Counter
from datetime import timedelta
from pathlib import Path

from rich.console import Group, RenderableType
from rich.text import Text

from fu_flower.cli.tables import Json, stale_exports, table
from fu_flower.reports.text import counted
from fu_flower.reports.text import listing as some
from fu_flower.requests.request import NO_METHOD

_MOST_ROWS = 20
_COLOURS = {"open": "yellow", "applied": "yellow", "closed": "green", "not-held": "green"}


def recorded(tickets: list[Json]) -> RenderableType:
    """Return a line on what was recorded."""
    if len(tickets) != 1:
        return f"Recorded {counted(len(tickets), 'new or changed ticket')}."
    (ticket,) = tickets
    return (
        f"Ticket {ticket['ticket']} is {ticket['state']}: {ticket['extent']}, due {ticket['due']}."
    )


def refused(rows: list[Json]) -> RenderableType:
    """Return why each row of a table was not recorded."""
    return Group(*(f"Line {row['line']}: {row['reason']}" for row in rows))


def withdrawn(ticket: Json) -> RenderableType:
    """Return a line on a ticket that was withdrawn."""
    return f"Ticket {ticket['ticket']} is withdrawn, and its data trains again."


def listing(tickets: list[Json]) -> RenderableType:
    """Return a line for each ticket, with the unfinished ones last, where they are seen."""
    if not tickets:
        return "No tickets. Add one with `fu ticket add`."
    rows = table("Ticket", "State", "Received", "Due", "Certificate")
    for ticket in sorted(tickets, key=lambda t: (t["state"] in ("open", "applied"), t["due"])):
        due = Text(f"{ticket['due']} overdue", "red") if ticket["overdue"] else ticket["due"]
        page = Path(ticket["certificate"] or "-").name
        rows.add_row(ticket["ticket"], _state(ticket), ticket["received"], due, page)
    return Group(rows, *_reasons(tickets))


def plan(content: Json) -> RenderableType:
    """Return what would become of each ticket, and what that would take."""
    if not (tickets := content["tickets"]):
        return "No ticket is open."
    way = "The model would stay as it is."
    if content["method"] not in (None, NO_METHOD):
        time = timedelta(seconds=round(content["estimated_seconds"]))
        way = f"The model would change once, by {content['method']}. {content['reason']}".strip()
        way += " An audit would follow." if content["is_audited"] else " It needs no audit."
        if rounds := content["rounds"]:
            way += f"\nThat takes {counted(rounds, 'round')} of training, in about {time}."
    return Group(_outcomes(tickets, "Would be"), *_reasons(tickets), way, "Nothing was changed.")


def erased(content: Json) -> RenderableType:
    """Return what became of each ticket, where the certificates are, and the stale exports."""
    if not (tickets := content["tickets"]):
        return "No ticket is open."
    lines = list(_reasons(tickets))
    if pages := [Path(ticket["certificate"]) for ticket in tickets if ticket["certificate"]]:
        where = pages[0] if len(pages) == 1 else f"{len(pages):,} certificates to {pages[0].parent}"
        lines.append(f"Wrote {where}")
        if not content["organisation"]:
            lines.append("They name no organisation. Give yours once with --organisation.")
    return Group(
        _outcomes(tickets, "State"), *lines, *stale_exports(content["exports"], _MOST_ROWS)
    )


def _outcomes(tickets: list[Json], title: str) -> RenderableType:
    if len(tickets) <= _MOST_ROWS:
        return table("Ticket", title, rows=((t["ticket"], _state(t)) for t in tickets))
    counts = Counter(ticket["state"] for ticket in tickets).items()
    return table("Tickets", title, rows=((f"{n:,}", _state({"state": s})) for s, n in counts))


def _state(ticket: Json) -> Text:
    return Text(ticket["state"], _COLOURS.get(ticket["state"], ""))


def _reasons(tickets: list[Json]) -> list[str]:
    """Return each reason for waiting once, with its tickets."""
    by_reason: dict[str, list[str]] = {}
    for ticket in (ticket for ticket in tickets if ticket["waits"]):
        by_reason.setdefault(ticket["waits"], []).append(ticket["ticket"])
    return [f"{some(names, 5)}: {reason}" for reason, names in by_reason.items()]
