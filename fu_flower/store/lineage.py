"""Recording which clients a method's models derive from, without believing the method.

While a method runs within `recording`, the framework notes each client that it addresses and each
model that it loads. Every model that it saves gets its ancestry from those notes.
"""

from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from fu_flower.utils.errors import RunFailed

WITHHELD = (
    "The method starts afresh, so it is not given the original's weights or anything derived from "
    "them. Start from `self.fresh(...)`, or remove `starts_afresh` from the method."
)


@dataclass
class Lineage:
    """What one method has been given, and whom it has asked.

    Attributes:
        sources: The clients from which anything that the method holds may derive.
        withheld: The clients whose models and stored updates it may not read.
        known: The exact ancestry of weights that the framework made or loaded, by their hash.
    """

    sources: set[str] = field(default_factory=set)
    withheld: Container[str] = ()
    known: dict[str, frozenset[str]] = field(default_factory=dict)

    def ancestry_of(self, model_hash: str) -> frozenset[str]:
        """Return a model's ancestry. Weights of the method's own making may derive from anyone."""
        return self.known.get(model_hash, frozenset(self.sources))


_current: ContextVar[Lineage | None] = ContextVar("lineage", default=None)


@contextmanager
def recording(lineage: Lineage) -> Iterator[Lineage]:
    """Note in `lineage` all that the block asks for and reads."""
    token = _current.set(lineage)
    try:
        yield lineage
    finally:
        _current.reset(token)


def current() -> Lineage | None:
    """Return the lineage that is being recorded, if a method is running."""
    return _current.get()


def note_clients(clients: Iterable[str]) -> None:
    """Note that the running method addresses `clients`."""
    if lineage := current():
        lineage.sources.update(clients)


def note_read(ancestry: Collection[str], model_hash: str | None = None) -> None:
    """Note that the running method reads a model, or stored updates, with this ancestry.

    Raises:
        RunFailed: The method starts afresh, and what it reads derives from a leaver.
    """
    if lineage := current():
        if any(name in lineage.withheld for name in ancestry):
            raise RunFailed(WITHHELD)
        lineage.sources.update(ancestry)
        if model_hash:
            lineage.known[model_hash] = frozenset(ancestry)
