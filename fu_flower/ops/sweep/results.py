"""Flattens a sweep's results to a line for each model, leaver and seed, and averages them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from fu_flower.ops.sweep.grid import Cell
from fu_flower.reports.blocks import Cell as Field
from fu_flower.reports.blocks import Number, Table
from fu_flower.reports.exports import as_csv
from fu_flower.requests.targets import NO_TARGETS, Targets
from fu_flower.stats.mean import Mean
from fu_flower.store.audit_metrics import METRICS
from fu_flower.store.audit_schema import CellComparison
from fu_flower.store.sweep_results import by_seed, grouped
from fu_flower.utils.hashing import fingerprint

Json = dict[str, Any]

PAIRED = ("retained_acc", "forgotten_acc", "asr", "mia_auc")
_REPEATS = ("seed", *NO_TARGETS)


def lines_of(cell: Cell, comparison: CellComparison) -> list[Json]:
    """Return a cell's rows as lines of `results.csv`.

    The column `<metric>_gap` is the difference from the row's references.
    """
    axes = {key: value for key, value in cell.place.items() if key not in _REPEATS}
    forget, leaver = cell.settings.forget, ",".join(comparison.leavers)
    if Targets.of(cell.settings).is_partial:
        samples = [f"samples {fingerprint(forget.sample)[:8]}"] * bool(forget.sample)
        leaver = ",".join([*forget.client, *forget.class_, *forget.group, *samples]) or "missing"
    lines = []
    for row in comparison.rows:
        gaps = row.gaps(comparison.rows, PAIRED)
        lines.append(
            axes
            | {"seed": cell.settings.seed, "leaver": leaver}
            | {"model": row.id, "role": row.role, "method": row.method}
            | {"verdict": row.verdict, "basis": row.basis, "distance": row.distance}
            | {name: row.metrics.get(name) for name in METRICS}
            | {f"{name}_gap": gaps.get(name) for name in PAIRED}
            | {"reason": row.reason, "rule": comparison.rule}
            | {"is_refused": row.id in comparison.refused}
        )
    return lines


def as_text(lines: Sequence[Json]) -> str:
    """Return the content of `results.csv`."""
    rows = [[_field(value) for value in line.values()] for line in lines]
    return as_csv(Table("results", "Results", list(lines[0]), rows))


def summary(lines: Sequence[Json]) -> list[Json]:
    """Return each model's means over the seeds, for each choice of the other settings."""
    gaps = (f"{name}_gap" for name in PAIRED)
    names = ("trace", *PAIRED, "domain_inconsistency", *gaps, "distance", "seconds")
    return [
        {
            "settings": setting,
            "model": model,
            "role": model_rows[0]["role"],
            "cases": len(model_rows),
            "verdicts": dict(Counter(line["verdict"] or "failed" for line in model_rows)),
            "failures": sum(not (line["verdict"] or line["is_refused"]) for line in model_rows),
            "means": {
                name: vars(Mean.of(values))
                for name in names
                if (values := by_seed(model_rows, name))
            },
        }
        for setting, models in grouped(lines).items()
        for model, model_rows in models.items()
    ]


def _field(value: object) -> Field:
    if value is None or (isinstance(value, int | float) and not isinstance(value, bool)):
        return Number(value, "")
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
