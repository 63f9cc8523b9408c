"""How long `fu erase` takes for many tickets in one batch, against one."""

import csv
import os
import random
import shutil
import time
from pathlib import Path
from unittest.mock import patch

from study import ONE_CORE, print_table

import fu_flower

SITES, PATIENTS, TICKETS = 4, 20_000, 1000
TRAINING = ONE_CORE | {"data.columns": "client:hospital,group:patient", "train.rounds": 20}


def batch(values: dict[str, object], folder: Path) -> None:
    """Time `fu erase` for one ticket and for `tickets=N`, on copies of one run on a table."""
    settings, draw = TRAINING | values, random.Random(0)
    many = int(str(settings.pop("tickets", TICKETS)))
    patients = [f"P-{n}" for n in range(int(str(settings.pop("patients", PATIENTS))))]
    rows: list[list[object]] = [["hospital", "patient", *"abcdefgh", "label"]]
    for n, patient in enumerate(patients * 2):
        cells = [round(draw.gauss(0, 1), 3) for _ in range(8)]
        rows.append([f"site-{n % SITES}", patient, *cells, "ill" if sum(cells) > 0 else "well"])
    own = {"XDG_CONFIG_HOME": str(folder / "config")}
    with patch.dict(os.environ, own):
        given = settings | {"data.source": _written(folder / "patients.csv", rows)}
        run = fu_flower.train(folder / "run", given, progress=False)
        # The one ticket must cost a retraining, so its patient is any whose plan says so.
        plans = (fu_flower.erase_plan(run, ticket="T", groups=p, progress=False) for p in patients)
        first = next(n for n, plan in enumerate(plans) if plan["rounds"])
        times = [_timed(run.path, patients[first:][:count]) for count in (1, many)]
    print_table(
        ["Tickets", "Seconds", "Of those, retraining", "Ratio"],
        (
            [f"{count:,}", f"{whole:.0f}", f"{retraining:.0f}", f"{whole / times[0][0]:.2f}"]
            for count, (whole, retraining) in zip((1, many), times, strict=True)
        ),
    )


def _timed(trained: Path, patients: list[str]) -> tuple[float, float]:
    """Return the seconds from a table of tickets to their certificates, and the retraining's."""
    run = shutil.copytree(trained, trained.with_name(f"run-{len(patients)}"))
    rows: list[list[object]] = [[f"T-{n}", patient] for n, patient in enumerate(patients)]
    table, began = (
        _written(run.with_suffix(".csv"), [["ticket", "group"], *rows]),
        time.perf_counter(),
    )
    fu_flower.add_tickets(run, table)
    done = fu_flower.erase(run, run.with_name(f"{run.name}-certificates"), progress=False)
    seconds = time.perf_counter() - began
    assert [ticket["state"] for ticket in done["tickets"]] == ["closed"] * len(patients)
    return seconds, fu_flower.Run.open(run).card().seconds


def _written(path: Path, rows: list[list[object]]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path
