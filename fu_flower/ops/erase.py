"""`fu erase`: one change of the model for all open tickets, with its check and its purge."""

from collections.abc import Collection, Iterable
from typing import ClassVar

from fu_flower.federation import Federation
from fu_flower.ops.apply_request import apply_request
from fu_flower.ops.checks import check_not_purged, check_one_model
from fu_flower.ops.erase_plan import Plan, plan_of
from fu_flower.ops.forget import receive
from fu_flower.ops.job import Job, Step
from fu_flower.ops.methods import obstacle, refusal
from fu_flower.ops.purge import carry_out, plan_purge
from fu_flower.ops.purge_sites import EraseAtSites
from fu_flower.ops.repeats import RETRAINING, request_to_redo
from fu_flower.ops.resolve import ask, with_parts
from fu_flower.ops.sites import refresh
from fu_flower.ops.triage import Triage
from fu_flower.requests.request import Request
from fu_flower.requests.ticket import Ticket
from fu_flower.settings import AUTO, Settings, validate
from fu_flower.store.erasure import count_derived
from fu_flower.store.failed_audits import failed_audits
from fu_flower.store.keys import KeyMissing
from fu_flower.store.layout import PLAN_FILE
from fu_flower.store.run import Run
from fu_flower.store.ticket_states import TicketStates
from fu_flower.store.tickets import TicketBook
from fu_flower.strategies import registry
from fu_flower.utils.errors import BadInput, FuError, RunFailed
from fu_flower.utils.progress import log

_RETRAIN = "`fu erase --method retrain` removes the data exactly."


class Erase(Step):
    """Takes each unfinished ticket as far as it can go, and notes why it can go no further.

    Each stage starts from what the run folder holds, so repeating the command resumes it. The `fu`
    process then writes the certificates, as it alone may read the private key.

    Attributes:
        tickets: Those that were open when the user agreed. A later one waits for the next command.
        force: Whether a clearly worse result is accepted.
        is_method_named: Whether the user named the method, which must then serve every ticket.
        planned: For a dry run, which only writes its plan: more tickets, which are not recorded.
    """

    has_rounds: ClassVar[bool] = True
    runs_methods: ClassVar[bool] = True

    tickets: list[str] = []
    force: bool = False
    is_method_named: bool = False
    planned: list[Ticket] | None = None

    def check(self, job: Job, run: Run | None) -> None:
        self.is_method_named = "forget.method" in job.given
        if run and run.id_key_id and not job.sealed_key:
            raise KeyMissing
        if self.is_method_named and job.settings.forget.method not in RETRAINING:
            registry.find_for(job.settings).check(job.settings)

    def reads(self, job: Job, run: Run) -> Collection[str]:
        return run.staying

    def run(self, federation: Federation, job: Job) -> None:
        if self.planned is not None:
            return self._plan(federation).write(job.out / PLAN_FILE)
        with TicketBook.editing(job.out) as book:
            states = TicketStates(federation.run, book)
            book.enter(tickets := [t for t in states.unfinished if t.ticket in self.tickets])
            for ticket in tickets:
                ticket.waits = ""
                ticket.finding = ticket.finding if states.own_request(ticket) else None
        refresh(
            federation, admits=True, reports=not any(t.missing for o in tickets for t in o.targets)
        )
        try:
            if pending := federation.run.pending:
                self._apply(federation, pending)
            if request := self._resolve(federation):
                self._apply(federation, request, has_asked=True)
            self._check(federation, job)
        except FuError as error:
            states = TicketStates(federation.run)
            stopped = (t for t in states.unfinished if not (t.waits or states.is_in_force(t)))
            _note_waiting(federation.run, stopped, str(error))
        _purge(federation, job)

    def _resolve(self, federation: Federation) -> Request | None:
        """Ask the sites about the tickets that have no request, and record one for them."""
        run, states = federation.run, TicketStates(federation.run)
        chosen = (ticket for ticket in states.unfinished if ticket.ticket in self.tickets)
        if not (tickets := [ticket for ticket in chosen if not states.own_request(ticket)]):
            return None
        triage, divided = self._triage(federation, tickets)
        with TicketBook.editing(run.path) as book:
            if any(book.tickets[t.ticket].targets != t.targets for t in tickets):
                raise RunFailed("A ticket was changed meanwhile. Repeat `fu erase`.")
            served = divided.record.requests[-1].all_tickets if divided else []
            for name in (ticket.ticket for ticket in tickets):
                book.tickets[name].waits = triage.waits.get(name, "")
                if name not in triage.waits:
                    book.tickets[name].finding = triage.findings[name]
                    triage.findings[name].is_new = name in served
        if divided is None:
            return None
        return receive(run, divided.record.requests[-1], divided, federation.router.key_id)

    def _triage(self, federation: Federation, tickets: list[Ticket]) -> tuple[Triage, Run | None]:
        """Return what the sites say, and the run with a request for the clear tickets, if any."""
        run, triage = federation.run, Triage(federation, tickets)
        if (request := triage.request()) is None:
            return triage, None
        try:
            check_one_model(run)
            divided = with_parts(federation, request, reports=False, stores=self.planned is None)
            is_used = request.leavers or any(p.examples or p.has_shaped for p in request.parts)
            if is_used and (reason := triage.silence_of(divided.members)):
                raise RunFailed(reason)
            self._settings(federation.in_state(divided), request)
        except FuError as error:
            triage.waits |= dict.fromkeys(request.all_tickets, str(error))
            return triage, None
        return triage, divided

    def _settings(self, federation: Federation, request: Request) -> Settings:
        """Return the method's settings, under which no round goes on without a member.

        Raises:
            BadInput: The method that the user named cannot serve the request.
        """
        run, settings = federation.run, validate({"train.quorum": 1}, federation.settings)
        exact, name = validate({"forget.method": AUTO}, settings), settings.forget.method
        if settings.is_closed_form and name in ("ridge", "retrain"):
            return exact
        reason = name not in RETRAINING and obstacle(name, settings, request.scopes, run, request)
        if reason and self.is_method_named:
            raise refusal(name, reason, run)
        return exact if reason else settings

    def _apply(
        self,
        federation: Federation,
        request: Request,
        has_asked: bool = False,
        settings: Settings | None = None,
    ) -> None:
        """Run the method. Unless the caller `has_asked`, see first that every member answers."""
        if (
            not has_asked
            and (outcome := ask(federation, [], list(federation.run.members))).failures
        ):
            raise RunFailed(f"It waits for {outcome.explain()}. Repeat `fu erase` when all answer.")
        federation = federation.using(settings or self._settings(federation, request))
        apply_request(federation, request, reports=False, is_study=False, holds_back=not self.force)

    def _check(self, federation: Federation, job: Job) -> None:
        """See to the requests of tickets whose erasure is neither exact nor shown by an audit.

        An exact method replaces the latest result. With any other, the results are audited.
        """
        run = federation.run
        if not _not_in_force(run):
            return
        latest = run.record.requests[-1]
        settings = self._settings(federation, latest)
        if settings.forget.method in RETRAINING:
            method = AUTO if settings.is_closed_form else "retrain"
            self._apply(federation, latest, False, validate({"forget.method": method}, settings))
        elif latest.state != "purged" and request_to_redo(run, latest, settings, True):
            self._apply(federation, latest)
        for request in _not_in_force(run):
            if not (run.verdict(request) or settings.forget.method in RETRAINING):
                check_not_purged(run, request, "audited", f" {_RETRAIN}")
                references = {"audit.retrainings": 2, "audit.max-retrainings": 4}
                given = {} if job.settings.max_retrainings else references
                audited = job.model_copy(update={"settings": validate(given, job.settings)})
                from fu_flower.ops.audit import Audit  # Late, as an exact removal needs none.

                Audit(request=f"#{request.id}").run(federation.using(audited.settings), audited)
        if left := _not_in_force(run):
            raise RunFailed(_why_not_in_force(run, left[-1]))

    def _plan(self, federation: Federation) -> Plan:
        run, book = federation.run, TicketBook.of(federation.run.path)
        book.enter(self.planned or [])
        states = TicketStates(run, book)
        tickets = [ticket for ticket in states.unfinished if not states.own_request(ticket)]
        triage, divided = self._triage(federation, tickets)
        request = divided.record.requests[-1] if divided else run.pending
        is_redone = request is None and bool(_not_in_force(run))
        request = run.record.requests[-1] if is_redone else request
        federation = federation.in_state(divided or run)
        settings = self._settings(federation, request) if request else federation.settings
        return plan_of(federation.using(settings), states, triage, request)


def _not_in_force(run: Run) -> list[Request]:
    """Return the applied requests of unfinished tickets that the current model may not honour."""
    states = TicketStates(run)
    wanted = {request.id for ticket in states.unfinished for request in states.requests(ticket)}
    return [r for r in run.record.requests if r.folder and r.id in wanted - states.in_force]


def _why_not_in_force(run: Run, request: Request) -> str:
    if verdict := failed_audits(run).get(request.id):
        return f"The audit's verdict is {verdict}, so nothing was purged. {_RETRAIN}"
    if request.absent:
        return f"It waits for {', '.join(request.absent)}. Repeat `fu erase` when all answer."
    return "Every model of this run derives from the data, through model.weights. Start a new run."


def _note_waiting(run: Run, tickets: Iterable[Ticket], reason: str) -> None:
    with TicketBook.editing(run.path) as book:
        for name in {ticket.ticket for ticket in tickets} & book.tickets.keys():
            book.tickets[name].waits = reason


def _purge(federation: Federation, job: Job) -> None:
    """Purge the requests of the tickets that are in force, unless another needs its models."""
    run, states = federation.run, TicketStates(federation.run)
    tickets = [t for t in states.unfinished if not t.waits and states.is_in_force(t)]
    requests = {r.id: r for ticket in tickets for r in states.requests(ticket)}
    derived = count_derived(run)  # An interruption can leave a file after the purge.
    unpurged = [r for r in requests.values() if states.unconfirmed(r) is None or derived[r.id]]
    reason = ""
    try:
        if unpurged and (blocking := [*_not_in_force(run), *filter(None, [run.pending])]):
            raise BadInput(f"Its purge waits until request {blocking[0].id} is in force.")
        if unpurged:
            carry_out(plan_purge(run, unpurged))
    except FuError as error:
        reason = str(error)
    if any(states.unconfirmed(request) for request in requests.values()) or unpurged:
        EraseAtSites().run(federation, job)
        log.info("What derived from the erased data is deleted.")
    silent = {name: states.unconfirmed(request) for name, request in requests.items()}
    with TicketBook.editing(run.path) as book:
        for ticket in (book.tickets[t.ticket] for t in tickets if t.ticket in book.tickets):
            own = [silent[request.id] for request in states.requests(ticket)]
            if None in own:
                ticket.waits = reason
            elif sites := sorted({site for sites in own for site in sites or ()}):
                ticket.waits = f"Its purge waits for {', '.join(sites)}. Repeat `fu erase`."
