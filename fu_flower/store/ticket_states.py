"""Where each of a run's tickets stands, as follows from its requests and their audits."""

from datetime import date
from functools import cached_property
from typing import Any

from fu_flower.requests.request import Request
from fu_flower.requests.ticket import State, Ticket
from fu_flower.store.failed_audits import failed_audits
from fu_flower.store.folder import RunFolder
from fu_flower.store.receipts import read_receipt
from fu_flower.store.tickets import TicketBook


class TicketStates:
    """Tells the states of the tickets in `book`, which by default is the run's."""

    def __init__(self, run: RunFolder, book: TicketBook | None = None) -> None:
        self._run, self._stored = run, book or TicketBook.of(run.path)
        self._requests = {request.id: request for request in run.record.requests}
        self._own = {name: r for r in run.record.requests for name in r.all_tickets}
        self.book = self._stored.with_those_of(run.record)

    @cached_property
    def in_force(self) -> set[str]:
        """The ids of the requests whose erasure the current model has, exactly or by an audit."""
        run, applied = self._run, [r for r in self._requests.values() if r.folder]
        failed, in_ancestry = failed_audits(run), run.in_ancestry()
        return {
            request.id
            for request in applied
            if request.id not in failed
            and (request.id not in in_ancestry or run.verdict(request) == "forgotten")
            and not (request.absent and request is applied[-1])
        }

    @cached_property
    def unfinished(self) -> list[Ticket]:
        """The tickets that are open or applied."""
        return [t for t in self.book.tickets.values() if self.state(t) in ("open", "applied")]

    def own_request(self, ticket: Ticket) -> Request | None:
        """Return the request that was made for a ticket, if any was."""
        return self._own.get(ticket.ticket)

    def requests(self, ticket: Ticket) -> list[Request]:
        """Return the requests on which a ticket rests, with its own last."""
        earlier = (
            [self._requests[name] for name in ticket.finding.earlier] if ticket.finding else []
        )
        return [*earlier, *filter(None, [self.own_request(ticket)])]

    def is_in_force(self, ticket: Ticket) -> bool:
        """Return whether the sites were asked for a ticket's data, and the model is rid of it."""
        is_resolved = bool(
            self.own_request(ticket) or (ticket.finding and not ticket.finding.is_new)
        )
        return is_resolved and all(request.id in self.in_force for request in self.requests(ticket))

    def state(self, ticket: Ticket) -> State:
        """Return a ticket's state. One that only `fu forget` was given is closed by its purge."""
        if ticket.outcome:
            return ticket.outcome
        if not self.is_in_force(ticket):
            return "open"
        is_by_hand = ticket.ticket not in self._stored.tickets
        return "closed" if is_by_hand and self._own[ticket.ticket].state == "purged" else "applied"

    def unconfirmed(self, request: Request) -> list[str] | None:
        """Return the members that must still confirm a purge, or None if there was no purge.

        A site that has left may never answer again, so its certificate only says so.
        """
        receipt, run = read_receipt(self._run, request), self._run
        if request.state != "purged" or not receipt["purged"]:
            return None
        concerned = {*request.holders, *(run.members if request.outdates_models else ())}
        silent = (site for site, done in receipt["sites"].items() if not done)
        return [site for site in silent if site in concerned and site in run.staying]

    def listed(self, ticket: Ticket) -> dict[str, Any]:
        """Return a ticket's line of `fu ticket list`."""
        state, request = self.state(ticket), self.own_request(ticket)
        is_unfinished = state in ("open", "applied")
        return {
            "ticket": ticket.ticket,
            "state": state,
            "received": ticket.received.isoformat(),
            "due": ticket.due.isoformat(),
            "overdue": is_unfinished and ticket.due < date.today(),
            "ended": ticket.ended and ticket.ended.isoformat(),
            "certificate": ticket.certificate,
            "extent": ticket.extent or (request.whole_extent if request else ""),
            "request": request and request.id,
            "waits": ticket.waits if is_unfinished and ticket.waits else None,
        }
