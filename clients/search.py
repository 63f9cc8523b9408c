"""Looking in a client's ledger for the people, samples, classes and files that a command names."""

from collections import defaultdict
from collections.abc import Callable
from itertools import compress

from fu_flower.clients.node import Node
from fu_flower.clients.roster import ensure_ledger
from fu_flower.data.ledger import Entry, Since
from fu_flower.data.source import is_positional
from fu_flower.federation.protocol import Held, Resolve, Resolved
from fu_flower.requests.request import ALIKE, exact
from fu_flower.utils.errors import BadInput
from fu_flower.utils.progress import log


def resolve(node: Node, instruction: Resolve) -> Resolved:
    """Return which of the targets each client holds, or has ever held."""
    if not ensure_ledger(node, instruction):
        raise BadInput(
            "its data has changed, and the run has no ledger of samples, so it is unknown what was "
            "trained on. Forget the whole client instead"
        )
    if instruction.targets.groups and not node.holdings.ledger.columns.has_groups:
        log.warning(
            "The data%s has no groups. A run gets them from the column that "
            "data.columns=group:NAME names at its start.",
            f" of {node.site}" if node.site else "",
        )
    return Resolved(by_client={c: _search(node, instruction, c) for c in instruction.clients})


def _search(node: Node, instruction: Resolve, client: str) -> Held:
    asked, holdings = instruction.targets, node.holdings
    version, entries = node.version(client), holdings.held_out(client)
    if not instruction.held_out_only:
        entries = [*holdings.entries(holdings.known(version)), *entries]
    by_name = defaultdict(list)
    sought = {s for name in (*asked.groups, *asked.samples) for s in _spellings(name)}
    for entry in _with_any(entries, sought):
        for name in {entry.id, *entry.ids, *entry.groups}:
            by_name[name].append(entry)
    by_name |= _by_row_number(node, entries, asked.samples)
    had = _with_any(holdings.ever(client), sought) if asked.clients else []
    ever = {name for entry in had for name in (*entry.ids, *entry.groups)}

    def alike(name: str) -> list[Entry]:
        """Return the entries that spell an id in another way, if the command means those."""
        if instruction.held_out_only or (asked.clients and exact(name) in ever):
            return []  # The request has its look-alikes held out, until the operator says more.
        others = by_name.get(name.removeprefix(exact(name)), [])
        if asked.clients:
            _check_one_spelling(name, [e.groups if name in asked.groups else e.ids for e in others])
        return others

    groups, samples = (_named(by_name, n, alike) for n in (asked.groups, asked.samples))
    for name, named in samples.items():
        _check_one_sample(name, [e for e in named if exact(name) in (e.id, *e.ids)])
    missing = holdings.missing(version) if asked.missing else []
    taken = [*missing, *(e for named in (*groups.values(), *samples.values()) for e in named)]
    copies = set(instruction.files)
    return Held(
        groups=list(groups),
        samples={name: [entry.id for entry in named] for name, named in samples.items()},
        classes=sorted({name for name in asked.classes if any(name in e.labels for e in entries)}),
        missing=[entry.id for entry in missing],
        files={e.id: e.files for e in taken if holdings.ledger.are_unique},
        copies=[entry.id for entry in entries if not copies.isdisjoint(entry.contents)],
    )


def _spellings(name: str) -> tuple[str, str]:
    return exact(name), name.removeprefix(exact(name))


def _with_any(entries: list[Entry], names: set[str]) -> list[Entry]:
    """Return the entries that have had one of `names` as their id or their group."""
    lacks = names.isdisjoint
    return [e for e in entries if e.id in names or not (lacks(e.ids) and lacks(e.groups))]


def _named(
    by_name: dict[str, list[Entry]], names: tuple[str, ...], alike: Callable[[str], list[Entry]]
) -> dict[str, list[Entry]]:
    """Return the entries with each id, and those that are `alike`.

    Only an id that has such keeps the hash of its look-alikes.
    """
    named = {}
    for name in names:
        same = by_name.get(exact(name), [])
        known = {entry.id for entry in same}
        if others := [entry for entry in alike(name) if entry.id not in known]:
            named[name] = same + others
        elif same:
            named[exact(name)] = same
    return named


def _by_row_number(
    node: Node, entries: list[Entry], samples: tuple[str, ...]
) -> dict[str, list[Entry]]:
    """Return the entry that now stands in each row whose number is among the `samples`.

    Raises:
        BadInput: Another sample stood there at first.
    """
    if not samples:
        return {}
    asked, ids, now = {exact(name): name for name in samples}, node.source.source.ids, {}
    used = compress(node.holdings.ledger.entries, node.holdings.standing.is_used.tolist())
    first = {entry.id: entry for entry in used if entry.id in asked}
    for entry in (entry for entry in entries if entry.row >= 0 and is_positional(ids[entry.row])):
        if (name := node.source.key.hashed("sample", ids[entry.row])) in asked:
            _check_one_sample(asked[name], [entry, first.get(name, entry)])
            now[name] = [entry]
    return now


def _check_one_sample(name: str, entries: list[Entry]) -> None:
    if any(entry.contents.keys().isdisjoint(entries[0].contents) for entry in entries[1:]):
        raise BadInput(
            f"the id {name} meant one sample in training and means another now, as rows or files "
            "have moved. Delete the sample, and use --missing"
        )


def _check_one_spelling(name: str, spellings: list[Since]) -> None:
    """Refuse an id whose look-alikes, each with all that it was called, share no spelling."""
    exacts = [{hashed for hashed in had if not hashed.startswith(ALIKE)} for had in spellings]
    if exacts and not set.intersection(*exacts):
        raise BadInput(
            f"it has no id {name}, but several that look like it and may be different people's. "
            "Name each one that is meant, spelt as the site spells it"
        )
