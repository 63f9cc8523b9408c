"""What the studies share: requests on copies of one trained run, and a file of their results."""

import json
import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

import fu_flower
from fu_flower.clients.node import Node
from fu_flower.data.simulated import simulate
from fu_flower.federation import ClientRouter
from fu_flower.ops.sweep.grid import Cell, cells
from fu_flower.settings import Flat, Settings, gather, gather_sweep, split_arguments
from fu_flower.settings.inputs import CASE
from fu_flower.stats.estimate import wilson_interval
from fu_flower.utils.errors import FuError
from fu_flower.utils.files import write_json

HERE = Path(__file__).parent
Row = dict[str, Any]
ONE_CORE: Flat = {"runtime": "inline", "engine.cores": 1, "engine.server-threads": 1}
_FIGURES = ("retained_acc", "forgotten_acc", "forgotten_acc_as_retained", "forgotten_acc_general")
_FIGURES += ("asr", "seconds")
PAPER_TRAINING = gather(HERE / "paper-training.toml", None)


def audited(
    trained: Path, leaver: str, variant: dict[str, object]
) -> tuple[fu_flower.Run, list[Row]]:
    """Forget `leaver` in a copy of `trained`, and return the copy and its audit's rows.

    All variants for one leaver use one copy, and so share its references.
    """
    copy = trained.with_name(f"{trained.name}-without-{leaver}")
    if not copy.exists():
        shutil.copytree(trained, copy)
    run = fu_flower.forget(copy, leaver, settings=variant, force=True)
    return run, fu_flower.audit(run, variant)["rows"]


def node_of(run: fu_flower.Run) -> Node:
    """Return a simulated node with the run's data, less what its requests exclude."""
    exclusions = ClientRouter(run.settings, run.path, run).exclusions
    return Node({"num-partitions": 1}, run.settings, run.record.input_spec, exclusions)


def dominant_client(settings: Settings, gone: Collection[str] = ()) -> str:
    """Return the client whose samples make up most of their classes, without those `gone`."""
    labels = {c: data.labels("train") for c, data in simulate(settings).items() if c not in gone}
    total = np.bincount(np.concatenate(list(labels.values())))
    return max(labels, key=lambda c: (np.bincount(labels[c])[labels[c]] / total[labels[c]]).mean())


def cells_with_dominant_leavers(preset: Path, values: Flat) -> list[Cell]:
    """Return the cells of a sweep, each with its federation's `dominant_client` as the leaver."""
    given, axes = gather_sweep(preset, values)
    axes.pop("forget.client", None)
    grid = []
    for cell in cells(given, axes):
        fixed = {
            key: [v for v in listed if (v[CASE] if key == CASE else v) == cell.place[key]]
            for key, listed in axes.items()
            if key in cell.place
        }
        grid += cells(given, axes | fixed | {"forget.client": [dominant_client(cell.settings)]})
    return grid


def outcome(rows: list[Row]) -> Row:
    """Return the verdicts of an audit's rows, and the figures of its three kinds of model."""
    original, *references, result = rows
    found = {"caught": original["verdict"] == "not-forgotten", "verdict": result["verdict"]}
    found |= {"reason": result["reasons"]["verdict"], "trace": result["metrics"]["trace"]}
    kinds = {"original": [original], "retrained": references, "student": [result]}
    for kind, own in kinds.items():
        names = (name for name in _FIGURES if own[0]["metrics"][name] is not None)
        found[kind] = {name: fmean(row["metrics"][name] for row in own) for name in names}
    return found | {"references": len(references)}


def kept(folder: Path, rows: Iterable[Row]) -> list[Row]:
    """Return the rows that `folder` keeps from an earlier run, or else measure and keep `rows`."""
    if not (path := folder / "rows.json").exists():
        write_json(path, list(rows))
    return list(json.loads(path.read_bytes()))


def save(name: str, results: list[Row]) -> None:
    """Write `results/<name>.json`, with four digits to a figure."""
    rounded = json.loads(json.dumps(results), parse_float=lambda text: round(float(text), 4))
    write_json(HERE / "results" / f"{name}.json", rounded)


def load(name: str) -> list[Row]:
    """Read what `save` wrote."""
    results: list[Row] = json.loads((HERE / "results" / f"{name}.json").read_bytes())
    return results


def print_table(header: list[str], rows: Iterable[Iterable[object]]) -> None:
    """Print a Markdown table."""
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |")
    print()


def mean_and_range(values: Sequence[float], digits: int = 1) -> str:
    """Return the mean of a few seeds' figures as text, with the lowest and the highest."""
    return f"{fmean(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def count_with_interval(count: int, total: int) -> str:
    """Return a count as text, with the 95% Wilson interval of its share."""
    low, high = wilson_interval(count / total, total)
    return f"{count} of {total} ({low:.0%} to {high:.0%})"


def run_command(main: Callable[[list[str], Flat], None]) -> None:
    """Call `main` with the command line's words and settings, and show an error as `fu` does."""
    words = [word for word in sys.argv[1:] if "=" not in word]
    try:
        main(words, split_arguments([word for word in sys.argv[1:] if "=" in word])[1])
    except FuError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
