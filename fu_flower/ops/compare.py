"""`fu compare`: running several methods from one original, and judging them alike."""

import logging
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import ClassVar

from flwr.serverapp import Grid
from pydantic import BaseModel

from fu_flower import __version__
from fu_flower.audits.model_set import Family, Measurements
from fu_flower.audits.rows import failed_row, with_distances
from fu_flower.federation import Federation
from fu_flower.federation.workers import Work
from fu_flower.ops import inputs
from fu_flower.ops.checks import (
    check_applied,
    check_not_purged,
    check_one_model,
    check_open_to_request,
)
from fu_flower.ops.job import Job, Step
from fu_flower.ops.judge import Judge, Judgement, unlearned
from fu_flower.ops.methods import obstacle, refusal, with_fallback
from fu_flower.ops.originals import Original, prepare_again
from fu_flower.ops.references import References
from fu_flower.ops.resolve import named_leavers, repeated_request, request_for_clients, resolve
from fu_flower.ops.run_method import check_data_to_forget, run_method
from fu_flower.ops.sites import refresh
from fu_flower.ops.user_code import input_sources
from fu_flower.requests.request import Request
from fu_flower.requests.targets import NO_TARGETS, Targets
from fu_flower.settings import Settings, validate
from fu_flower.store.audit_schema import MethodComparison, Row
from fu_flower.store.checkpoints import read_card
from fu_flower.store.layout import COMPARISON_FILE, MODEL_FILE
from fu_flower.store.model import Model
from fu_flower.store.run import Run
from fu_flower.strategies import registry
from fu_flower.utils.errors import BadInput, FuError, describe, is_disk_full
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.progress import log

_BYTES_AT_ONCE = 200e6
"""Results are scored in groups of this size, which bounds the size of a message."""


class MethodRun(BaseModel):
    """One row of a comparison: a method with its settings, and why it cannot run, if it cannot."""

    id: str
    method: str
    settings: Settings
    obstacle: str | None = None


class Compare(Step):
    """Writes `comparison.json`: the audit's format, with a row for each method. The model stays.

    The check makes a row of each of `methods`, which may include `all`.
    """

    has_rounds: ClassVar[bool] = True
    runs_methods: ClassVar[bool] = True

    methods: tuple[str, ...] = ()
    rows: tuple[MethodRun, ...] = ()

    def check(self, job: Job, run: Run | None) -> None:
        """Refuse a named method that cannot run. One that `all` brings in gets a row on why."""
        assert run, "only an open run is compared"
        chosen = {}
        for name in registry.expand(self.methods):
            row = registry.find(name).name if name in self.methods else name
            chosen[name if row in chosen else row] = (name, job.settings)
        self.rows = method_runs(run, job.targets, chosen)
        if not self.rows:
            raise BadInput("Name at least one method, or `all`. `fu methods` lists them.")
        for method_run in self.rows:
            if method_run.obstacle and method_run.method in self.methods:
                raise refusal(method_run.method, method_run.obstacle, run)

    def reads(self, job: Job, run: Run) -> Collection[str]:
        return [client.id for client in run.record.clients]

    def run(self, federation: Federation, job: Job) -> None:
        federation.wait_for(federation.run.members)
        refresh(federation, reports=not job.targets.missing)
        if (request := _request_for(federation.run, job.targets)) is None:
            if (divided := resolve(federation, job.targets)) is None:
                raise BadInput("Nothing is left to forget of that data. Name other data.")
            federation, request = federation.in_state(divided), divided.record.requests[-1]
        _Comparison(inputs.before(federation, request), request).write(self.rows)


def method_runs(
    run: Run, targets: Targets, chosen: Mapping[str, tuple[str, Settings]]
) -> tuple[MethodRun, ...]:
    """Return each row's method and settings, with what stands in its way."""
    request = _request_for(run, targets)

    def why_not(name: str, settings: Settings) -> str | None:
        # A client that has withdrawn never trains again, not even an original for a comparison.
        may_train = bool(request and request.leavers) and request not in run.record.requests
        try:
            method = registry.find(name)
            may_train = may_train or Original(run, settings, request, method).is_trained
            if reason := obstacle(name, settings, targets.scopes, run, request, may_train):
                return reason
            method.check(settings)
        except BadInput as error:
            return str(error).rstrip(".")
        return None

    return tuple(
        MethodRun(
            id=row, method=name, settings=validate(NO_TARGETS, given), obstacle=why_not(name, given)
        )
        for row, (name, given) in chosen.items()
    )


def _request_for(run: Run, targets: Targets) -> Request | None:
    """Return the latest request if it is for `targets`, and else the next one.

    For groups, samples and classes the next one is None, as only the sites can resolve it.
    """
    requests = run.record.requests
    if targets.is_partial:
        if (request := repeated_request(run, targets)) is None:
            check_open_to_request(run)
            return None
        if request is not requests[-1]:
            raise BadInput(
                f"Request {request.id} has erased that data. Only the latest can be compared."
            )
    else:
        named = named_leavers(run, targets)
        if not (gone := [client for client in named if client not in run.staying]):
            check_applied(run)
            check_one_model(run)
            return request_for_clients(run, targets, "")
        if named != (request := requests[-1]).leavers:
            raise BadInput(
                f"Client {', '.join(gone)} has withdrawn. Name members, or repeat the latest "
                f"request, which is for {request.subject}."
            )
    if request.state != "received":
        check_not_purged(run, request, "compared")
    return request


class _Comparison:
    """The work of one comparison. Each result is cached, so an interrupted one resumes."""

    def __init__(self, federation: Federation, request: Request) -> None:
        self._federation, self._run, self._request = federation, federation.run, request
        self._notes: list[str] = []
        self._judgements: list[Judgement] = []
        self._prefixes: list[str] = []
        run, card = self._run, self._run.card(request)
        self._sources = sorted(
            {*run.record.sources(run.members), *request.to_forget, *card.ancestry}
        )
        folder = run.store.path("comparisons", request.to_forget, card.hash)
        self._folder = run.store.record(folder, "comparisons", self._sources)

    def write(self, rows: Collection[MethodRun]) -> None:
        """Run and judge each method, and write the comparison. One that fails gets a row too."""
        self._run_on_workers([row for row in rows if not row.obstacle])
        results: dict[Path | None, list[tuple[MethodRun, Path]]] = {None: []}
        judged, failed = [], []
        for row in rows:
            try:
                result = self.attempt(row)
                results.setdefault(self._original(row).folder, []).append((row, result))
            except Exception as error:
                failed.append(failed_row(row.id, row.method, _reason(row, error)))
        for group in filter(None, results.values()):
            try:
                judged += self._judge(group)
            except FuError as error:
                reason = f"Its result could not be judged. {error}"
                failed += [failed_row(row.id, row.method, reason) for row, _ in group]
        MethodComparison(
            **self._judge_of_run().heading(self._judgements, self._notes),
            rows=with_distances(judged + failed),
            layers={k: v for judgement in self._judgements for k, v in judgement.layers.items()},
            derives_from=self._sources,
            written=time.time(),
        ).write(self._folder / COMPARISON_FILE)

    def attempt(self, row: MethodRun) -> Path:
        """Run one method, and return the file of its result."""
        if row.obstacle:
            raise FuError(f"It cannot run here: {row.obstacle}.")
        original, request = self._original(row), self._request
        federation, method = self._federation.using(row.settings), original.method
        original.ensure(federation)
        prepare_again(federation, method, request, original.architecture)
        settings, reason = with_fallback(method, self._run, row.settings, request.leavers)
        if reason and reason not in self._notes:
            log.warning("%s", reason)
            self._notes.append(reason)
        code = __version__, method.source_hash(), input_sources(method, settings)
        data = read_card(original.path).hash, [c.digest for c in original.retained.values()]
        folder = (
            self._folder / f"{method.name}-{fingerprint(method.own_settings(settings), code, data)}"
        )
        if not (folder / MODEL_FILE).exists():
            check_data_to_forget(federation.using(settings), method, request)
        return run_method(federation.using(settings), original, request, folder)

    def _original(self, row: MethodRun) -> Original:
        return Original(self._run, row.settings, self._request, registry.find(row.method))

    def _judge_of_run(self) -> Judge:
        original = Original(self._run, self._federation.settings, self._request)
        return Judge(self._federation, original, self._request)

    def _run_on_workers(self, rows: list[MethodRun]) -> None:
        """Have workers train the methods' own originals, and then run methods and references."""
        if len(workers := self._federation.workers()) < 2:
            return

        def attempts(chosen: Iterable[MethodRun]) -> list[Work]:
            return [partial(_attempt, self._run, self._request, row) for row in chosen]

        ready = [row for row in rows if self._original(row).is_trained]
        # One method for each missing original goes first, so that no two train the same one.
        leading = {self._original(row).folder: row for row in rows if row not in ready}.values()
        first = attempts(leading)
        if any(registry.find(row.method).is_fresh_start(row.settings) for row in rows):
            judge, family = self._judge_of_run(), Family(self._run.architecture(self._request))
            first += judge.remote_tasks({family: "reference"}, judge.references.first_replicates)
        workers.spread("methods and references", first + attempts(ready))
        later = (row for row in rows if row not in ready and row not in leading)
        workers.spread("methods", attempts(r for r in later if self._original(r).is_trained))

    def _judge(self, results: list[tuple[MethodRun, Path]]) -> list[Row]:
        """Return the rows of one original: itself, and each family of references with its users."""
        original = self._original(results[0][0])
        if not original.training_key:
            original = replace(original, settings=self._federation.settings)
        judge = Judge(self._federation.using(original.settings), original, self._request)
        prefix = self._prefix(original.label) if original.folder else ""
        before, after, families = self._families(judge.references, results, prefix)
        controls = judge.controls(before, families, f"{prefix}original")
        at_once = max(1, int(_BYTES_AT_ONCE // max(path.stat().st_size for _, path in results)))
        rows: dict[str, tuple[int, bool, Row]] = {}
        for first in range(0, len(results), at_once):
            controls = [replace(entry, measurements=Measurements()) for entry in controls]
            group = results[first:][:at_once]
            judged = [unlearned(row.id, row.method, path, after[path]) for row, path in group]
            judgement = judge.verdicts(controls, judged, families)
            models = judgement.findings.model_set.models
            controls = models[: -len(judged)]
            for entry, row in zip(models, judgement.rows, strict=True):
                place = next(n for n, family in enumerate(families) if family == entry.family)
                rows[row.id] = (-1 if row.role == "original" else place), row.is_judged, row
            judgement.findings.model_set.models = []  # The weights may fill the memory.
            self._judgements.append(judgement)
        return [row for *_, row in sorted(rows.values(), key=lambda ranked: ranked[:2])]

    def _families(
        self, references: References, results: list[tuple[MethodRun, Path]], prefix: str
    ) -> tuple[Family, dict[Path, Family], dict[Family, str]]:
        """Return the original's family of references, each result's, and the families' names."""
        after = {
            path: references.family_of(Model.load(path), row.method, row.settings)
            for row, path in results
        }
        before = references.family_of_original(after.values())
        independent, names = Family(before.architecture), {before: f"{prefix}reference"}
        if before != independent and independent in after.values():
            names = {independent: f"{prefix}reference", before: f"{prefix}same-start"}
        for row, path in results:
            if after[path] not in names:
                names[after[path]] = f"{self._prefix(registry.find(row.method).name)}reference"
        return before, after, names

    def _prefix(self, word: str) -> str:
        self._prefixes.append(word)
        return f"{word}-" if (count := self._prefixes.count(word)) == 1 else f"{word}{count}-"


def _attempt(run: Run, request: Request, row: MethodRun, grid: Grid) -> None:
    _Comparison(Federation.of(run, row.settings, grid), request).attempt(row)


def _reason(row: MethodRun, error: Exception) -> str:
    """Return why a method failed. A full disk is no method's fault, and ends the comparison."""
    if is_disk_full(error):
        raise error
    if not isinstance(error, FuError):
        logging.getLogger("flwr").error("%s failed", row.id, exc_info=error)
    if not row.obstacle:
        log.warning("%s failed, and the others go on. %s", row.id, describe(error))
    return describe(error)
