"""`fu forget`: a request is recorded first, and then applied whole or not at all."""

from collections.abc import Collection
from typing import ClassVar

from fu_flower.federation import Federation, protocol
from fu_flower.federation.protocol import Instruction
from fu_flower.ops.checks import check_not_purged, check_open_to_request
from fu_flower.ops.job import Job, Step
from fu_flower.ops.methods import obstacle, refusal, with_fallback
from fu_flower.ops.originals import Original, prepare_again
from fu_flower.ops.resolve import repeated_request, request_for_clients, resolve
from fu_flower.ops.run_method import check_data_to_forget, run_method
from fu_flower.ops.sites import refresh
from fu_flower.ops.user_code import input_sources, method_source
from fu_flower.requests.request import Request
from fu_flower.requests.targets import Targets
from fu_flower.settings import Settings, validate
from fu_flower.store.artifacts import remove
from fu_flower.store.checkpoints import Checkpoints
from fu_flower.store.folder import locked
from fu_flower.store.keys import IdKey
from fu_flower.store.layout import BEST_ROUND, CONTINUED, OPTIMISER_STATE
from fu_flower.store.metrics import Metrics
from fu_flower.store.model import Model
from fu_flower.store.records import RunRecord, now
from fu_flower.store.run import Run
from fu_flower.store.statistics import drop_superseded
from fu_flower.strategies import Need, registry
from fu_flower.utils.errors import BadInput
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.names import sort_names
from fu_flower.utils.progress import log


class Forget(Step):
    """Removes the job's targets from the run's model with `forget.method`."""

    has_rounds: ClassVar[bool] = True
    runs_methods: ClassVar[bool] = True

    ticket: str | None = None

    def settings_for(self, job: Job, run: Run | None) -> Settings:
        """Without a method, a repeated request keeps its own, and a new one gets one that fits."""
        if "forget.method" in job.given:
            return job.settings
        if run and (request := repeated_request(run, job.targets)) and request.folder:
            method = request.source.rpartition("@")[0] if request.source else request.method
            values = request.settings | {"forget.method": method} | job.given
            return registry.resolve(values, run.settings)
        if job.targets.scopes <= registry.find(name := job.settings.forget.method).scopes:
            return job.settings
        log.info(
            "%s does not serve this request, so it uses retrain. --method names another.", name
        )
        return validate({"forget.method": "retrain"}, job.settings)

    def check(self, job: Job, run: Run | None) -> None:
        _check(job.settings, run, job.targets, trains_first=job.steps[0] is not self)

    def check_clients(self, job: Job, record: RunRecord, clients: list[str]) -> None:
        if not job.targets.is_partial:
            job.targets.leavers(clients, clients)

    def reads(self, job: Job, run: Run) -> Collection[str]:
        if job.targets.is_partial:
            return run.staying
        needs, request = (
            registry.find(job.settings.forget.method).needs,
            repeated_request(run, job.targets),
        )
        if request and not _is_redone(run, request, job.settings, job.targets):
            return ()
        leavers = (request or request_for_clients(run, job.targets, "")).leavers
        asks_members = job.settings.forget.recovery_rounds or Need.RETAINED_DATA in needs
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
        if request := self._request_to_apply(federation, job):
            request.ticket = self.ticket or request.ticket
            _apply(federation, request, reports=not job.targets.missing)

    def _request_to_apply(self, federation: Federation, job: Job) -> Request | None:
        """Return the request for the method, after recording it if it is new. There may be none."""
        run, targets = federation.run, job.targets
        if targets.missing:
            refresh(federation, reports=False)
            _check(job.settings, run, targets)
        if request := repeated_request(run, targets):
            if _is_redone(run, request, job.settings, targets):
                return request
            log.info("Request %s did that already.", request.id)
            if self.ticket and not request.ticket:
                request.ticket = self.ticket
                run.save()
            return None
        if not targets.is_partial:
            return self._receive_clients(run, job)
        check_open_to_request(run)
        if (divided := resolve(federation, targets)) is None:
            log.info("No sample is missing." if targets.missing else "That is erased already.")
            return None
        key, request = IdKey.read(run.path), divided.record.requests[-1]
        run.record.clients, run.record.id_key_id = divided.record.clients, key.id if key else None
        log.info("Request %s is for %s.", request.id, request.subject)
        return self._receive(run, request)

    def _receive_clients(self, run: Run, job: Job) -> Request:
        check_open_to_request(run)
        request = request_for_clients(run, job.targets, job.settings.forget.method)
        for client in (client for client in run.record.clients if client.id in request.leavers):
            client.state = "withdrawn"
        return self._receive(run, request)

    def _receive(self, run: Run, request: Request) -> Request:
        """Record a request. From here on its data never trains, whatever becomes of the method."""
        request.ticket = self.ticket
        run.record.requests.append(request)
        for name in (OPTIMISER_STATE, BEST_ROUND):  # Either would bring the data into later rounds.
            remove(run.training_folder() / name)
        run.save()
        return request


def _check(
    settings: Settings, run: Run | None, targets: Targets, trains_first: bool = False
) -> None:
    """Refuse a request that is not allowed, or a method whose needs the model does not meet."""
    name, request = settings.forget.method, repeated_request(run, targets) if run else None
    if run and not request:
        check_open_to_request(run)
    if run and request and not _is_redone(run, request, settings, targets):
        return
    is_to_be_trained = trains_first and not (run and run.record.requests)
    scopes = request.scopes if request else targets.scopes
    if reason := obstacle(name, settings, scopes, None if is_to_be_trained else run, request):
        raise refusal(name, reason, run)
    registry.find(name).check(settings)


def _is_redone(run: Run, request: Request, settings: Settings, targets: Targets) -> bool:
    """Return whether repeating `request` runs a method, or refuse if that is not possible."""
    is_latest = request is run.record.requests[-1]
    if targets.missing and (request.state == "purged" or not is_latest):
        return False
    method = registry.find(settings.forget.method)
    settings, _ = with_fallback(method, run, settings, request.leavers)
    asked = method.name, method.own_settings(settings), method_source(method)
    is_same = (
        request.state != "received" and (request.method, request.settings, request.source) == asked
    )
    if is_same and request.input_sources in (None, input_sources(method, settings)):
        return False
    if not is_latest:
        raise BadInput(
            f"Request {request.id} removed {request.subject} with {request.method}, and a later "
            "request builds on it. Only the latest can be redone."
        )
    if request.state != "received":
        check_not_purged(run, request, "redone")
    return True


def _apply(federation: Federation, request: Request, reports: bool) -> None:
    """Run the method, and make its result the run's model. Unless told not to, report new data."""
    run, settings = federation.run, federation.settings
    method = registry.find(settings.forget.method)
    drop_superseded(run)
    prepare_again(federation, method, request, run.record.architecture)
    settings, reason = with_fallback(method, run, settings, request.leavers)
    federation = federation.using(settings)
    if reason:
        log.warning("%s", reason)
    if settings.is_remote:
        _record_away(federation, request, waits=method.asks_members(settings))
    if Need.RETAINED_DATA in method.needs or settings.forget.recovery_rounds:
        refresh(federation, redraws=True, reports=reports)
    check_data_to_forget(federation, method, request)
    before, values = run.card(before=request).hash, method.own_settings(settings)
    source, inputs = method_source(method), input_sources(method, settings)
    key = fingerprint(values, before, *filter(None, [source]), *inputs)
    folder = run.path / "requests" / request.id / f"{method.name}-{key}"
    if request.folder and Checkpoints(run.training_folder()).latest():
        log.warning("Request %s starts again, without the rounds trained since.", request.id)
    result = run_method(federation, Original(run, settings, request, method), request, folder)
    if (continued := folder / CONTINUED).exists():  # It is from before another method took over.
        Metrics(run.path, continued).rewind(0)
        remove(continued)
    request.method, request.settings = method.name, values
    request.source, request.input_sources = source, inputs
    request.state, request.applied = "applied", now()
    request.folder = folder.relative_to(run.path).as_posix()
    request.hash_before, request.hash_after = before, Model.load(result).hash
    run.drop_audit()
    run.save()


def _record_away(federation: Federation, request: Request, waits: bool) -> None:
    """Record the members that do not reply as away for `request`.

    Once the request is applied, a site stays away when it is redone. Before that, a site that
    returns takes part, unless the original never was its model.
    """
    run, settings = federation.run, federation.settings
    federation.wait_for(run.members if waits else ())
    # Each site is asked, since Flower lists a dead node as online for a minute.
    instruction, work = Instruction(settings=settings), dict.fromkeys(run.members, 1)
    silent = federation.router.map(federation.grid, protocol.ROSTER, instruction, work).failures
    may_return = () if request.folder else Original(run, settings, request).retained
    request.away = sort_names({*silent, *(c for c in request.away if c not in may_return)})
    run.save()
