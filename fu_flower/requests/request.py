"""A request that is resolved: whose data it erases, and what each node must leave out for it."""

from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, computed_field, model_validator

from fu_flower.requests.versions import DataVersion

Scope = Literal["all", "group", "sample", "class"]
SCOPES: dict[Scope, str] = {
    "all": "clients",
    "group": "groups",
    "sample": "samples",
    "class": "classes",
}
"""What each scope removes."""
ANY_CLIENT = ""
NO_METHOD = "none"
"""The method of a request whose data had influenced nothing, so that the model was kept."""
ALIKE = "~"
"""Begins a hash that look-alikes share. After an id's own hash it means: in any spelling."""


def exact(hashed: str) -> str:
    """Return the hash of an id as it is spelt, without that of its look-alikes."""
    return hashed.partition(ALIKE)[0] if hashed.startswith("hmac:") else hashed


class Target(BaseModel, frozen=True):
    """Names some of the data that a request erases.

    Attributes:
        client: The client that holds the data.
        scope: `all` of that client's data, or only some of its groups (people), samples or classes.
        ids: The keyed hashes of those groups' or samples' ids, or the names of those classes.
    """

    client: str
    scope: Scope = "all"
    ids: tuple[str, ...] = Field(default=(), exclude_if=lambda ids: not ids)

    @model_validator(mode="after")
    def _has_ids_unless_all(self) -> Self:
        if (self.scope == "all") == bool(self.ids):
            raise ValueError("a target has ids unless its scope is `all`")
        return self

    @property
    def spellings(self) -> list[str]:
        """Its ids, with the hash of each one's look-alikes apart, where it has that."""
        pairs = ((exact(name), name.removeprefix(exact(name))) for name in self.ids)
        return [name for pair in pairs for name in pair if name]


class Readmission(BaseModel, frozen=True):
    """Says that the group or sample `id` at a client is not what the requests `after` erased.

    `after` is the number of the run's latest request at that `time`.
    """

    client: str
    id: str
    after: int
    time: str


class Part(BaseModel):
    """What a request for groups, samples or classes takes from one client.

    Attributes:
        version: Which data it is. Messages address it by `id`, which is that version's name.
        samples: Its size, in all splits.
        examples: How many of those were in the training split.
        tested: How many were in the test split.
        deleted: How many were already gone when the request came.
        has_shaped: Whether the training data reads differently without it, though it has no part
            in that.
    """

    version: DataVersion
    samples: int = 0
    examples: int = 0
    tested: int = Field(default=0, exclude_if=lambda tested: not tested)
    deleted: int = 0
    has_shaped: bool = Field(default=False, exclude_if=lambda has_shaped: not has_shaped)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def id(self) -> str:
        """The name by which methods and the audit address it."""
        return str(self.version)


class Request(BaseModel):
    """An erasure request. `folder` holds the result of its latest method and `settings`.

    `away` lists the retained sites that were not connected for it. They are never sent a model that
    it has replaced. `source` is `module:Class@hash` for a method from another package.
    `input_sources` holds the hashes of the user's model and server data that the method met.
    `reason` says why `auto` chose the method, and `absent` who missed rounds of a retraining.
    If it `is_decided_again`, its result's classes and input are those of the remaining data.
    `files` are the keyed hashes of the files that it takes, by which any site knows a copy.
    `tickets` are those that it serves beside `ticket`. `joined` are the sites in `away` that came
    later. It `is_exact` if its result owes nothing to the data, and `is_supposed` until recorded.

    Only a request for groups, samples or classes has these:

    Attributes:
        asked: A hash of what was named, by which a repetition is recognised.
        tag: It is in the names of the `parts`.
        anywhere: Whether no client was named. Its classes are then left out by all.
        everywhere: Whether an id means the same person at every site. All leave its groups out.
        shared: In a batch of tickets, those groups and classes alone that all sites leave out.
        lookalikes: The ids that were named, in any spelling, and where they raise a doubt later.
    """

    id: str
    received: str
    ticket: str | None = None
    method: str
    state: Literal["received", "applied", "purged"] = "received"
    targets: list[Target]
    settings: dict[str, Any] = {}
    applied: str | None = None
    folder: str | None = None
    hash_before: str | None = None
    hash_after: str | None = None
    away: list[str] = []
    source: str | None = None
    is_decided_again: bool = Field(default=False, exclude_if=lambda is_so: not is_so)
    reason: str = Field(default="", exclude_if=lambda reason: not reason)
    absent: list[str] = Field(default=[], exclude_if=lambda absent: not absent)
    input_sources: list[str] | None = Field(default=None, exclude_if=lambda hashes: hashes is None)
    asked: str = Field(default="", exclude_if=lambda key: not key)
    tag: str = Field(default="", exclude_if=lambda tag: not tag)
    parts: list[Part] = Field(default=[], exclude_if=lambda parts: not parts)
    anywhere: bool = Field(default=False, exclude_if=lambda anywhere: not anywhere)
    everywhere: bool = Field(default=False, exclude_if=lambda everywhere: not everywhere)
    lookalikes: list[Target] = Field(default=[], exclude_if=lambda targets: not targets)
    files: list[str] = Field(default=[], exclude_if=lambda files: not files)
    shared: list[Target] = Field(default=[], exclude_if=lambda targets: not targets)
    tickets: list[str] = Field(default=[], exclude_if=lambda names: not names)
    joined: list[str] = Field(default=[], exclude_if=lambda sites: not sites)
    is_exact: bool = Field(default=False, exclude_if=lambda is_exact: not is_exact)
    is_supposed: bool = Field(default=False, exclude=True)

    @model_validator(mode="after")
    def _has_tag_unless_for_clients(self) -> Self:
        if self.scopes != {"all"} and not self.tag:
            raise ValueError("a request for groups, samples or classes has a tag")
        return self

    @property
    def leavers(self) -> list[str]:
        """The ids of the clients that leave with all their data."""
        return [target.client for target in self.targets if target.scope == "all"]

    @property
    def all_tickets(self) -> list[str]:
        """The references of all the tickets that it serves."""
        return [*filter(None, [self.ticket]), *self.tickets]

    def add_tickets(self, names: Iterable[str]) -> None:
        """Note that it serves these tickets too. `ticket` is set only while there is just one."""
        known = list(dict.fromkeys([*self.all_tickets, *names]))
        self.ticket = self.ticket or (known[0] if len(known) == 1 else None)
        self.tickets = [name for name in known if name != self.ticket]

    @property
    def outdates_models(self) -> bool:
        """Whether it is applied, and earlier models may hold its data.

        A closed-form model that was solved while the data was paused can equal its result.
        """
        return bool(self.folder) and self.method != NO_METHOD

    @property
    def at_all_sites(self) -> list[Target]:
        """The classes and the groups that every site leaves out, even one that lacks them now."""
        asked = (name for t in self.lookalikes if t.scope == "group" for name in t.ids)
        ids: dict[Scope, list[str]] = {
            "class": self.named("class") if self.anywhere else [],
            "group": sorted({*self.named("group"), *map(exact, asked)}) if self.everywhere else [],
        }
        own = (Target(client=ANY_CLIENT, scope=s, ids=tuple(n)) for s, n in ids.items() if n)
        return [*own, *self.shared]

    @property
    def holders(self) -> list[str]:
        """The ids of the clients that hold what is erased."""
        return list(dict.fromkeys(target.client for target in self.targets))

    @property
    def to_forget(self) -> list[DataVersion]:
        """The data to forget: the leavers' whole data, or the parts."""
        return [*map(DataVersion, self.leavers), *(part.version for part in self.parts)]

    @property
    def scopes(self) -> set[Scope]:
        """The scopes of its targets."""
        return {target.scope for target in self.targets}

    @property
    def subject(self) -> str:
        """What it erases, in a few words that hold no group's or sample's id."""
        divided = [part.version.client for part in self.parts]
        where = _clients(divided) if len(divided) < 5 else f"{len(divided)} clients"
        named = [_clients(self.leavers)] * bool(self.leavers)
        return ", and ".join(named + [f"{self.extent} at {where}"] * bool(divided))

    @property
    def whole_extent(self) -> str:
        """How much it erases, and at how many clients, which it does not name."""
        whole, divided = (
            f"{n:,} data holder{'s' * (n > 1)}" for n in (len(self.leavers), len(self.parts))
        )
        named = [f"all data of {whole}"] * bool(self.leavers)
        return ", and ".join(named + [f"{self.extent} at {divided}"] * bool(self.parts))

    @property
    def extent(self) -> str:
        """How much a request with parts erases, such as `1 group (8 samples)`."""
        counts = {s: len(self.named(s)) for s in SCOPES if s in self.scopes - {"sample", "all"}}
        named = [f"{count:,} {SCOPES[s] if count > 1 else s}" for s, count in counts.items()]
        total = sum(part.samples for part in self.parts)
        samples = f"{total:,} sample{'s' * (total != 1)}"
        named += ["some single samples"] * bool(named and "sample" in self.scopes)
        return f"{' and '.join(named)} ({samples})" if named else samples

    def named(self, scope: Scope) -> list[str]:
        """Return the ids of its targets in one scope."""
        return sorted({exact(name) for t in self.targets if t.scope == scope for name in t.ids})


def _clients(names: list[str]) -> str:
    return f"client{'s' * (len(names) > 1)} {', '.join(names)}"


class Exclusion(BaseModel, frozen=True):
    """The groups, samples and classes of one request. Once it `is_purged`, none may be cached."""

    number: int
    tag: str
    targets: tuple[Target, ...]
    lookalikes: tuple[Target, ...]
    files: tuple[str, ...]
    parts: tuple[DataVersion, ...]
    is_purged: bool

    @classmethod
    def of(cls, request: Request) -> Self:
        """Return the exclusion of a request. Its groups and classes may be for `ANY_CLIENT`."""
        return cls(
            number=int(request.id),
            tag=request.tag,
            targets=(*(t for t in request.targets if t.ids), *request.at_all_sites),
            lookalikes=tuple(request.lookalikes),
            files=tuple(request.files),
            parts=tuple(part.version for part in request.parts),
            is_purged=request.state == "purged",
        )


class Exclusions(BaseModel, frozen=True):
    """All that a run's requests exclude, with what a node needs to recognise it.

    Attributes:
        key_id: The name of the run's `IdKey`.
        key: Its secret. A real site is sent that only when it lacks it.
        folder: In a simulation, the run folder, where the clients' ledger is kept.
        requests: The requests for groups, samples and classes, in order.
        withdrawn: The clients that have left, each with the number of its request.
        purged: Those of them whose data may not be cached any more.
        departed: The hashes of real leavers' files, by the number of their request.
        readmitted: What the operator has said to be someone else's.
        redrawn: The numbers of the requests whose retrainings have placed the samples again.
        next_number: The number that the run's next request will have.
        paused: What open tickets name. It is not erased yet, and takes part in nothing.
        recorded: A hash for each of the run's requests, by which a site knows an old backup.
    """

    key_id: str = ""
    key: str = Field(default="", repr=False)
    folder: str | None = None
    requests: tuple[Exclusion, ...] = ()
    withdrawn: tuple[tuple[str, int], ...] = ()
    purged: tuple[str, ...] = ()
    departed: tuple[tuple[int, tuple[str, ...]], ...] = ()
    readmitted: tuple[Readmission, ...] = ()
    redrawn: tuple[int, ...] = ()
    next_number: int = 1
    paused: tuple[Target, ...] = ()
    recorded: tuple[str, ...] = ()

    def version_of(self, name: str) -> DataVersion:
        """Return the part with this id, or else the whole data of the client with this id."""
        parts = (part for request in self.requests for part in request.parts)
        return next((part for part in parts if part == name), DataVersion(name))

    def rest_of(self, client: str) -> DataVersion:
        """Return the version of a client's data that the requests leave."""
        tags = (p.tag for r in reversed(self.requests) for p in r.parts if p.client == client)
        return DataVersion(client, next(tags, ""))

    def for_site(self, site: str) -> Self:
        """Return what concerns one real site, which learns nothing of the others."""

        def here(targets: tuple[Target, ...]) -> tuple[Target, ...]:
            return tuple(target for target in targets if target.client in (site, ANY_CLIENT))

        def at_site(request: Exclusion) -> Exclusion:
            parts = tuple(part for part in request.parts if part.client == site)
            named = {"targets": here(request.targets), "lookalikes": here(request.lookalikes)}
            return request.model_copy(update=named | {"parts": parts})

        return type(self)(
            key_id=self.key_id,
            requests=tuple(map(at_site, self.requests)),
            purged=(site,) if site in self.purged else (),
            readmitted=tuple(entry for entry in self.readmitted if entry.client == site),
            departed=self.departed,
            redrawn=self.redrawn,
            next_number=self.next_number,
            paused=here(self.paused),
            recorded=self.recorded,
        )

    @property
    def classes(self) -> list[str]:
        """The classes that every client leaves out."""
        targets = (target for request in self.requests for target in request.targets)
        return [n for t in targets if (t.client, t.scope) == (ANY_CLIENT, "class") for n in t.ids]

    @property
    def has_purged(self) -> bool:
        """Whether there is data that may not be cached."""
        return bool(self.purged) or any(request.is_purged for request in self.requests)
