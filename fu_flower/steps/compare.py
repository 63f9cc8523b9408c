"""Running several methods from one original and judging them alike. The run's model stays."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from flwr.serverapp import Grid

from fu_flower import __version__
from fu_flower.audits.model_set import Family, Measurements
from fu_flower.audits.rows import failed_row, with_distances
from fu_flower.audits.verdict import RULE
from fu_flower.federation import ClientRouter, Workers
from fu_flower.federation.workers import Work
from fu_flower.planning import originals
from fu_flower.planning.comparisons import folder_for, supposed_request
from fu_flower.planning.families import Families
from fu_flower.planning.job import MethodRun
from fu_flower.planning.references import first_replicates, retained_by
from fu_flower.planning.requests import settings_for
from fu_flower.planning.sources import input_sources
from fu_flower.settings import Settings, as_flat
from fu_flower.steps.audit import versions
from fu_flower.steps.judge import Judge, unlearned
from fu_flower.steps.method_training import after_division, ensure_original
from fu_flower.steps.resolve import suppose
from fu_flower.steps.run_method import run_method
from fu_flower.steps.sites import check_data_to_forget
from fu_flower.store.audit_schema import MethodComparison, Row
from fu_flower.store.checkpoints import read_card
from fu_flower.store.model import Model
from fu_flower.store.records import COMPARISON_FILE, Request
from fu_flower.store.run import Run
from fu_flower.strategies import Method, registry
from fu_flower.strategies.retrain import Retrain
from fu_flower.utils.errors import BadInput, FuError, describe, is_disk_full
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.progress import log

Results = list[tuple[MethodRun, Path]]

_BYTES_AT_ONCE = 200e6
"""Results are scored in groups of this size, which bounds the size of a message."""


def compare(
    run: Run, settings: Settings, grid: Grid, router: ClientRouter, method_runs: Sequence[MethodRun]
) -> None:
    """Write `comparison.json`: the audit's format, with a row for each method run."""
    if settings.forget.is_partial and supposed_request(run, settings) not in run.record.requests:
        if (supposed := suppose(run, settings, grid, router)) is None:
            raise BadInput("Nothing is left to forget of that data. Name other data.")
        run, router = supposed, router.under(supposed.record)
    comparison = ComparisonSteps(run, settings, grid, router)
    comparison.run_on_workers([method_run for method_run in method_runs if not method_run.obstacle])
    by_original: dict[Path, Results] = {}
    runs: dict[Path, Run] = {}
    failures = []
    for method_run in method_runs:
        try:
            own, result = comparison.attempt(method_run)
            runs[own.path] = own
            by_original.setdefault(own.path, []).append((method_run, result))
        except Exception as error:
            failures.append(
                failed_row(method_run.id, method_run.method, _reason(method_run, error))
            )
    rows = []
    for path, results in sorted(by_original.items(), key=lambda group: group[0] != run.path):
        try:
            rows += comparison.judge(runs[path], results)
        except FuError as error:
            reason = f"Its result could not be judged. {error}"
            failures += [failed_row(each.id, each.method, reason) for each, _ in results]
    comparison.save(rows + failures)


class ComparisonSteps:
    """The steps of one comparison. Each result is cached, so an interrupted one resumes."""

    def __init__(self, run: Run, settings: Settings, grid: Grid, router: ClientRouter) -> None:
        self._run, self._settings, self._grid, self._router = run, settings, grid, router
        self._request = supposed_request(run, settings)
        self._limits: list[str] = []
        self._layers: dict[str, dict[str, float]] = {}
        self._prefixes: list[str] = []
        members = run.record.sources(run.members)
        self._sources = sorted({*members, *self._request.to_forget, *self._ancestry()})
        self._folder = run.mark_derived(
            folder_for(run, self._request), "comparisons", self._sources
        )

    def run_on_workers(self, method_runs: list[MethodRun]) -> None:
        """Have workers train the methods' own originals, and then run methods and references."""
        run, request, settings = self._run, self._request, self._settings
        if len(workers := Workers(self._grid, self._router, settings, run.path)) < 2:
            return

        def original(each: MethodRun) -> tuple[Run, Settings, type[Method], Request]:
            return run, each.settings, registry.find(each.method), request

        lacking = {
            originals.folder_of(*original(each)): each
            for each in method_runs
            if not originals.is_trained(*original(each))
        }
        # One method for each of these goes first, so that no two train the same original.
        first = self._attempts(list(lacking.values()))
        if any(registry.find(each.method).is_fresh_start(each.settings) for each in method_runs):
            judge = Judge(run, request, settings, self._grid, self._router)
            independent = {Family(run.architecture(request)): "reference"}
            first += judge.remote_tasks(independent, first_replicates(settings))
        ready = [each for each in method_runs if originals.is_trained(*original(each))]
        workers.spread("methods and references", first + self._attempts(ready))
        later = [
            each
            for each in method_runs
            if each not in ready and originals.is_trained(*original(each))
        ]
        workers.spread(
            "methods", self._attempts([each for each in later if each not in lacking.values()])
        )

    def attempt(self, method_run: MethodRun) -> tuple[Run, Path]:
        """Run one method. Return the run that holds its original, and the file of its result."""
        if method_run.obstacle:
            raise FuError(f"It cannot run here: {method_run.obstacle}.")
        method, settings = registry.find(method_run.method), method_run.settings
        grid, router, request = self._grid, self._router, self._request
        own = ensure_original(self._run, settings, grid, router, method, request)
        after_division(method, own, settings, grid, router, request)
        settings, reason = settings_for(method, own, settings, request.leavers)
        if reason and reason not in self._limits:
            log.warning("%s", reason)
            self._limits.append(reason)
        inputs, digests = (
            input_sources(method, settings),
            [c.digest for c in retained_by(own, request).values()],
        )
        key = fingerprint(
            method.own_settings(settings), __version__, method.source_hash(), *inputs, digests
        )
        folder = folder_for(own, request) / f"{method.name}-{key}"
        if not (folder / "model.safetensors").exists():
            check_data_to_forget(method, settings, grid, router, request)
        return own, run_method(method, own, request, settings, grid, router, folder, own)

    def judge(self, own: Run, results: Results) -> list[Row]:
        """Return the rows of one original: itself, and each family of references with its users."""
        method_run = results[0][0]
        method = registry.find(method_run.method)
        key = originals.training_key(method, method_run.settings)
        prefix = (
            "" if own is self._run else self._prefix(originals.label(method, method_run.settings))
        )
        before, after, families = self._families(own, results, prefix, has_own_training=bool(key))
        settings = method_run.settings if key else self._settings
        trains_as = method if key else Retrain
        judge = Judge(own, self._request, settings, self._grid, self._router, trains_as, key)
        controls = [judge.original(before, f"{prefix}original"), *judge.first_references(families)]
        at_once = max(1, int(_BYTES_AT_ONCE // max(path.stat().st_size for _, path in results)))
        rows: dict[str, tuple[int, bool, Row]] = {}
        for first in range(0, len(results), at_once):
            controls = [replace(entry, measurements=Measurements()) for entry in controls]
            group = results[first:][:at_once]
            judged = [unlearned(each.id, each.method, path, after[path]) for each, path in group]
            found = judge.verdicts(controls, judged, families)
            models = found.findings.model_set.models
            controls = models[: -len(judged)]
            for entry, row in zip(models, found.rows, strict=True):
                place = next(n for n, family in enumerate(families) if family == entry.family)
                rows[row.id] = (-1 if row.role == "original" else place), row.is_judged, row
            self._limits += found.limits
            self._layers |= found.layers
        return [row for *_, row in sorted(rows.values(), key=lambda ranked: ranked[:2])]

    def save(self, rows: list[Row]) -> None:
        """Write the comparison."""
        judge = Judge(self._run, self._request, self._settings, self._grid, self._router)
        MethodComparison(
            request=self._request.id,
            leavers=self._request.to_forget,
            subject=self._request.subject if self._request.parts else None,
            rule=RULE,
            margin=self._settings.audit.margin,
            rows=with_distances(rows),
            limits=list(dict.fromkeys(self._limits)),
            warnings=judge.warnings(),
            layers=self._layers,
            versions=versions(),
            settings=as_flat(self._settings),
            derives_from=self._sources,
            written=time.time(),
        ).write(self._folder / COMPARISON_FILE)

    def _families(
        self, own: Run, results: Results, prefix: str, has_own_training: bool
    ) -> tuple[Family, dict[Path, Family], dict[Family, str]]:
        """Return the original's family of references, each result's, and the families' names."""
        chooser, after = Families(own, self._settings, self._request), {}
        for _, path in results:
            model = Model.load(path)
            after[path] = (
                Family(model.architecture) if has_own_training else chooser.of_result(model)
            )
        before = chooser.of_original(after.values())
        independent = Family(before.architecture)
        names = {before: f"{prefix}reference"}
        if before != independent and independent in after.values():
            names = {independent: f"{prefix}reference", before: f"{prefix}same-start"}
        for method_run, path in results:
            if after[path] not in names:
                names[after[path]] = (
                    f"{self._prefix(registry.find(method_run.method).name)}reference"
                )
        return before, after, names

    def _attempts(self, method_runs: list[MethodRun]) -> list[Work]:
        return [partial(_attempt, self._run, self._settings, each) for each in method_runs]

    def _prefix(self, word: str) -> str:
        self._prefixes.append(word)
        return f"{word}-" if (count := self._prefixes.count(word)) == 1 else f"{word}{count}-"

    def _ancestry(self) -> list[str]:
        return read_card(Path(str(self._run.model_path(before=self._request)))).ancestry


def _attempt(run: Run, settings: Settings, method_run: MethodRun, grid: Grid) -> None:
    ComparisonSteps(run, settings, grid, ClientRouter.of(run, settings)).attempt(method_run)


def _reason(method_run: MethodRun, error: Exception) -> str:
    """Return why a method failed. A full disk is no method's fault, and ends the comparison."""
    if is_disk_full(error):
        raise error
    if not isinstance(error, FuError):
        logging.getLogger("flwr").error("%s failed", method_run.id, exc_info=error)
    if not method_run.obstacle:
        log.warning("%s failed, and the others go on. %s", method_run.id, describe(error))
    return describe(error)
