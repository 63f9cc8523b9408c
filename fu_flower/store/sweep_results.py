"""A sweep's `results.csv`, which has a line for each model, leaver and seed."""

import csv
import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from fu_flower.utils.errors import BadInput, describe

RESULTS_FILE = "results.csv"
Line = dict[str, Any]
_REQUIRED = ("seed", "leaver", "model", "role", "verdict")


def is_sweep(folder: Path) -> bool:
    """Return whether `fu sweep` wrote into `folder`."""
    marks = (folder / "cells", folder / RESULTS_FILE)
    return any(mark.exists() for mark in marks) and not (folder / "run.json").exists()


def read_lines(folder: Path, measures: Collection[str]) -> list[Line]:
    """Return the lines, with `measures` as numbers. One that is empty or absent is None.

    Raises:
        BadInput: The file is missing, or is not as `fu sweep` wrote it.
    """
    path = folder / RESULTS_FILE
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            header, *rows = (row for row in csv.reader(file) if row)
        if missing := [name for name in _REQUIRED if name not in header]:
            raise ValueError(f"it has no column {missing[0]!r}")
        if not rows or any(len(row) != len(header) for row in rows):
            raise ValueError("it is cut short, or its lines differ in length")
        lines = (dict(zip(header, row, strict=True)) for row in rows)
        return [line | {name: _number(line.get(name)) for name in measures} for line in lines]
    except (OSError, ValueError, csv.Error) as error:
        raise BadInput(
            f"{path} cannot be read ({describe(error)}). Repeat the `fu sweep`, which keeps its "
            "finished cells and writes that file again."
        ) from error


def grouped(lines: Sequence[Line]) -> dict[str, dict[str, list[Line]]]:
    """Return the lines by their settings and their model. A family of references is one model."""
    axes = list(lines[0])[: list(lines[0]).index("seed")]
    groups: dict[str, dict[str, list[Line]]] = {}
    for line in lines:
        is_reference = line["role"] == "reference"
        model = re.sub(r"-\d+$", "", line["model"]) if is_reference else line["model"]
        setting = " ".join(f"{key}={line[key]}" for key in axes)
        groups.setdefault(setting, {}).setdefault(model, []).append(line)
    return groups


def by_seed(lines: Sequence[Line], measure: str) -> list[float]:
    """Return the mean of each seed that has the measure. Its leavers share an original."""
    seeds: dict[str, list[float]] = {}
    for line in (line for line in lines if line[measure] is not None):
        seeds.setdefault(line["seed"], []).append(line[measure])
    return [fmean(values) for values in seeds.values()]


def _number(text: str | None) -> float | None:
    if text and not math.isfinite(float(text)):
        raise ValueError(f"{text!r} is no figure")
    return float(text) if text else None
