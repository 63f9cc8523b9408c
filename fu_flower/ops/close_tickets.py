"""The last stage of `fu erase`: a certificate for each ticket that has nothing left to wait for."""

from datetime import date
from pathlib import Path

from fu_flower.ops.certify import Signer
from fu_flower.requests.ticket import Ticket
from fu_flower.store.certificate import Certificates
from fu_flower.store.run import Run
from fu_flower.store.ticket_states import TicketStates
from fu_flower.store.tickets import TicketBook
from fu_flower.utils.errors import BadInput


def close_tickets(run: Run, names: list[str], folder: Path, signer: Signer) -> None:
    """Write the certificates of those tickets into `folder`, as the holder of the run's lock.

    A ticket is closed only once its files are there, so an interruption loses none.
    """
    states, done = TicketStates(run), list[Ticket]()
    certificates = Certificates(run, states)
    is_purged = {r.id: states.unconfirmed(r) == [] for r in run.record.requests}
    for ticket in map(states.book.tickets.__getitem__, names):
        is_ready = not ticket.waits and states.state(ticket) == "applied"
        if not (is_ready and all(is_purged[request.id] for request in states.requests(ticket))):
            continue
        facts, page = certificates.of_ticket(ticket), folder / f"{ticket.stem}.html"
        try:
            signer.write(facts, page)
            ticket.outcome = "not-held" if facts.outcome == "not-held" else "closed"
            ticket.ended, ticket.certificate = date.today(), str(page)
        except BadInput as error:
            ticket.waits = str(error)
        done.append(ticket)
    with TicketBook.editing(run.path) as book:
        book.enter([t for t in done if book.tickets[t.ticket].targets == t.targets])
