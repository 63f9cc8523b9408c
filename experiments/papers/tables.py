"""Write the tables of docs/reference/results/papers.md from the result files."""

import csv
import math
import re
import tomllib
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from statistics import fmean
from typing import Any

from fu_flower.store.audit_metrics import METRICS

HERE = Path(__file__).parent
PAGE = HERE.parents[1] / "docs/reference/results/papers.md"
RESULTS = HERE.parent / "results" / "papers"
_BLOCK = re.compile(r"(<!-- (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
_SHORT = {
    "retained_acc": "retained",
    "forgotten_acc": "leaver",
    "forgotten_acc_as_retained": "leaver as retained",
    "asr": "ASR",
    "domain_inconsistency": "DI",
    "mia_precision": "precision",
    "mia_recall": "recall",
}

Line = dict[str, str]
Layout = dict[str, Any]


def page() -> str:
    """Return the page with each marked block made anew."""
    return _BLOCK.sub(
        lambda block: block[1] + table(block[2]) + block[3],
        PAGE.read_text("utf-8"),
    )


def table(name: str, folder: Path = RESULTS) -> str:
    """Return a row for each setting and source, and a column for each model, from `folder`."""
    layout = tomllib.loads((HERE / "published.toml").read_text("utf-8"))[name]
    results = {form: _read(folder / form / f"{name}.csv") for form in ("full", "small")}
    judged = (line for lines in results.values() for line in lines if line["role"] == "unlearned")
    models = layout.get("models") or list(dict.fromkeys(line["model"] for line in judged))
    measures = " / ".join(_SHORT.get(m, m.replace("_", " ")) for m in layout["measures"])
    rows = [[measures, "", *(model.partition(": ")[0] for model in models)]]
    rows += _rows(layout, [model.rpartition(": ")[2].split("|") for model in models], results)
    if "models" not in layout:  # Many variants of a method read better downward.
        rows = [list(column) for column in zip(*rows, strict=True)]
        rows[:2] = [[f"{a} {b}".strip() for a, b in zip(*rows[:2], strict=True)]]
    lines = [f"| {' | '.join(row)} |\n" for row in rows]
    return "".join([lines[0], "|---" * len(rows[0]) + "|\n", *lines[1:]])


def _rows(
    layout: Layout, models: list[list[str]], results: dict[str, list[Line]]
) -> Iterator[list[str]]:
    def setting_of(line: Line) -> str:
        return "mean" if layout.get("mean") else line["setting"]

    paper, measures = layout.get("paper", {}), layout["measures"]
    ours = (setting_of(line) for lines in results.values() for line in lines)
    for setting in dict.fromkeys([*paper, *ours]):
        found = {}
        if setting in paper:
            found["paper"] = paper[setting] + [[]] * (len(models) - len(paper[setting]))
        for form, lines in results.items():
            if own := [line for line in lines if setting_of(line) == setting]:
                found[form] = [[_mean(own, names, m) for m in measures] for names in models]
                if layout.get("verdicts"):
                    found[f"{form}, `forgotten`"] = [_passes(own, names) for names in models]
        for position, (source, cells) in enumerate(found.items()):
            title = "" if position else layout.get("rows", {}).get(setting, setting)
            yield [title, source, *(c if isinstance(c, str) else _cell(c, measures) for c in cells)]


def _of(lines: list[Line], models: list[str]) -> list[Line]:
    return [line for line in lines if re.sub(r"(?<=reference)-\d+$", "", line["model"]) in models]


def _passes(lines: list[Line], models: list[str]) -> str:
    verdicts = [line["verdict"] for line in _of(lines, models) if line["role"] != "reference"]
    return f"{verdicts.count('forgotten')} of {len(verdicts)}" if verdicts else ""


def _mean(lines: list[Line], models: list[str], measure: str) -> float:
    values = [float(line[measure]) for line in _of(lines, models) if line.get(measure)]
    return fmean(values) * (100 if _is_rate(measure) else 1) if values else math.nan


def _cell(values: list[float], measures: list[str]) -> str:
    texts = [
        "-" if math.isnan(value) else f"{value:.{0 if _is_whole(value, measure) else 2}f}"
        for value, measure in zip_longest(values, measures, fillvalue=math.nan)
    ]
    return "/".join(texts).rstrip("/-") or "-"


def _is_whole(value: float, measure: Any) -> bool:
    return _is_rate(measure) or measure == "seconds" or value >= 100


def _is_rate(measure: str) -> bool:
    return measure in METRICS and METRICS[measure].unit == "rate"


def _read(path: Path) -> list[Line]:
    if not path.exists():
        return []
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
