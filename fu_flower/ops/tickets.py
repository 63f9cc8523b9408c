"""`fu ticket`: recording and withdrawing tickets, with no site online."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from datetime import date

from fu_flower.ops.arguments import check_text, hashed_id
from fu_flower.ops.job import key_for
from fu_flower.requests.request import exact
from fu_flower.requests.targets import Targets
from fu_flower.requests.ticket import Ticket, Wish, month_after
from fu_flower.store.folder import locked
from fu_flower.store.keys import IdKey
from fu_flower.store.layout import ID_KEY_FILE
from fu_flower.store.run import Run
from fu_flower.store.ticket_states import TicketStates
from fu_flower.store.tickets import TicketBook
from fu_flower.utils.errors import BadInput, unknown

_LONGEST = 500


def as_date(value: date | str | None, flag: str) -> date | None:
    """Return the day of an ISO 8601 date."""
    try:
        return None if value is None else date.fromisoformat(str(value).strip()[:10])
    except ValueError:
        raise BadInput(f"{flag} is no date. Write it as in 2026-03-31.") from None


def add(
    run: Run, wishes: Sequence[Mapping[int, Wish]], saves: bool = True
) -> tuple[list[Ticket], dict[int, str]]:
    """Record each ticket, given as its wishes by their rows' numbers.

    Returns:
        The tickets that are new or changed, and why each other row was refused.
    """
    run.model_file()
    sealed = key_for(run.path, run)
    if saves and sealed and not (run.path / ID_KEY_FILE).exists():
        with locked(run.path):
            sealed.save(run.path)
    key, refused, changed = sealed.opened() if sealed else None, {}, {}
    with TicketBook.editing(run.path) if saves else nullcontext(TicketBook.of(run.path)) as book:
        entry = _Entry(Run.open(run.path), book, key)
        for rows in wishes:
            for row, wish in rows.items():
                try:
                    if ticket := entry.ticket_for(wish, is_listed=len(rows) > 1):
                        changed[ticket.ticket] = book.tickets[ticket.ticket] = ticket
                except BadInput as error:
                    refused[row] = str(error)
        book.enter(tickets := list(changed.values()))
        if key and any(ticket.scopes & {"group", "sample"} for ticket in tickets):
            book.key_id = key.id
    return tickets, refused


def add_one(run: Run, wish: Wish, saves: bool = True) -> list[Ticket]:
    """Record one ticket, and return it if it is new or changed. Raise BadInput if it is refused."""
    tickets, refused = add(run, [{0: wish}], saves)
    if refused:
        raise BadInput(refused[0])
    return tickets


class _Entry:
    """Checks wishes against a run and its tickets."""

    def __init__(self, run: Run, book: TicketBook, key: IdKey | None) -> None:
        self._run, self._book, self._key = run, book, key
        self._states, self._new = TicketStates(run, book), set[str]()
        self._leaving = set(run.leaving)

    def ticket_for(self, wish: Wish, is_listed: bool) -> Ticket | None:
        """Return the ticket with a wish in it, or None if it has that already.

        A ticket that `is_listed` in several rows takes them all. Else naming its ids again, or
        none, says where they are meant.
        """
        name, targets = self._name(wish.ticket), self._hashed(wish.targets)
        known = self._book.tickets.get(name) or self._states.book.tickets.get(name)
        if known is None or known.outcome == "withdrawn":
            self._check(targets)
            self._new.add(name)
            received = wish.received or date.today()
            due = wish.due or month_after(received)
            return _dated(Ticket(ticket=name, received=received, due=due, targets=[targets]), wish)
        if name in self._new:
            self._check(targets)
            listed = list(dict.fromkeys([*known.targets, targets]))
        else:
            listed = self._answered(known, targets, is_listed)
        ticket = _dated(known.model_copy(update={"targets": listed}), wish)
        if listed != known.targets:
            ticket.finding, ticket.waits = None, ""
        return None if ticket == known or known.outcome else ticket

    def _answered(self, known: Ticket, targets: Targets, is_listed: bool) -> list[Targets]:
        """Return a recorded ticket's targets, after it is given again with `targets`."""
        same = [own for own in known.targets if _ids(own) == _ids(targets)]
        is_placed = bool(targets.clients or targets.everywhere)
        if targets in known.targets or (same and targets.is_partial and not is_placed):
            return known.targets
        if known.outcome or self._states.own_request(known):
            raise BadInput(
                f"Ticket {known.ticket} is carried out already. Give this one another reference."
            )
        if is_listed:
            self._check(targets)
            vague = [own for own in same if own.is_partial and not own.clients]
            return [*(own for own in known.targets if own not in vague), targets]
        if not targets.is_partial and is_placed and len(known.targets) == 1:
            same = [own for own in known.targets if own.is_partial]
        if not same or not same[0].is_partial:
            raise BadInput(
                f"Ticket {known.ticket} is for other data. Withdraw it first, or give this one "
                "another reference."
            )
        where = {"clients": targets.clients, "everywhere": targets.everywhere}
        self._check(answer := same[0].model_copy(update=where))
        return [*(own for own in known.targets if own not in same), answer]

    def _check(self, targets: Targets) -> None:
        record = self._run.record
        clients = [client.id for client in record.clients]
        if not (targets.clients or targets.is_partial):
            raise BadInput("The ticket names no data. Give a group, a sample, a class or a client.")
        targets.check_names(clients, record.classes, record.erased_classes)
        if not targets.is_partial:
            targets.leavers(clients, self._run.members.keys() - self._leaving)
            self._leaving.update(targets.clients)

    def _name(self, ticket: str) -> str:
        check_text(ticket)
        if not 0 < len(name := ticket.strip()) <= _LONGEST:
            raise BadInput(f"A ticket needs your reference for it, of 1 to {_LONGEST} characters.")
        return name

    def _hashed(self, targets: Targets) -> Targets:
        check_text(targets.groups, targets.samples)
        return Targets(
            clients=tuple(sorted(set(targets.clients))),
            groups=tuple(sorted({hashed_id("group", n, self._key) for n in targets.groups})),
            samples=tuple(sorted({hashed_id("sample", n, self._key) for n in targets.samples})),
            classes=tuple(sorted(set(targets.classes))),
            missing=targets.missing,
            everywhere=targets.everywhere,
        )


def _ids(targets: Targets) -> dict[str, set[str]]:
    return {scope: set(map(exact, ids)) for scope, ids in targets.ids.items()}


def _dated(ticket: Ticket, wish: Wish) -> Ticket:
    """Return `ticket` with the wish's dates. A due day that was not chosen follows the first."""
    if wish.received and ticket.due == month_after(ticket.received):
        ticket.due = month_after(wish.received)
    ticket.received, ticket.due = wish.received or ticket.received, wish.due or ticket.due
    if ticket.due < ticket.received:
        raise BadInput(f"The ticket would be due before it was received, on {ticket.received}.")
    return ticket


def withdraw(run: Run, name: str) -> Ticket:
    """Mark a ticket as withdrawn, so its data trains again. The caller holds the run's lock."""
    with TicketBook.editing(run.path) as book:
        states = TicketStates(run, book)
        if (ticket := states.book.tickets.get(name.strip())) is None:
            raise unknown("ticket", name, states.book.tickets)
        if states.own_request(ticket) or ticket.outcome not in (None, "withdrawn"):
            raise BadInput(
                f"Ticket {ticket.ticket} is {states.state(ticket)} and cannot be withdrawn, as an "
                "erasure is permanent. If it is unfinished, `fu erase` finishes it."
            )
        ticket.outcome, ticket.ended = "withdrawn", ticket.ended or date.today()
        ticket.finding, ticket.waits = None, ""
    return ticket
