"""Run the papers' presets, and print each table beside the published figures.

    python experiments/papers/run.py OUT small|full [PAPER[/PRESET]...] [KEY=VALUE...]

Presets share the trainings and results in OUT, and an interrupted run resumes. It first says how
long the training will take. The figures go to OUT/results, laid out as experiments/results/papers.
"""

import csv
import sys
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[1]))

from papers import tables
from study import cells_with_dominant_leavers, run_command

import fu_flower
from fu_flower.cli.tables.research import sweep_cost
from fu_flower.ops.sweep.cost import cost
from fu_flower.ops.sweep.grid import Cell, cells
from fu_flower.ops.sweep.results import lines_of
from fu_flower.ops.sweep.work import result_of, work_through
from fu_flower.settings import Flat, gather_sweep
from fu_flower.store.audit_schema import CellComparison
from fu_flower.utils.display import showing_progress
from fu_flower.utils.errors import BadInput, unknown

HERE = Path(__file__).parent
FORMS = {"small": "*/small/*.toml", "full": "*/*.toml"}
PICTURE = "zerofu/figure-5"
_KEPT = (
    *("seed", "leaver", "model", "role", "verdict", "trace", "retained_acc", "forgotten_acc"),
    *("forgotten_acc_as_retained", "asr", "domain_inconsistency", "mia_precision", "mia_recall"),
    *("weight_distance", "seconds", "rounds"),
    *(f"{kind}_{name}" for kind in ("image", "real") for name in ("mse", "psnr", "ssim")),
)


def presets(form: str) -> dict[str, Path]:
    """Return the presets of one form, by names such as `zerofu/table-1`."""
    paths = sorted(path for path in HERE.glob(FORMS[form]) if path.stem != "common")
    return {f"{path.relative_to(HERE).parts[0]}/{path.stem}": path for path in paths}


def figures(grid: list[Cell], out: Path) -> list[dict[str, Any]]:
    """Work through a preset's cells, and return a line for each model."""
    lines = []
    work_through(grid, out)
    for cell in grid:
        comparison = CellComparison.read(result_of(cell, out))
        place = (f"{v}" for key, v in cell.place.items() if key not in ("seed", "forget.client"))
        own = {"setting": " ".join(place)}
        for line in lines_of(cell, comparison):
            layers = comparison.layers.get(line["model"], {})
            backbone = [apart for name, apart in layers.items() if name.startswith("backbone")]
            ends = {"first_layer": next(iter(backbone), None), "head": layers.get("head")}
            lines.append(own | {key: line[key] for key in _KEPT} | ends)
    return lines


def save(lines: list[dict[str, Any]], path: Path) -> None:
    """Write the columns that hold anything, with four digits to a figure."""
    names = [name for name in lines[0] if any(line[name] is not None for line in lines)]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, names, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        for line in lines:
            writer.writerow(
                {k: round(v, 4) if isinstance(v, float) else v for k, v in line.items()}
            )


def grid_of(form: str, name: str, preset: Path, values: Flat) -> list[Cell]:
    """Return a preset's cells."""
    if form == "small" and name.startswith("zerofu/"):
        return cells_with_dominant_leavers(preset, values)
    return cells(*gather_sweep(preset, values))


def main(words: list[str], values: Flat) -> None:
    """Run the presets that are named, or all."""
    if len(words) < 2 or words[1] not in FORMS:
        raise BadInput(str(__doc__))
    out, form, known, chosen = Path(words[0]).absolute(), words[1], presets(words[1]), {}
    for word in words[2:] or known:
        if not (found := {n: p for n, p in known.items() if word in (n, n.partition("/")[0])}):
            raise unknown("preset", word, known, most=30)
        chosen |= found
    grids = {name: grid_of(form, name, chosen[name], values) for name in chosen if name != PICTURE}
    for paper in dict.fromkeys(name.partition("/")[0] for name in grids):
        own = {c.key: c for name, grid in grids.items() if name.startswith(paper) for c in grid}
        print(f"{paper}: {sweep_cost(cost(list(own.values()), out / form / paper / 'sweep'))}")
    for name, preset in chosen.items():
        print(f"\n{name}\n", flush=True)
        if name == PICTURE:
            print(fu_flower.run(out / form / name, values, preset=preset).path / "report.html")
            continue
        with showing_progress():
            lines = figures(grids[name], out / form / name.partition("/")[0] / "sweep")
        save(lines, out / "results" / form / f"{name}.csv")
        print(tables.table(name, out / "results"), flush=True)


if __name__ == "__main__":
    run_command(main)
