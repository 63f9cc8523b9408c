"""What a certificate says of a request or a ticket. It names no client, group, sample or class."""

from typing import Any, Literal, get_args

from pydantic import BaseModel

from fu_flower import __version__
from fu_flower.requests.request import Request, Scope
from fu_flower.requests.ticket import Ticket
from fu_flower.store.audit_schema import Audit, Basis, Verdict
from fu_flower.store.checkpoints import is_intact, read_card
from fu_flower.store.confirmations import Confirmation
from fu_flower.store.erasure import derived_from
from fu_flower.store.exports import results_of, run_id
from fu_flower.store.failed_audits import failed_audits
from fu_flower.store.layout import AUDIT_FILE
from fu_flower.store.receipts import read_receipt, unsearched
from fu_flower.store.records import now
from fu_flower.store.run import Run
from fu_flower.store.ticket_states import TicketStates
from fu_flower.store.tracking import trackers_outside
from fu_flower.utils.errors import BadInput

Unchecked = Literal[
    "choices",
    "pretrained",
    "server-data",
    "own-code",
    "other-ids",
    "lookalikes",
    "other-holders",
    "copies",
]


class PurgeFacts(BaseModel):
    """What a purge erased and where, and what it could not reach.

    Attributes:
        finished: When it finished, or None if it has not.
        erased: The count of each kind of file that it erased from the run folder.
        left: How many files in the run folder derive from the data now.
        sites: How many sites had to erase their copies, and `confirmed` how many did.
        cache_emptied: Whether the cache of the user who purged was emptied.
        confirmations: The signed word of each of those sites that has a key.
        database_scrubbed: Whether the SuperLink has no message on disk. None for a simulation.
        trackers: How many experiment trackers outside the run folder hold figures of its rounds.
        unsearched: How many of the user's own files and links in the run it could not judge.
    """

    finished: str | None
    erased: dict[str, int]
    left: int
    sites: int
    confirmed: int
    confirmations: list[Confirmation] = []
    cache_emptied: bool = False
    database_scrubbed: bool | None
    trackers: int
    unsearched: int


class Certificate(BaseModel):
    """The facts that are signed. One on data that is `not-held` has no request, method or purge.

    Attributes:
        run: The `run_id`.
        outcome: Whether the data was erased for this ticket, or before it, or was at no site.
        extent: How much was to be erased, in a few words.
        unheld: How many of the ticket's ids no site holds, of the sites that were `searched`.
        received: When the ticket came, and `recorded` when the request was made.
        is_built_in: Whether the method comes with fu-flower.
        verdict: The audit's, or else that of the lineage. It is None if neither gives one.
        rule: That of the audit, if there was one.
        limits: What the audit could not measure, and its warnings.
        erasures: The result of each request that a later model must follow, by its `erasure_id`.
        hash_current: The hash of the run's model now, which may have been trained on.
        in_ancestry: Whether that model descends from one that the data trained.
        failed_audits: The verdict of each request whose audit that model has not passed.
        away: How many retained sites were not connected for the method.
        unchecked: The ways in which the data could be in a model without fu-flower's knowledge.
    """

    issued: str
    version: str
    organisation: str | None = None
    run: str = ""
    request: str | None = None
    ticket: str | None = None
    outcome: Literal["erased", "erased-earlier", "not-held"] = "erased"
    scopes: list[Scope]
    extent: str
    unheld: int = 0
    searched: int | None = None
    received: str
    due: str | None = None
    recorded: str | None = None
    applied: str | None = None
    method: str | None = None
    is_built_in: bool = True
    verdict: Verdict | None = None
    basis: Basis | None = None
    rule: int | None = None
    limits: list[str] = []
    erasures: dict[str, str] = {}
    hash_before: str | None = None
    hash_after: str | None = None
    hash_current: str
    in_ancestry: bool = False
    failed_audits: dict[str, Verdict] = {}
    away: int = 0
    unchecked: list[Unchecked] = []
    purge: PurgeFacts | None = None

    def take_verdict(self, audit: Audit) -> None:
        """Take the verdict and the limits of an audit, if it judged the model after the request."""
        for row in audit.rows:
            if row.role == "unlearned" and row.model_hash == self.hash_after:
                self.verdict, self.basis, self.rule = row.verdict, row.basis, audit.rule
                is_apt = row.basis != "by-construction" or audit.rule > 2  # Else they are of tests.
                limits = (
                    "Some sites took no part in the audit." if text in audit.absences else text
                    for text in audit.limits * is_apt
                )
                self.limits = [*dict.fromkeys(limits), *(audit.warnings or ())]


class Certificates:
    """Gathers the facts of a run's certificates as the folder has them now, once for each request.

    Raises:
        BadInput: The current model does not match its hash.
    """

    def __init__(self, run: Run, states: TicketStates) -> None:
        if not is_intact(model := run.model_file()):
            raise BadInput(f"The current model, {model}, is damaged. Restore it from a backup.")
        self._run, self._states, self._by_request = run, states, dict[str, Certificate]()
        self._in_ancestry, self._unchecked = run.in_ancestry(), _unchecked_in(run)
        self._common: dict[str, Any] = {"issued": now(), "version": __version__, "run": run_id(run)}
        self._common |= {
            "organisation": states.book.organisation,
            "failed_audits": failed_audits(run),
        }
        self._common["hash_current"] = read_card(model).hash

    def of_request(self, request: Request) -> Certificate:
        """Return the facts of an applied request."""
        if request.id in self._by_request:
            return self._by_request[request.id]
        run, is_exact = self._run, self._run.is_exact(request)
        facts = self._by_request[request.id] = Certificate(
            request=request.id,
            scopes=sorted(request.scopes),
            extent=request.whole_extent,
            recorded=request.received,
            is_built_in=not request.source,
            verdict="forgotten" if is_exact else None,
            basis="by-construction" if is_exact else None,
            erasures=results_of([request]),
            in_ancestry=request.id in self._in_ancestry,
            away=len({*request.away, *request.absent}.difference(request.joined)),
            unchecked=unchecked_of(run, request),
            purge=_purge_facts(run, request),
            **request.model_dump(include=_FROM_REQUEST) | self._common,
        )
        if (path := run.result_path(request).with_name(AUDIT_FILE)).exists():
            facts.take_verdict(Audit.read(path))
        return facts

    def of_ticket(self, ticket: Ticket) -> Certificate:
        """Return the facts of a ticket, which tell nothing of the others in its request."""
        requests, finding = self._states.requests(ticket), ticket.finding
        own: dict[str, Any] = {"ticket": ticket.ticket, "due": ticket.due.isoformat()}
        own |= {"received": ticket.received.isoformat(), "erasures": results_of(requests)}
        if finding is None:
            return self.of_request(requests[-1]).model_copy(update=own)
        own |= {"scopes": sorted(ticket.scopes), "extent": ticket.extent}
        own |= {"unheld": finding.unheld, "searched": finding.searched}
        partial = [targets for targets in ticket.targets if targets.is_partial]
        is_narrow = bool(finding.holders) and any(targets.clients for targets in partial)
        applies = self._unchecked | _unchecked_for(bool(partial), is_narrow, "all" in ticket.scopes)
        if not finding.holders:
            unchecked: list[Unchecked] = ["other-ids"]
            unchecked += [name for name in _OUTSIDE_DATA if applies[name]]
            return Certificate(outcome="not-held", unchecked=unchecked, **own | self._common)
        applies["choices"] = not (request := self._main(requests, ticket)).is_decided_again
        own |= {"unchecked": [name for name in get_args(Unchecked) if applies[name]]}
        own["extent"] += f" at {finding.holders:,} data holder{'s' * (finding.holders > 1)}" * bool(
            partial
        )
        own["outcome"] = (
            "erased" if request is self._states.own_request(ticket) else "erased-earlier"
        )
        return self.of_request(request).model_copy(update=own)

    def _main(self, requests: list[Request], ticket: Ticket) -> Request:
        """Return the request that erased a ticket's data. A later one may only have widened it."""
        taking = [r for r in requests if r.leavers or any(part.samples for part in r.parts)]
        by_parts = [r for r in taking if r.parts or r is self._states.own_request(ticket)]
        return (by_parts or taking or requests)[-1]


_FROM_REQUEST = {"ticket", "received", "applied", "method", "hash_before", "hash_after"}
_OUTSIDE_DATA: tuple[Unchecked, ...] = ("pretrained", "server-data")


def unchecked_of(run: Run, request: Request) -> list[Unchecked]:
    """Return what fu-flower cannot tell of the request's result or of the current model."""
    is_narrow = bool(request.parts) and not request.anywhere
    applies = _unchecked_in(run) | _unchecked_for(
        bool(request.parts), is_narrow, bool(request.leavers)
    )
    applies["choices"] = not request.is_decided_again
    return [name for name in get_args(Unchecked) if applies[name]]


def _unchecked_in(run: Run) -> dict[Unchecked, bool]:
    requests, network = run.record.requests, run.architecture()
    networks = (run.record.architecture, network)
    is_text = bool(network.task and network.task.values.get("encoder"))
    return {
        "pretrained": is_text
        or any(net.pretrained or (net.encoder and net.encoder.weights) for net in networks),
        "server-data": any("server.data" in other.settings for other in requests),
        "own-code": any(other.source for other in requests),
        "lookalikes": any(c.held_out for c in run.record.clients if c.id in run.staying),
    }


def _unchecked_for(
    has_parts: bool, names_holders: bool, has_leavers: bool
) -> dict[Unchecked, bool]:
    return {"other-ids": has_parts, "other-holders": names_holders, "copies": has_leavers}


def _purge_facts(run: Run, request: Request) -> PurgeFacts:
    receipt = read_receipt(run, request)
    sites = filter(None, receipt["sites"].values())
    signed = [Confirmation(**site["signed"]) for site in sites if "signed" in site]
    return PurgeFacts(
        finished=receipt["purged"] if request.state == "purged" else None,
        erased=receipt["erased"],
        left=len(derived_from(run, request)),
        sites=len(receipt["sites"]),
        confirmed=sum(map(bool, receipt["sites"].values())),
        confirmations=sorted(signed, key=lambda confirmation: confirmation.signer),
        cache_emptied=bool(receipt["cache_emptied"]),
        database_scrubbed=bool(receipt["database_scrubbed"]) if run.settings.is_remote else None,
        trackers=len(trackers_outside(run)[request.id]),
        unsearched=len(unsearched(run)),
    )
