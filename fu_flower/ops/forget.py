"""`fu forget`: checking a request and recording it, before its method runs."""

from collections.abc import Collection
from typing import ClassVar

from fu_flower.federation import Federation
from fu_flower.ops.apply_request import apply_request, later_rounds
from fu_flower.ops.checks import check_open_to_request
from fu_flower.ops.job import Job, Step
from fu_flower.ops.methods import obstacle, refusal
from fu_flower.ops.repeats import RETRAINING, changes_options, request_to_redo, values_of
from fu_flower.ops.resolve import repeated_request, request_for_clients, resolve
from fu_flower.ops.sites import refresh
from fu_flower.ops.tickets import add_one
from fu_flower.requests.request import Request
from fu_flower.requests.ticket import Wish
from fu_flower.settings import AUTO, Flat, Settings, validate
from fu_flower.store.artifacts import remove
from fu_flower.store.folder import locked
from fu_flower.store.layout import BEST_ROUND, OPTIMISER_STATE
from fu_flower.store.records import RunRecord
from fu_flower.store.run import Run
from fu_flower.store.ticket_states import TicketStates
from fu_flower.strategies import Need, registry
from fu_flower.utils.errors import BadInput
from fu_flower.utils.progress import log


class Forget(Step):
    """Removes the job's targets from the run's model with `forget.method`.

    Attributes:
        tickets: The user's references for the request.
        force: Whether a clearly worse result is accepted, and the loss of later rounds.
        is_study: Whether it is a part of `fu run`. That holds nothing back, and prefers ZeroFU.
        values: The settings that the check has chosen, where the user gave none.
        asks_anew: Whether the check found that the user names a method, or changes an option.
    """

    has_rounds: ClassVar[bool] = True
    runs_methods: ClassVar[bool] = True

    tickets: list[str] = []
    force: bool = False
    is_study: bool = False
    values: Flat = {}
    asks_anew: bool = True

    def check(self, job: Job, run: Run | None) -> None:
        """Without a method, a repeated request keeps its own, and a new one gets one that fits."""
        if run:
            self._check_tickets(job, run)
        if "forget.method" not in job.given:
            request = repeated_request(run, job.targets) if run else None
            if run and request and request.folder:
                self.values = {k: v for k, v in values_of(request).items() if k not in job.given}
                self.asks_anew = changes_options(run, request, job.given)
            elif not job.targets.scopes <= (method := registry.find_for(job.settings)).scopes:
                log.info("%s does not serve this request. --method names another.", method.name)
                self.values = {"forget.method": AUTO}
        self._check(job, run, trains_first=job.steps[0] is not self)

    def check_clients(self, job: Job, record: RunRecord, clients: list[str]) -> None:
        if not job.targets.is_partial:
            job.targets.leavers(clients, clients)

    def reads(self, job: Job, run: Run) -> Collection[str]:
        if job.targets.is_partial:
            return run.staying
        settings, request = self._settings(job, run), repeated_request(run, job.targets)
        # `auto` records the request even if the data cannot be read, and may not need that.
        if settings.forget.method == AUTO or (request and not self._to_redo(job, run, request)):
            return ()
        needs = registry.find_for(settings).needs
        leavers = (request or request_for_clients(run, job.targets, "")).leavers
        asks_members = settings.forget.recovery_rounds or Need.RETAINED_DATA in needs
        retained = (c for c in run.members.values() if asks_members and c.id not in leavers)
        # Data that never had a ledger gets one as it is now, so that the run can still forget.
        tracked = [client.id for client in retained if client.samples is not None]
        return tracked + leavers * (Need.LEAVER_ONLINE in needs)

    def begin(self, job: Job) -> None:
        with locked(job.out):
            run = Run.open(job.out)
            if not (job.targets.is_partial or repeated_request(run, job.targets)):
                self._receive_clients(run, job)

    def run(self, federation: Federation, job: Job) -> None:
        federation = federation.using(self._settings(job, federation.run))
        if request := self._request_to_apply(federation, job):
            apply_request(
                federation,
                request,
                reports=not job.targets.missing,
                is_study=self.is_study,
                holds_back=self._holds_back,
            )

    def _check_tickets(self, job: Job, run: Run) -> None:
        """Refuse a ticket that is for other data, which this request would seem to have erased."""
        states, request = TicketStates(run), repeated_request(run, job.targets)
        for ticket in filter(None, map(states.book.tickets.get, self.tickets)):
            own = states.own_request(ticket)
            is_same = (
                own is request if own else [t.key for t in ticket.targets] == [job.targets.key]
            )
            if not is_same or ticket.outcome in ("not-held", "withdrawn"):
                raise BadInput(
                    f"Ticket {ticket.ticket} is recorded for another request. Give this one "
                    "another reference. A ticket for several ids or sites is for `fu ticket add`."
                )

    def _settings(self, job: Job, run: Run | None) -> Settings:
        """Return the method's settings. The job's own keep the run's default method."""
        settings = registry.resolve(self.values, job.settings)
        if settings.is_closed_form and settings.forget.method in ("ridge", "retrain"):
            return validate({"forget.method": AUTO}, settings)  # All three are the same here.
        is_open = self.is_study and settings.forget.method == AUTO
        if not (is_open and "zerofu" in settings.train.prepare_for):
            return settings
        request = repeated_request(run, job.targets) if run else None
        if request and request.folder:
            serves = request.method == "zerofu"
        else:
            serves = not obstacle("zerofu", settings, job.targets.scopes, run, request)
        return validate({"forget.method": "zerofu"}, settings) if serves else settings

    def _check(self, job: Job, run: Run | None, trains_first: bool = False) -> None:
        """Refuse a request that is not allowed, or a method whose needs the model does not meet."""
        settings = self._settings(job, run)
        request = repeated_request(run, job.targets) if run else None
        if run and not request:
            check_open_to_request(run)
        if run and request and not (request := self._to_redo(job, run, request)):
            return
        if (name := settings.forget.method) in RETRAINING:
            return
        is_to_be_trained = trains_first and not (run and run.record.requests)
        scopes = request.scopes if request else job.targets.scopes
        if reason := obstacle(name, settings, scopes, None if is_to_be_trained else run, request):
            raise refusal(name, reason, run)
        registry.find(name).check(settings)
        if run and request and (later := later_rounds(run, request)) and self._holds_back:
            raise BadInput(
                f"{name} starts from the model before request {request.id}, and so drops the "
                f"{later} round{'s' * (later > 1)} trained since. Add --force to accept that, or "
                "use --method retrain."
            )

    @property
    def _holds_back(self) -> bool:
        return not (self.force or self.is_study)

    def _to_redo(self, job: Job, run: Run, request: Request) -> Request | None:
        """Return the request whose method runs because the job repeats `request`, if any."""
        settings, is_latest = self._settings(job, run), request is run.record.requests[-1]
        is_closed = request.state == "purged" and settings.forget.method not in RETRAINING
        if job.targets.missing and (is_closed or not is_latest):
            return None
        return request_to_redo(run, request, settings, self.asks_anew)

    def _request_to_apply(self, federation: Federation, job: Job) -> Request | None:
        """Return the request for the method, after recording it if it is new. There may be none."""
        run, targets = federation.run, job.targets
        if targets.missing:
            refresh(federation, reports=False)
            self._check(job, run)
        if request := repeated_request(run, targets):
            redone = self._to_redo(job, run, request)
            if self.tickets:
                request.add_tickets(self.tickets)
                run.save()
            if not redone:
                log.info("Request %s did that already.", request.id)
            elif redone is not request:
                log.info("The retraining replaces the result of request %s, the latest.", redone.id)
            return redone
        if not targets.is_partial:
            return self._receive_clients(run, job)
        check_open_to_request(run)
        if (divided := resolve(federation, targets)) is None:
            log.info("No sample is missing." if targets.missing else "That is erased already.")
            for name in self.tickets:
                add_one(run, Wish(name, targets))
                log.info("Ticket %s is recorded. `fu erase` gives it a certificate.", name)
            return None
        request = divided.record.requests[-1]
        request.add_tickets(self.tickets)
        return receive(run, request, divided, federation.router.key_id)

    def _receive_clients(self, run: Run, job: Job) -> Request:
        check_open_to_request(run)
        request = request_for_clients(run, job.targets, self._settings(job, run).forget.method)
        request.add_tickets(self.tickets)
        return receive(run, request)


def receive(
    run: Run, request: Request, divided: Run | None = None, key_id: str | None = None
) -> Request:
    """Record a request. From here on its data never trains, whatever becomes of the method.

    One with parts comes with the run as it has `divided` it, and with the name of its ids' key.
    """
    if divided and request.parts:
        run.record.clients, run.record.id_key_id = divided.record.clients, key_id
        log.info("Request %s is for %s.", request.id, request.subject)
    for client in (client for client in run.record.clients if client.id in request.leavers):
        client.state = "withdrawn"
    request.is_supposed = False
    run.record.requests.append(request)
    for name in (OPTIMISER_STATE, BEST_ROUND):  # Either would bring the data into later rounds.
        remove(run.training_folder() / name)
    run.save()
    return request
