"""The names under which lineage records a client's data, and which of them a request erases.

A client's data is named by the client's id. A request for some of that data divides it in two: the
part to forget, and the rest. Each gets a name of its own, so a model that is trained on the rest
does not count as derived from the part.
"""

import re
from collections.abc import Iterable

from pydantic import BaseModel

TAG_LENGTH = 8
_DIVIDED = re.compile(rf" (part|without) [0-9a-f]{{{TAG_LENGTH}}}$")


def part_name(client: str, tag: str) -> str:
    """Return the name of what the request with `tag` takes from a client."""
    return f"{client} part {tag}"


def rest_name(client: str, tag: str) -> str:
    """Return the name of what the request with `tag` leaves a client."""
    return f"{client} without {tag}"


def holder_of(name: str) -> str:
    """Return the id of the client that holds the data of this name."""
    return _DIVIDED.sub("", name)


class ErasedSources(BaseModel, frozen=True):
    """Contains the names of all data that includes something which a request erases.

    Attributes:
        clients: The clients that hold what is erased.
        clean: The names of their data that is without it.
    """

    clients: frozenset[str]
    clean: frozenset[str] = frozenset()

    def __contains__(self, name: object) -> bool:
        return holder_of(str(name)) in self.clients and name not in self.clean

    def among(self, names: Iterable[str]) -> list[str]:
        """Return those of `names` that it contains, in order."""
        return sorted(name for name in names if name in self)
