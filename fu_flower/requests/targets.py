"""What a command asks to forget, before it is known who holds that."""

from collections.abc import Collection
from typing import Self

from pydantic import BaseModel

from fu_flower.requests.request import Scope, exact
from fu_flower.settings import Flat, Settings
from fu_flower.utils.errors import BadInput, unknown
from fu_flower.utils.hashing import fingerprint


class Targets(BaseModel, frozen=True):
    """The data that a command names. Groups and samples are named by the keyed hashes of their ids.

    Attributes:
        clients: Who leaves. Beside any other field they say where to look, and nobody leaves.
        missing: Whether the samples that have vanished are meant too.
        everywhere: Whether an id means the same person or sample at every site.
    """

    clients: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    samples: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    missing: bool = False
    everywhere: bool = False

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Return the targets that the keys `forget.*` name."""
        keys = settings.forget
        return cls(
            clients=keys.client,
            groups=keys.group,
            samples=keys.sample,
            classes=keys.class_,
            missing=keys.missing,
            everywhere=keys.everywhere,
        )

    def as_flat(self) -> Flat:
        """Undo `of`."""
        names = "client", "group", "sample", "class", "missing", "everywhere"
        keys = (f"forget.{name}" for name in names)
        return dict(zip(keys, self.model_dump(mode="json").values(), strict=True))

    @property
    def ids(self) -> dict[Scope, tuple[str, ...]]:
        """The groups, samples and classes that are named, by scope. Missing samples have no id."""
        ids: dict[Scope, tuple[str, ...]] = {"group": self.groups} if self.groups else {}
        if self.samples or self.missing:
            ids["sample"] = self.samples
        return ids | ({"class": self.classes} if self.classes else {})

    @property
    def is_partial(self) -> bool:
        """Whether some of the clients' data is meant, and not whole clients."""
        return bool(self.ids)

    @property
    def scopes(self) -> set[Scope]:
        """The scopes that a method must serve."""
        return set(self.ids) or {"all"}

    @property
    def key(self) -> str:
        """A hash that is the same for two commands which ask for the same data."""
        ids = {scope: sorted(set(map(exact, ids))) for scope, ids in self.ids.items()}
        return fingerprint(ids, sorted(set(self.clients)), self.missing, *[True] * self.everywhere)

    @property
    def anywhere(self) -> Self:
        """The same data, with nothing said of where it is."""
        return self.model_copy(update={"clients": (), "everywhere": False}) if self.ids else self

    def leavers(self, clients: Collection[str], members: Collection[str]) -> list[str]:
        """Return the clients that are named, or else the first, in the order of `clients`.

        Raises:
            BadInput: One is unknown, or none of `members` would be left.
        """
        wanted = self.clients or (next(iter(clients)),)
        self.check_names(clients, ())
        if set(members) <= set(wanted):
            raise BadInput(
                "That would forget the last client, and leave nothing to keep. "
                "Name fewer clients, or delete the run folder."
            )
        return [client for client in clients if client in wanted]

    def check_names(
        self, clients: Collection[str], classes: Collection[str], erased: Collection[str] = ()
    ) -> None:
        """Refuse a client or a class that the run lacks, or a request for nearly all classes."""
        if self.everywhere and (self.clients or not (self.groups or self.samples)):
            raise BadInput(
                "--everywhere says that a --group or a --sample is the same at every site. Name "
                "one of those, and leave out --client."
            )
        pairs = ("client", self.clients, clients), ("class", self.classes, [*classes, *erased])
        for kind, named, known in pairs:
            for name in (name for name in named if name not in known):
                raise unknown(kind, name, known)
        if self.classes and not self.clients and len(set(classes) - {*erased, *self.classes}) < 2:
            raise BadInput(
                "That would leave fewer than two classes. Name fewer, or delete the run."
            )

    def check_held(self, held: set[str]) -> None:
        """Refuse the ids that the clients do not hold, in any spelling."""
        where = ", ".join(self.clients)
        who = f"Client {where} does not hold" if where else "No site holds"
        hint = " A sample's id is its `id` column, or its path as the manifest or folder gives it."
        for scope, ids in self.ids.items():
            if strange := [n for n in ids if {exact(n), n.removeprefix(exact(n))}.isdisjoint(held)]:
                listed = ", ".join(repr(n) if scope == "class" else n for n in strange[:10])
                more = f" and {len(strange) - 10:,} more" * (len(strange) > 10)
                raise BadInput(
                    f"{who} the {scope} {listed}{more}, so nothing was changed. Check the spelling."
                    + hint * (scope == "sample")
                )


NO_TARGETS = Targets().as_flat()
"""The keys that name targets, with the values that name none."""
