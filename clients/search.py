"""Looking in a client's ledger for the people, samples, classes and files that a command names."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import compress

from fu_flower.clients.node import Node
from fu_flower.clients.roster import ensure_ledger
from fu_flower.data.ledger import Entry, Since
from fu_flower.data.source import is_positional
from fu_flower.federation.protocol import Held, Resolve, Resolved, Search
from fu_flower.requests.request import ALIKE, exact
from fu_flower.utils.errors import BadInput
from fu_flower.utils.progress import log


def resolve(node: Node, instruction: Resolve) -> Resolved:
    """Return what each client holds, or has ever held, of each search that is meant for it."""
    if not ensure_ledger(node, instruction):
        raise BadInput(
            "its data has changed, and the run has no ledger of samples, so it is unknown what was "
            "trained on. Forget the whole client instead"
        )
    reply = Resolved(has_groups=node.holdings.ledger.columns.has_groups)
    if not reply.has_groups and any(s.targets.groups for s in instruction.searches.values()):
        log.warning(
            "The data%s has no groups. A run gets them from the column that "
            "data.columns=group:NAME names at its start.",
            f" of {node.site}" if node.site else "",
        )
    for client in instruction.clients:
        index, searches = _Index(node, instruction, client), instruction.searches.items()
        found = {key: index.find(search) for key, search in searches if search.is_for(client)}
        reply.by_client[client] = {key: held for key, held in found.items() if held != Held()}
    return reply


class _Index:
    """One client's entries by the names that are sought, so that one pass serves all searches."""

    def __init__(self, node: Node, instruction: Resolve, client: str) -> None:
        self._node, self._client, self._held_out_only = node, client, instruction.held_out_only
        holdings, self._version = node.holdings, node.version(client)
        self._entries = holdings.held_out(client)
        if not instruction.held_out_only:
            self._entries = [*holdings.entries(holdings.known(self._version)), *self._entries]
        targets = [search.targets for search in instruction.searches.values()]
        sought = {s for t in targets for name in (*t.groups, *t.samples) for s in _spellings(name)}
        self._by_name: dict[str, list[Entry]] = defaultdict(list)
        for entry in (entry for entry in self._entries if _has_any(entry, sought)):
            for name in _names(entry):
                self._by_name[name].append(entry)
        self._erased: dict[str, set[int]] = defaultdict(set)
        for entry, number in holdings.erased(client) if sought else ():
            for name in _names(entry) & sought:
                self._erased[name].add(number)

    def find(self, search: Search) -> Held:
        """Return what the client has of one search, or why that is in doubt."""
        try:
            return self._held(search)
        except BadInput as error:
            return Held(doubt=str(error))

    def _held(self, search: Search) -> Held:
        asked, ledger = search.targets, self._node.holdings.ledger

        def alike(name: str) -> list[Entry]:
            """Return the entries that spell an id in another way, if the command means those."""
            has_had = exact(name) in self._by_name or exact(name) in self._erased
            if self._held_out_only or (asked.clients and has_had):
                return []  # The request has its look-alikes held out, until the operator says more.
            others = self._by_name.get(name.removeprefix(exact(name)), [])
            if asked.clients:
                is_group = name in asked.groups
                _check_one_spelling(name, [e.groups if is_group else e.ids for e in others])
            return others

        groups = self._named(asked.groups, alike, {})
        samples = self._named(asked.samples, alike, self._by_row_number if asked.samples else {})
        for name, named in samples.items():
            _check_one_sample(name, [e for e in named if exact(name) in (e.id, *e.ids)])
        missing = self._node.holdings.missing(self._version) if asked.missing else []
        taken = [*missing, *(e for named in (*groups.values(), *samples.values()) for e in named)]
        erased = {
            exact(name): sorted(numbers)
            for name in (*asked.groups, *asked.samples)
            if (numbers := {n for s in _spellings(name) for n in self._erased.get(s, ())})
        }
        copies = (entry.id for name in search.files for entry in self._by_content.get(name, ()))
        return Held(
            groups=list(groups),
            samples={name: [entry.id for entry in named] for name, named in samples.items()},
            classes=sorted({name for name in asked.classes if name in self._labels}),
            missing=[entry.id for entry in missing],
            files={e.id: e.files for e in taken if ledger.are_unique},
            copies=list(dict.fromkeys(copies)),
            erased=erased,
        )

    def _named(
        self, names: Iterable[str], alike: Callable[[str], list[Entry]], rows: dict[str, Entry]
    ) -> dict[str, list[Entry]]:
        """Return the entries with each id, and those that are `alike`.

        Only an id that has such keeps the hash of its look-alikes. One in `rows` means that entry.
        """
        named = {}
        for name in names:
            same = self._by_name.get(exact(name), [])
            if entry := rows.get(exact(name)):
                _check_one_sample(name, [entry, self._in_use.get(exact(name), entry)])
                same = [entry]
            known = {entry.id for entry in same}
            if others := [entry for entry in alike(name) if entry.id not in known]:
                named[name] = same + others
            elif same:
                named[exact(name)] = same
        return named

    @cached_property
    def _by_row_number(self) -> dict[str, Entry]:
        """The entry that now stands in each row that is known by its number alone."""
        source = self._node.source
        ids = ((source.source.ids[entry.row], entry) for entry in self._entries if entry.row >= 0)
        return {source.key.hashed("sample", n): entry for n, entry in ids if is_positional(n)}

    @cached_property
    def _in_use(self) -> dict[str, Entry]:
        holdings = self._node.holdings
        return {e.id: e for e in compress(holdings.ledger.entries, holdings.standing.is_used)}

    @cached_property
    def _labels(self) -> set[str]:
        return {name for entry in self._entries for name in entry.labels}

    @cached_property
    def _by_content(self) -> dict[str, list[Entry]]:
        by_content = defaultdict(list)
        for entry in self._entries:
            for name in entry.contents:
                by_content[name].append(entry)
        return by_content


def _spellings(name: str) -> tuple[str, str]:
    return exact(name), name.removeprefix(exact(name))


def _names(entry: Entry) -> set[str]:
    return {entry.id, *entry.ids, *entry.groups}


def _has_any(entry: Entry, names: set[str]) -> bool:
    """Return whether an entry has had one of `names` as its id or its group."""
    return entry.id in names or not (names.isdisjoint(entry.ids) and names.isdisjoint(entry.groups))


def _check_one_sample(name: str, entries: list[Entry]) -> None:
    if any(entry.contents.keys().isdisjoint(entries[0].contents) for entry in entries[1:]):
        if len({entry.ids.get(exact(name)) for entry in entries}) == 1 and all(
            entry.row >= 0 and entry.id != exact(name) for entry in entries
        ):
            raise BadInput(
                f"several of its samples have the id {name}. Name each by its path, or by its file "
                "and row from 0, such as north.csv:17"
            )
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
