"""What a command asks to forget. The ids of groups and samples are hashed before anything else."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

from fu_flower.settings import Flat, Settings, validate
from fu_flower.store.id_key import HASHED, IdKey
from fu_flower.store.records import Scope, Target
from fu_flower.utils.errors import BadInput, unknown
from fu_flower.utils.hashing import fingerprint

NO_TARGETS: Flat = {f"forget.{key}": () for key in ("client", "group", "sample", "class")}
NO_TARGETS["forget.missing"] = False
_HASHED_KEYS: dict[str, Literal["group", "sample"]] = {
    "forget.group": "group",
    "forget.sample": "sample",
}


def with_hashed_ids(given: Mapping[str, Any], key: IdKey) -> tuple[Flat, dict[str, str]]:
    """Return `given` with keyed hashes for the ids of groups and samples, and each hash's id."""
    hashed, names = dict(given), dict[str, str]()
    for setting, scope in _HASHED_KEYS.items():
        if setting in given:
            ids = getattr(validate({setting: given[setting]}).forget, scope)
            if not all(map(str.strip, ids)):
                raise BadInput(f"The id of a {scope} is empty. Name the {scope} to forget.")
            own = {n if HASHED.fullmatch(n) else key.hashed(scope, n): n for n in ids}
            hashed[setting], names = list(own), names | own
    return hashed, names


@contextmanager
def naming(names: Mapping[str, str]) -> Iterator[None]:
    """Put the ids that the user gave in the place of their hashes, if the block refuses them."""
    try:
        yield
    except BadInput as error:
        if not (names and HASHED.search(str(error))):
            raise
        raise BadInput(HASHED.sub(lambda h: repr(names.get(h[0], h[0])), str(error))) from None


def named_in(settings: Settings) -> dict[Scope, tuple[str, ...]]:
    """Return the groups, samples and classes that the settings name. Missing ones have no id."""
    forget = settings.forget
    named: dict[Scope, tuple[str, ...]] = {"group": forget.group} if forget.group else {}
    if forget.sample or forget.missing:
        named["sample"] = forget.sample
    return named | ({"class": forget.class_} if forget.class_ else {})


def scopes_of(settings: Settings) -> set[Scope]:
    """Return the scopes of the request in the settings."""
    return set(named_in(settings)) or {"all"}


def unresolved(settings: Settings) -> list[Target]:
    """Return a target for each scope of a request whose holders are not known yet."""
    return [Target(client="", scope=s, ids=ids or ("",)) for s, ids in named_in(settings).items()]


def asked_key(settings: Settings) -> str:
    """Return a hash that is the same for two commands which ask for the same data."""
    named = {scope: sorted(set(ids)) for scope, ids in named_in(settings).items()}
    return fingerprint(named, sorted(set(settings.forget.client)), settings.forget.missing)


def check_names(
    settings: Settings,
    clients: Collection[str],
    classes: Collection[str],
    erased: Collection[str] = (),
) -> None:
    """Refuse a client or a class that the run lacks, or a request for nearly all classes."""
    forget = settings.forget
    for kind, named, known in (
        ("client", forget.client, clients),
        ("class", forget.class_, classes),
    ):
        for name in (name for name in named if name not in known):
            raise unknown(kind, name, known)
    if forget.class_ and not forget.client and len(set(classes) - {*erased, *forget.class_}) < 2:
        raise BadInput("That would leave fewer than two classes. Name fewer, or delete the run.")


def not_held(scope: Scope, ids: list[str], where: Collection[str]) -> BadInput:
    """Return the error for ids that no client holds. `where` are the clients that were named."""
    listed = ", ".join(repr(name) if scope == "class" else name for name in ids[:10])
    more = f" and {len(ids) - 10:,} more" * (len(ids) > 10)
    who = f"Client {', '.join(where)} does not hold" if where else "No site holds"
    hint = " A sample's id is its `id` column, or its path as the manifest or folder gives it."
    return BadInput(
        f"{who} the {scope} {listed}{more}, so nothing was changed. Check the spelling."
        + hint * (scope == "sample")
    )
