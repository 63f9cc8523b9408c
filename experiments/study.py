"""What the studies share: requests on copies of one trained run, and a file of their results."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import fu_flower
from fu_flower.files import write_json

HERE = Path(__file__).parent
Row = dict[str, Any]


def audited(
    trained: Path, leaver: str, variant: dict[str, object]
) -> tuple[fu_flower.Run, list[Row]]:
    """Forget `leaver` in a copy of `trained`, and return the copy and its audit's rows.

    All variants for one leaver use one copy, and so share its references.
    """
    copy = trained.with_name(f"{trained.name}-without-{leaver}")
    if not copy.exists():
        shutil.copytree(trained, copy)
    run = fu_flower.forget(copy, leaver, settings=variant)
    return run, fu_flower.audit(run, variant)["rows"]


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
