"""`fu forget`: a request is recorded first, and then applied whole or not at all."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import ClassVar

from fu_flower.federation import Federation, protocol
from fu_flower.federation.protocol import Instruction
from fu_flower.ops import inputs
from fu_flower.ops.checks import check_open_to_request
from fu_flower.ops.harm import check_harmless
from fu_flower.ops.job import Job, Step
from fu_flower.ops.methods import obstacle, refusal, with_fallback, without_clients
from fu_flower.ops.originals import Original, prepare_again
from fu_flower.ops.repeats import (
    RETRAINING,
    changes_options,
    is_result_lost,
    request_to_redo,
    values_of,
)
from fu_flower.ops.resolve import repeated_request, request_for_clients, resolve
from fu_flower.ops.retraining import Retraining, cheapest_retraining, fresh_retraining
from fu_flower.ops.run_method import absent_from, check_data_to_forget, run_method
from fu_flower.ops.sites import refresh
from fu_flower.ops.user_code import input_sources, method_source
from fu_flower.requests.request import NO_METHOD, Request
from fu_flower.settings import AUTO, Flat, Settings, validate
from fu_flower.store.artifacts import remove
from fu_flower.store.folder import locked
from fu_flower.store.inputs import DecidedInput
from fu_flower.store.layout import BEST_ROUND, CONTINUED, OPTIMISER_STATE
from fu_flower.store.metrics import Metrics
from fu_flower.store.model import Model
from fu_flower.store.records import RunRecord, now
from fu_flower.store.run import Run
from fu_flower.store.statistics import drop_superseded
from fu_flower.strategies import Need, registry
from fu_flower.utils.errors import BadInput, FuError
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.names import sort_names
from fu_flower.utils.progress import log


class Forget(Step):
    """Removes the job's targets from the run's model with `forget.method`.

    Attributes:
        ticket: The user's reference for the request.
        force: Whether a clearly worse result is accepted, and the loss of later rounds.
        is_study: Whether it is a part of `fu run`. That holds nothing back, and prefers ZeroFU.
        values: The settings that the check has chosen, where the user gave none.
        asks_anew: Whether the check found that the user names a method, or changes an option.
    """

    has_rounds: ClassVar[bool] = True
    runs_methods: ClassVar[bool] = True

    ticket: str | None = None
    force: bool = False
    is_study: bool = False
    values: Flat = {}
    asks_anew: bool = True

    def check(self, job: Job, run: Run | None) -> None:
        """Without a method, a repeated request keeps its own, and a new one gets one that fits."""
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
            self._apply(federation, request, reports=not job.targets.missing)

    def _settings(self, job: Job, run: Run | None) -> Settings:
        """Return the method's settings. The job's own keep the run's default method."""
        settings = registry.resolve(self.values, job.settings)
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
        if run and request and (later := _later_rounds(run, request)) and self._holds_back:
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
            if self.ticket and (redone is request or not request.ticket):
                request.ticket = self.ticket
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
            return None
        request = divided.record.requests[-1]
        run.record.clients = divided.record.clients
        run.record.id_key_id = job.sealed_key.key_id if job.sealed_key else run.record.id_key_id
        log.info("Request %s is for %s.", request.id, request.subject)
        return self._receive(run, request)

    def _receive_clients(self, run: Run, job: Job) -> Request:
        check_open_to_request(run)
        request = request_for_clients(run, job.targets, self._settings(job, run).forget.method)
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

    def _apply(self, federation: Federation, request: Request, reports: bool) -> None:
        """Run the method, and make its result the run's model. `reports` is `refresh`'s."""
        run, method = federation.run, registry.find_for(federation.settings)
        drop_superseded(run)
        earlier = inputs.before(federation, request)
        prepare_again(earlier, method, request, earlier.run.record.architecture)
        settings, reason = with_fallback(method, earlier.run, federation.settings, request.leavers)
        federation, retraining = federation.using(settings), _retraining(run, settings, request)
        if reason:
            log.warning("%s", reason)
        if self.is_study and method.name == "zerofu":
            log.info("This study uses zerofu, for which the run is prepared.")
        trains = not retraining or retraining.trains or settings.forget.recovery_rounds > 0
        silent = _record_away(federation, request, waits=trains and method.asks_members(settings))
        is_same = method.own_settings(settings).items() <= request.settings.items()
        if retraining and is_same and _lacks_only(run, request, silent):
            return _warn_if_incomplete(request)
        with _naming_alternatives(federation, request):
            if trains and (Need.RETAINED_DATA in method.needs or settings.forget.recovery_rounds):
                refresh(federation, redraws=True, reports=reports)
            if retraining:
                decided, is_decided = inputs.decided_again(federation, request)
            else:
                decided, is_decided = DecidedInput.before(run, request), False
            federation = inputs.with_input(federation, decided)
            state = federation.run
            retraining = _retraining(state, settings, request)
            if retraining and retraining.reason:
                way = "retrain" if retraining.trains else "no training"
                log.info("auto chooses %s. %s", way, retraining.reason)
            check_data_to_forget(federation, method, request)
            folder = _folder(state, settings, request, retraining, silent)
            if request.folder and is_result_lost(run, request):
                remove(run.result_path(request))
            original = Original(state, settings, request, method)
            result = Model.load(run_method(federation, original, request, folder, retraining))
        if self._holds_back and (not retraining or absent_from(folder)):
            check_harmless(federation, request, result, method.name)
        if not retraining and _later_rounds(run, request):
            log.warning("Request %s starts again, without the rounds trained since.", request.id)
        is_respelt = not set(decided.classes) <= set(run.record.classes)
        has_moved = run.record.redrawn != decided.redrawn
        inputs.adopt(run, state, request)
        request.is_decided_again = is_decided
        _record_result(run, settings, request, folder, result, retraining)
        if has_moved or is_respelt:  # Any label counts are still of the earlier samples and names.
            refresh(federation.in_state(run), reports=False)
        if state is not run and request.parts and "class" not in request.scopes:
            inputs.rewrite_label_counts(run)


def _retraining(run: Run, settings: Settings, request: Request) -> Retraining | None:
    """Return the retraining that `forget.method` asks for, if it asks for one."""
    if settings.forget.method == AUTO:
        return cheapest_retraining(run, settings, request)
    return fresh_retraining(run) if settings.forget.method in RETRAINING else None


def _lacks_only(run: Run, request: Request, silent: set[str]) -> bool:
    """Return whether a request's result is incomplete, and none of the sites it lacks is back."""
    is_away = bool(request.absent) and silent >= set(request.absent)
    return is_away and not is_result_lost(run, request)


def _later_rounds(run: Run, request: Request) -> int:
    """Return how many more rounds the current model has than the one before `request`."""
    if not request.folder or is_result_lost(run, request):
        return 0
    return run.rounds - run.card(request).rounds


@contextmanager
def _naming_alternatives(federation: Federation, request: Request) -> Iterator[None]:
    """If `auto` cannot train in the block, add to its error what else can be done."""
    try:
        yield
    except FuError as error:
        run, settings = federation.run, federation.settings
        if settings.forget.method != AUTO or request.folder:
            raise
        raise type(error)(
            f"{error}\nRequest {request.id} is recorded, so its data trains no more. Repeat it "
            f"when the retained clients can train. {without_clients(run, settings, request)}"
        ) from error


def _folder(
    run: Run,
    settings: Settings,
    request: Request,
    retraining: Retraining | None,
    silent: set[str],
) -> Path:
    """Return the folder of the result. One that lacks a site which is back is not used again."""
    method = registry.find_for(settings)
    sources = [*filter(None, [method_source(method)]), *input_sources(method, settings)]
    key: list[object] = [method.own_settings(settings), _hash_before(run, request), *sources]
    if retraining:
        start, stage = retraining.start and retraining.start.hash, retraining.stage
        key += [run.record.architecture.key, retraining.rounds, start, stage and stage.name]
    names = (f"{method.name}-{fingerprint(*key, *range(attempt))}" for attempt in count())
    folders = (run.path / "requests" / request.id / name for name in names)
    return next(folder for folder in folders if silent >= set(absent_from(folder)))


def _hash_before(run: Run, request: Request) -> str:
    return request.hash_before or run.card(before=request).hash


def _record_result(
    run: Run,
    settings: Settings,
    request: Request,
    folder: Path,
    result: Model,
    retraining: Retraining | None,
) -> None:
    """Make the `result` in `folder` the run's model."""
    if (continued := folder / CONTINUED).exists():  # It is from before another method took over.
        Metrics(run.path, continued).rewind(0)
        remove(continued)
    method, before = registry.find_for(settings), _hash_before(run, request)
    request.method, request.settings = method.name, method.own_settings(settings)
    if retraining and (retraining.start or retraining.stage):  # `retrain` would not repeat it.
        request.method = NO_METHOD if result.hash == before else method.name
        request.settings["forget.method"] = AUTO
    request.source, request.input_sources = method_source(method), input_sources(method, settings)
    request.reason, request.absent = retraining.reason if retraining else "", absent_from(folder)
    request.folder, request.applied = folder.relative_to(run.path).as_posix(), now()
    request.hash_before, request.hash_after = before, result.hash
    if request.state == "purged":
        log.warning("The model that is replaced is still stored. Repeat `fu purge` to erase it.")
    else:
        request.state = "applied"
    run.drop_audit()
    run.save()
    _warn_if_incomplete(request)


def _warn_if_incomplete(request: Request) -> None:
    if request.absent:
        log.warning(
            "Request %s is incomplete, as its retraining ran without %s. Repeat it when all sites "
            "are online.",
            *(request.id, ", ".join(request.absent)),
        )


def _record_away(federation: Federation, request: Request, waits: bool) -> set[str]:
    """Record the real sites that do not reply as away for `request`, and return them.

    Once the request is applied, a site stays away when it is redone. Before that, a site that
    returns takes part, unless the original never was its model.
    """
    run, settings = federation.run, federation.settings
    if not settings.is_remote:
        return set()
    federation.wait_for(run.members if waits else ())
    # Each site is asked, since Flower lists a dead node as online for a minute.
    instruction, work = Instruction(settings=settings), dict.fromkeys(run.members, 1)
    silent = federation.router.map(federation.grid, protocol.ROSTER, instruction, work).failures
    may_return = () if request.folder else Original(run, settings, request).retained
    request.away = sort_names({*silent, *(c for c in request.away if c not in may_return)})
    run.save()
    return set(silent)
