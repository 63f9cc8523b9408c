"""A ticket: someone's wish that data be erased, from the day it came until its certificate."""

import calendar
import re
from collections.abc import Container, Iterator
from datetime import date
from typing import Literal, NamedTuple

from pydantic import BaseModel

from fu_flower.requests.request import ANY_CLIENT, Scope, Target, exact
from fu_flower.requests.targets import Targets
from fu_flower.utils.hashing import fingerprint

Outcome = Literal["closed", "not-held", "withdrawn"]
State = Literal["open", "applied"] | Outcome
_SAFE_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))\w[\w.-]{0,79}", re.I | re.ASCII)


class Wish(NamedTuple):
    """A ticket as it was given, with the ids of people still in clear."""

    ticket: str
    targets: Targets
    received: date | None = None
    due: date | None = None


class Finding(BaseModel):
    """What the sites said of a ticket's data.

    Attributes:
        holders: How many sites hold some of it, or did.
        unheld: How many of its ids no site holds.
        earlier: The requests that had erased it, or may have, before the ticket was looked at.
        searched: How many sites answered.
        is_new: Whether a new request is to serve the ticket.
    """

    holders: int = 0
    unheld: int = 0
    earlier: list[str] = []
    searched: int = 0
    is_new: bool = False


class Ticket(BaseModel):
    """A wish for erasure. Its groups and samples are known by keyed hashes alone.

    Attributes:
        ticket: The operator's reference.
        targets: What it names. One that came with `fu forget` has its request's, and none here.
        stem: The name of its certificate's files.
        finding: What the sites said when they were last asked.
        waits: Why it is still open, in a sentence or two.
        outcome: How it ended, on the day `ended`.
        certificate: The page that was written for it.
    """

    ticket: str
    received: date
    due: date
    targets: list[Targets] = []
    stem: str = ""
    finding: Finding | None = None
    waits: str = ""
    outcome: Outcome | None = None
    ended: date | None = None
    certificate: str | None = None

    @property
    def scopes(self) -> set[Scope]:
        """The scopes of what it names."""
        return {scope for targets in self.targets for scope in targets.scopes}

    @property
    def extent(self) -> str:
        """How much it names, in a few words that hold no id, such as `1 group`."""
        named = {(t.scope, name) for t in self.holds() for name in map(exact, t.ids or [t.client])}
        nouns = {"all": "data holder", "group": "group", "sample": "sample", "class": "class"}
        words = []
        for scope, noun in nouns.items():
            if count := sum(own == scope for own, _ in named):
                ending = ("es" if scope == "class" else "s") * (count > 1)
                words.append(f"{'all data of ' * (scope == 'all')}{count:,} {noun}{ending}")
        words += ["the samples that were deleted"] * any(t.missing for t in self.targets)
        return " and ".join(words)

    def holds(self) -> Iterator[Target]:
        """Yield what may not train while it is open."""
        for targets in self.targets:
            for client in targets.clients or [ANY_CLIENT]:
                if not targets.is_partial:
                    yield Target(client=client)
                for scope, ids in targets.ids.items():
                    if ids:
                        yield Target(client=client, scope=scope, ids=ids)


def month_after(day: date) -> date:
    """Return the same day of the next month, or that month's last."""
    year, month = day.year + day.month // 12, day.month % 12 + 1
    return date(year, month, min(day.day, calendar.monthrange(year, month)[1]))


def file_stem(ticket: str, taken: Container[str]) -> str:
    """Return a name that any file system takes, and whose lower case is not `taken`."""
    stem = ticket
    while not _SAFE_NAME.fullmatch(stem) or stem.lower() in taken:
        letters = "-".join(re.findall(r"[A-Za-z0-9]+", ticket))[:40] or "ticket"
        stem = f"{letters}-{fingerprint(stem)[:8]}"
    return stem
