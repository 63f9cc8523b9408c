"""Asking the sites about many tickets at once, and making one request of those that are clear."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from fu_flower.federation import Federation
from fu_flower.federation.protocol import Held, Search
from fu_flower.ops.resolve import ask, by_scope, doubtful_ids, new_request
from fu_flower.requests.request import ANY_CLIENT, Request, Scope, Target, exact
from fu_flower.requests.targets import Targets
from fu_flower.requests.ticket import Finding, Ticket
from fu_flower.store.keys import HASHED

_AGAIN = (
    "Add the ticket again with --client, or with --everywhere if it is one person at all sites."
)
_NO_GROUPS = (
    "The data has no groups at {}, so nothing shows whether this person is in it. Withdraw the "
    "ticket, and add it with the person's samples."
)


class _Waits(Exception):
    """A ticket cannot go on. The message says why, and what to do."""


@dataclass
class _Case:
    """What one ticket comes to. `ids` are what the request is to take, by client and scope."""

    ids: dict[tuple[str, Scope], set[str]] = field(default_factory=lambda: defaultdict(set))
    files: set[str] = field(default_factory=set)
    holders: set[str] = field(default_factory=set)
    earlier: set[str] = field(default_factory=set)
    unheld: int = 0
    is_in_request: bool = False


class Triage:
    """Finds what the sites hold of `tickets`. Nothing is recorded.

    Attributes:
        findings: What was found of each ticket that is clear.
        waits: Why each other one cannot go on.
        away: Why each site that stays has not answered.
    """

    def __init__(self, federation: Federation, tickets: Collection[Ticket]) -> None:
        self._federation, self._run, self._tickets = federation, federation.run, tickets
        whole = (target.client for t in tickets for target in t.holds() if not target.ids)
        self._leavers = set(whole).intersection(self._run.staying)
        self._sites = [site for site in self._run.staying if site not in self._leavers]
        self._departed = {c: r.id for r in self._run.record.requests for c in r.leavers}
        self.away: dict[str, str] = {}
        self._without_groups: set[str] = set()
        self._found: dict[Targets, dict[str, Held]] = {}
        self._copies: dict[str, dict[str, Held]] = {}
        self._search()
        self._cases: dict[str, _Case] = {}
        self.waits: dict[str, str] = {}
        for ticket in tickets:
            try:
                self._cases[ticket.ticket] = self._case_of(ticket)
            except _Waits as reason:
                self.waits[ticket.ticket] = str(reason)
        self.findings = {
            name: Finding(
                holders=len(case.holders),
                unheld=case.unheld,
                earlier=sorted(case.earlier, key=int),
                searched=len(self._sites) - len(self.away),
            )
            for name, case in self._cases.items()
        }

    def request(self) -> Request | None:
        """Return the request for all that the clear tickets name and the sites still hold."""
        cases = {name: case for name, case in self._cases.items() if case.is_in_request}
        ids: dict[tuple[str, Scope], set[str]] = defaultdict(set)
        for case in cases.values():
            for place, names in case.ids.items():
                ids[place] |= names
        if not ids:
            return None
        asked = [t for ticket in self._tickets if ticket.ticket in cases for t in ticket.targets]
        files = {name for case in cases.values() for name in case.files}
        request = new_request(self._federation, _as_targets(ids), asked, sorted(files))
        shared: dict[tuple[str, Scope], set[str]] = defaultdict(set)
        for targets in (targets for targets in asked if not targets.clients):
            shared[ANY_CLIENT, "class"].update(targets.classes)
            shared[ANY_CLIENT, "group"].update(targets.groups * targets.everywhere)
        request.shared = _as_targets({place: names for place, names in shared.items() if names})
        request.add_tickets(cases)
        return request

    def silence_of(self, sites: Iterable[str]) -> str:
        """Return a sentence on those of `sites` that are away, which is empty if none is."""
        causes = "; ".join(f"{site} ({self.away[site]})" for site in sites if site in self.away)
        return causes and f"It waits for {causes}. Repeat `fu erase` when all sites answer."

    def _search(self) -> None:
        """Ask where each ticket says, then everywhere for what was not there, and for copies."""
        partial = (t for ticket in self._tickets for t in ticket.targets if t.is_partial)
        asked = list(dict.fromkeys(partial))
        self._found = dict(zip(asked, self._ask([Search(targets=t) for t in asked]), strict=True))
        lacking = (t.anywhere for t in asked if t.clients and _unfound(t, self._found[t]))
        wider = [targets for targets in dict.fromkeys(lacking) if targets not in self._found]
        files = {
            ticket.ticket: names
            for ticket in self._tickets
            if (names := sorted(self._files_of(ticket)))
        }
        if searches := [Search(targets=t) for t in wider] + [
            Search(files=f) for f in files.values()
        ]:
            found = self._ask(searches)
            self._found |= dict(zip(wider, found, strict=False))
            self._copies = dict(zip(files, found[len(wider) :], strict=True))

    def _ask(self, searches: list[Search]) -> list[dict[str, Held]]:
        """Return for each search what each site has found."""
        sites = [site for site in self._sites if site not in self.away]
        outcome = ask(self._federation, searches, sites)
        self.away |= {site: cause.rstrip(".") for site, cause in outcome.failures.items()}
        found: list[dict[str, Held]] = [{} for _ in searches]
        for site, reply in outcome.by_client.items():
            self._without_groups |= set() if reply.has_groups else {site}
            for key, held in reply.by_client.get(site, {}).items():
                found[int(key)][site] = held
        return found

    def _files_of(self, ticket: Ticket) -> set[str]:
        holdings = (held for t in ticket.targets for held in self._found.get(t, {}).values())
        return {name for held in holdings for names in held.files.values() for name in names}

    def _case_of(self, ticket: Ticket) -> _Case:
        case = _Case(files=self._files_of(ticket))
        for targets in ticket.targets:
            self._take_whole(case, targets)
            if targets.is_partial:
                self._take_parts(case, targets)
        if case.files:  # Any site may hold a copy.
            self._require(self._sites)
            for site, held in self._copies[ticket.ticket].items():
                own = (self._found.get(t, {}).get(site, Held()).files for t in ticket.targets)
                if copies := set(held.copies).difference(*own):
                    case.ids[site, "sample"] |= copies
                    case.holders.add(site)
        case.is_in_request |= bool(case.ids)
        return case

    def _take_whole(self, case: _Case, targets: Targets) -> None:
        """Note the named clients that leave now or have left, with all that they held."""
        for client in targets.clients:
            if client in self._departed:
                case.earlier.add(self._departed[client])
            elif client in self._leavers:
                if self._run.members.keys() <= self._leavers:
                    raise _Waits("No client would be left. Withdraw a ticket, or delete the run.")
                case.ids[client, "all"] = set()
            case.holders |= {client} - set(self._sites)

    def _take_parts(self, case: _Case, targets: Targets) -> None:
        where = [site for site in self._sites if site in targets.clients or not targets.clients]
        self._require(where)
        holdings = self._found[targets]
        self._check_beyond_doubt(targets, holdings)
        for site, held in holdings.items():
            for scope, names in by_scope(held).items():
                if names:
                    case.ids[site, scope].update(names)
            numbers = {str(n) for numbers in held.erased.values() for n in numbers if n}
            case.earlier |= numbers
            case.holders |= {site} if numbers or any(by_scope(held).values()) else set()
            if targets.everywhere and (narrow := self._narrowly_erased(targets, held)):
                case.ids[site, "group"] |= narrow
        unfound = _unfound(targets, holdings)
        for request in self._run.record.requests if unfound & set(targets.classes) else ():
            taken = (t for t in request.targets if t.scope == "class" and t.client in where)
            for target in (t for t in taken if unfound.intersection(t.ids)):
                case.earlier.add(request.id)
                case.holders.add(target.client)
                unfound -= set(target.ids)
        if unfound and len(where) >= len(targets.clients):  # Else a site that leaves has it.
            self._take_unheld(case, targets, unfound)

    def _take_unheld(self, case: _Case, targets: Targets, unfound: set[str]) -> None:
        """Note ids that no site holds. One that has left may have, so its erasure counts too."""
        self._require(self._sites)
        if self._without_groups and unfound.intersection(map(exact, targets.groups)):
            raise _Waits(_NO_GROUPS.format(", ".join(sorted(self._without_groups))))
        people = unfound.intersection(map(exact, (*targets.groups, *targets.samples)))
        others = self._found.get(targets.anywhere, {}).items() if targets.clients else ()
        if sites := [site for site, held in others if held.doubt or people & _found_in(held)]:
            raise _Waits(
                f"The id is not at {', '.join(targets.clients)}, but at {', '.join(sites)}. If "
                "that is the same person, add the ticket again with that --client. If not, "
                "withdraw it."
            )
        case.unheld += len(unfound)
        case.earlier.update(self._departed.values())
        case.is_in_request |= bool(self._leavers)

    def _require(self, sites: Iterable[str]) -> None:
        if reason := self.silence_of(sites):
            raise _Waits(reason)

    def _check_beyond_doubt(self, targets: Targets, holdings: dict[str, Held]) -> None:
        for site, held in holdings.items():
            if held.doubt:
                raise _Waits(f"At {site}, {HASHED.sub('as in the ticket', held.doubt)}.")
        is_vague = not (targets.clients or targets.everywhere)
        for sites in doubtful_ids(targets, holdings).values() if is_vague else ():
            raise _Waits(f"The id is held by {', '.join(sites)}. {_AGAIN}")

    def _narrowly_erased(self, targets: Targets, held: Held) -> set[str]:
        """Return the groups that are erased at a site, and are not yet left out by all."""
        if not (erased := held.erased.keys() & set(map(exact, targets.groups))):
            return set()
        wide = (t for request in self._run.record.requests for t in request.at_all_sites)
        return erased.difference(*(map(exact, target.ids) for target in wide))


def _found_in(held: Held) -> set[str]:
    return {*map(exact, (*held.groups, *held.samples)), *held.classes, *held.erased}


def _unfound(targets: Targets, holdings: dict[str, Held]) -> set[str]:
    """Return the ids that no site holds or has held."""
    named = {exact(name) for ids in targets.ids.values() for name in ids}
    return named.difference(*map(_found_in, holdings.values()))


def _as_targets(ids: dict[tuple[str, Scope], set[str]]) -> list[Target]:
    return [Target(client=c, scope=s, ids=tuple(sorted(ids[c, s]))) for c, s in sorted(ids)]
