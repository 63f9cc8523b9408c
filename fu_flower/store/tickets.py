"""A run's tickets. They have a file and a lock of their own, so one can come during any command."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import ClassVar, Self

from fu_flower.requests.request import Target
from fu_flower.requests.ticket import Ticket, file_stem, month_after
from fu_flower.store.layout import TICKETS_FILE
from fu_flower.store.records import JsonFile, RunRecord
from fu_flower.utils.files import file_lock


class TicketBook(JsonFile):
    """The content of `tickets.json`.

    Attributes:
        tickets: Each ticket by its reference, in the order in which they were recorded.
        key_id: The name of the key that hashed their ids.
        organisation: Who issues the certificates.
    """

    MODE: ClassVar[str] = "json"

    tickets: dict[str, Ticket] = {}
    key_id: str | None = None
    organisation: str | None = None

    @classmethod
    def of(cls, folder: Path) -> Self:
        """Return the book of the run in `folder`, which is empty if it has none."""
        return cls.read(path) if (path := folder / TICKETS_FILE).exists() else cls()

    @classmethod
    @contextmanager
    def editing(cls, folder: Path) -> Iterator[Self]:
        """Yield the book, and save what the block has changed unless it raises."""
        with file_lock(folder / TICKETS_FILE):
            before = (book := cls.of(folder)).model_dump()
            yield book
            if book.model_dump() != before:
                book.write(folder / TICKETS_FILE)

    def enter(self, tickets: list[Ticket]) -> None:
        """Put `tickets` into the book, each with a name for its files that no other has."""
        self.tickets |= {ticket.ticket: ticket for ticket in tickets}
        taken = {ticket.stem.lower() for ticket in self.tickets.values()}
        for ticket in (ticket for ticket in tickets if not ticket.stem):
            ticket.stem = file_stem(ticket.ticket, taken)
            taken.add(ticket.stem.lower())

    def with_those_of(self, record: RunRecord) -> Self:
        """Return the book with the tickets that were given to `fu forget`. Nothing is written."""
        days = {name: r.received[:10] for r in record.requests for name in r.all_tickets}
        new = {name: date.fromisoformat(days[name]) for name in days if name not in self.tickets}
        book = self.model_copy(update={"tickets": dict(self.tickets)})
        book.enter([Ticket(ticket=n, received=day, due=month_after(day)) for n, day in new.items()])
        return book


def holds(folder: Path, record: RunRecord) -> tuple[Target, ...]:
    """Return what the open tickets name, unless a request has taken it. It may not train."""
    taken = {name for request in record.requests for name in request.all_tickets}
    gone = {client.id for client in record.clients if client.state == "withdrawn"}
    named = (targets for name, targets in _current(folder)[1].items() if name not in taken)
    return tuple(target for targets in named for target in targets if target.client not in gone)


def tickets_key_id(folder: Path) -> str | None:
    """Return the name of the key that the tickets' ids need, if there are any."""
    return _current(folder)[0]


_Holds = tuple[str | None, dict[str, tuple[Target, ...]]]


def _current(folder: Path) -> _Holds:
    if not (path := folder / TICKETS_FILE).exists():
        return None, {}
    stat = path.stat()
    return _read(folder, stat.st_ino, stat.st_mtime_ns, stat.st_size)


@lru_cache(maxsize=4)
def _read(folder: Path, *stamp: int) -> _Holds:
    book = TicketBook.of(folder)
    return book.key_id, {n: tuple(t.holds()) for n, t in book.tickets.items() if not t.outcome}
