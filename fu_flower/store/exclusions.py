"""What each message tells a node about the data that it must leave out."""

from typing import Self

from pydantic import BaseModel, Field

from fu_flower.store.records import Request, RunRecord, Target

ANY_CLIENT = ""


class Exclusion(BaseModel, frozen=True):
    """The groups, samples and classes of one request. Once it `is_purged`, none may be cached."""

    tag: str
    targets: tuple[Target, ...]
    is_purged: bool

    @classmethod
    def of(cls, request: Request) -> Self:
        """Return the exclusion of a request. Its groups and classes may be for `ANY_CLIENT`."""
        shared = sorted(request.scopes - {"sample"}) if request.anywhere else []
        targets = [target for target in request.targets if target.scope not in shared]
        targets += [Target(client=ANY_CLIENT, scope=s, ids=tuple(request.named(s))) for s in shared]
        return cls(tag=request.tag, targets=tuple(targets), is_purged=request.state == "purged")


class Exclusions(BaseModel, frozen=True):
    """All that a run's requests exclude, with what a node needs to recognise it.

    Attributes:
        key: The secret of the run's `IdKey`.
        folder: In a simulation, the run folder, where the clients' ledger is kept.
        requests: The requests for groups, samples and classes, in order.
        withdrawn: The clients that have left.
        purged: Those of them whose data may not be cached any more.
    """

    key: str = Field(repr=False)
    folder: str | None = None
    requests: tuple[Exclusion, ...] = ()
    withdrawn: tuple[str, ...] = ()
    purged: tuple[str, ...] = ()

    def under(self, record: RunRecord) -> Self:
        """Return the exclusions that the requests in `record` make."""
        purged = (request for request in record.requests if request.state == "purged")
        update = {
            "requests": tuple(map(Exclusion.of, record.partial_requests)),
            "withdrawn": tuple(c.id for c in record.clients if c.state == "withdrawn"),
            "purged": tuple(client for request in purged for client in request.leavers),
        }
        return self.model_copy(update=update)

    def for_site(self, site: str) -> Self:
        """Return what concerns one real site, which learns nothing of the others."""

        def own(request: Exclusion) -> Exclusion:
            targets = tuple(t for t in request.targets if t.client in (site, ANY_CLIENT))
            return request.model_copy(update={"targets": targets})

        purged = (site,) if site in self.purged else ()
        return type(self)(key=self.key, requests=tuple(map(own, self.requests)), purged=purged)

    @property
    def classes(self) -> list[str]:
        """The classes that every client leaves out."""
        targets = (target for request in self.requests for target in request.targets)
        return [n for t in targets if (t.client, t.scope) == (ANY_CLIENT, "class") for n in t.ids]

    @property
    def has_purged(self) -> bool:
        """Whether there is data that may not be cached."""
        return bool(self.purged) or any(request.is_purged for request in self.requests)
