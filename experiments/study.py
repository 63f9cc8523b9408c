"""What the studies share: requests on copies of one trained run, and a file of their results."""

import json
import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import fu_flower
from fu_flower.settings import Flat, gather, split_arguments
from fu_flower.stats.estimate import wilson_interval
from fu_flower.utils.errors import FuError
from fu_flower.utils.files import write_json

HERE = Path(__file__).parent
Row = dict[str, Any]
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
