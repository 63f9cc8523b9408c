"""The commands for tickets: `fu ticket` and `fu erase`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fu_flower.cli.lazy import api, display, ticket_tables
from fu_flower.cli.options import (
    App,
    AsJson,
    Classes,
    Clients,
    Everywhere,
    Groups,
    GroupsFrom,
    Method,
    Missing,
    Organisation,
    Pairs,
    PrivateKey,
    RunFolder,
    Samples,
    SamplesFrom,
    ids,
    pairs,
    show,
)
from fu_flower.utils.errors import BadInput, RunFailed

app, ticket_app = App(), App(help="Record, list and withdraw tickets.", no_args_is_help=True)

Reference = Annotated[
    list[str] | None,
    typer.Option("--ticket", metavar="TEXT", help="Your reference. Put no person's name in it."),
]
Received = Annotated[str | None, typer.Option(metavar="DATE", help="Default: today.")]
Due = Annotated[str | None, typer.Option(metavar="DATE", help="Default: a month after that.")]


@ticket_app.command()
def add(
    folder: RunFolder,
    ticket: Reference = None,
    client: Clients = None,
    group: Groups = None,
    groups_from: GroupsFrom = None,
    sample: Samples = None,
    samples_from: SamplesFrom = None,
    classes: Classes = None,
    missing: Missing = False,
    everywhere: Everywhere = False,
    received: Received = None,
    due: Due = None,
    table: Annotated[
        Path | None,
        typer.Option("--from", metavar="FILE", help="A table with a ticket in each row."),
    ] = None,
) -> None:
    """Record a ticket. Its data trains no more, and no site need be online."""
    named = _named(client, ids(group, groups_from), ids(sample, samples_from), classes)
    named |= {"missing": missing, "everywhere": everywhere, "received": received, "due": due}
    if table and (ticket or any(named.values())):
        raise BadInput("--from takes everything from the table. Leave out the other flags.")
    with display.showing_progress():
        if table is None:
            return show([api.add_ticket(folder, _one(ticket), **named)], ticket_tables.recorded)
        done = api.add_tickets(folder, table)
    show(done["recorded"], ticket_tables.recorded)
    if refused := done["refused"]:
        show(refused, ticket_tables.refused)
        raise BadInput(f"Not recorded: {len(refused):,} of the rows. Mend them, and add it again.")


@ticket_app.command("list")
def list_tickets(folder: RunFolder, as_json: AsJson = False) -> None:
    """Show each ticket's state and dates, and what is overdue."""
    show(api.list_tickets(folder), ticket_tables.listing, as_json)


@ticket_app.command()
def withdraw(
    folder: RunFolder,
    ticket: Annotated[str, typer.Argument(metavar="TICKET", help="Its reference.")],
) -> None:
    """Take back a ticket that is not carried out yet. Its data trains again."""
    show(api.withdraw_ticket(folder, ticket), ticket_tables.withdrawn)


@app.command()
def erase(
    folder: RunFolder,
    arguments: Pairs = None,
    to: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Where the certificates go.")
    ] = None,
    ticket: Reference = None,
    client: Clients = None,
    group: Groups = None,
    groups_from: GroupsFrom = None,
    sample: Samples = None,
    samples_from: SamplesFrom = None,
    classes: Classes = None,
    missing: Missing = False,
    everywhere: Everywhere = False,
    received: Received = None,
    due: Due = None,
    method: Method = None,
    organisation: Organisation = None,
    key: PrivateKey = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show the plan and its cost.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Accept a clearly worse model.")] = False,
    as_json: AsJson = False,
) -> None:
    """Close every open ticket with one change of the model, and certify each."""
    named = _named(client, ids(group, groups_from), ids(sample, samples_from), classes)
    named |= {"missing": missing, "everywhere": everywhere, "received": received, "due": due}
    settings, new = pairs(arguments), _one(ticket) if ticket or any(named.values()) else None
    if dry_run:
        plan = api.erase_plan(folder, method, settings, ticket=new, **named)
        return show(plan, ticket_tables.plan, as_json)
    if to is None:
        raise BadInput("Name a folder for the certificates with --to.")

    def confirm(tickets: list[dict[str, Any]]) -> bool:
        question = f"Erase the data of {len(tickets):,} ticket{'s' * (len(tickets) > 1)} for good?"
        return yes or typer.confirm(question, abort=True, err=True)

    if new is not None:
        with display.showing_progress():
            api.add_ticket(folder, new, **named)
    done = api.erase(
        folder,
        to,
        method,
        settings,
        organisation=organisation,
        key=key,
        force=force,
        confirm=confirm,
    )
    show(done, ticket_tables.erased, as_json)
    if left := sum(ticket["state"] in ("open", "applied") for ticket in done["tickets"]):
        raise RunFailed(f"{left:,} ticket{'s stay' if left > 1 else ' stays'} open.")


def _one(tickets: list[str] | None) -> str:
    if not tickets or len(tickets) > 1:
        raise BadInput("Give one --ticket with its data. For several, use `fu ticket add --from`.")
    return tickets[0]


def _named(*targets: list[str] | None) -> dict[str, Any]:
    names = "clients", "groups", "samples", "classes"
    return {name: named or None for name, named in zip(names, targets, strict=True)}
