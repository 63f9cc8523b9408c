"""Looking in a client's ledger for the people, samples, classes and files that a command names."""

from collections import defaultdict
from itertools import compress

from fu_flower.clients.node import Node
from fu_flower.clients.roster import ensure_ledger
from fu_flower.data.ledger import Entry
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
    if instruction.targets.groups and not any(e.groups for e in node.holdings.ledger.entries):
        log.warning(
            "The data%s has no groups. A run gets them from the column that "
            "data.columns=group:NAME names at its start.",
            f" of {node.site}" if node.site else "",
        )
    return Resolved(by_client={c: _search(node, instruction, c) for c in instruction.clients})


def _search(node: Node, instruction: Resolve, client: str) -> Held:
    asked, holdings = instruction.targets, node.holdings
    listed = [] if instruction.held_out_only else holdings.listed(node.version(client))
    entries = [*(entry for entry, _ in listed), *holdings.held_out(client)]
    by_name = defaultdict(list)
    for entry in entries:
        for name in {entry.id, *entry.ids, *entry.groups}:
            by_name[name].append(entry)
    by_name |= _by_row_number(node, entries, asked.samples)
    is_loose = not instruction.held_out_only
    groups, samples = (_named(by_name, n, is_loose) for n in (asked.groups, asked.samples))
    for name, named in samples.items():
        _check_one_sample(name, [e for e in named if exact(name) in (e.id, *e.ids)])
    missing = [entry for entry, is_there in listed if asked.missing and not is_there]
    taken = [*missing, *(e for named in (*groups.values(), *samples.values()) for e in named)]
    copies = set(instruction.files)
    return Held(
        groups=list(groups),
        samples={name: [entry.id for entry in named] for name, named in samples.items()},
        classes=sorted({label for e in entries for label in e.labels}.intersection(asked.classes)),
        missing=[entry.id for entry in missing],
        files={e.id: _files(e) for e in taken if holdings.ledger.are_unique},
        copies=[entry.id for entry in entries if not copies.isdisjoint(entry.contents)],
    )


def _named(
    by_name: dict[str, list[Entry]], names: tuple[str, ...], is_loose: bool
) -> dict[str, list[Entry]]:
    """Return the entries with each id, and if it `is_loose` those that spell it in another way.

    Only an id that has such keeps the hash of its look-alikes.
    """
    named = {}
    for name in names:
        same, alike = (by_name.get(h, []) for h in (exact(name), name.removeprefix(exact(name))))
        known = {entry.id for entry in same}
        if others := [entry for entry in alike if is_loose and entry.id not in known]:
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


def _files(entry: Entry) -> list[str]:
    return [content for content in entry.contents if not content.startswith(ALIKE)]
