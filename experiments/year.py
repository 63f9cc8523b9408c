"""A year of new patients and tickets at four hospitals, against one training on what is left.

python experiments/year.py OUT HEART    run or resume, and print the table
python experiments/year.py              print it from results/

HEART is the folder of UCI's Heart Disease data. Each hospital is a site with a state of its own.
"""

import csv
import json
import random
import sys
from collections.abc import Container, Iterator
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

from own_data import HEART
from study import Row, kept, load, mean_and_range, print_table, save

import fu_flower
from fu_flower import client_app
from fu_flower.runtime.inline import InlineGrid
from fu_flower.settings import Flat
from fu_flower.store.keys import SealedKey

NAME = "year"
SEEDS = (0, 1, 2)
WAYS: dict[str, Flat] = {
    "SGD": {},
    "Closed form, `ridge.noise=0`": {"train.algorithm": "ridge", "ridge.noise": 0},
    "Closed form": {"train.algorithm": "ridge"},
}
COMMON: Flat = {"runtime": "own-app", "sites.patience": 0, "data.columns": "group:patient"}
COMMON |= {"device": "cpu", "engine.cores": 1, "engine.server-threads": 1}
FIRST, AWAY, LEAVER, NEWCOMER = "cleveland", "hungarian", "switzerland", "va"
MONTHLY_ROUNDS = 5
Patients = dict[str, list[list[str]]]


def heart(folder: Path) -> Patients:
    """Return each hospital's rows, with the diagnosis last."""
    files = {site: folder / f"processed.{site}.data" for site in (FIRST, AWAY, LEAVER, NEWCOMER)}
    rows = {site: csv.reader(file.read_text().splitlines()) for site, file in files.items()}
    return {s: [[*r[:-1], "disease" if int(r[-1]) else "healthy"] for r in rows[s]] for s in rows}


class Year:
    """The hospitals, which begin with half of their patients, and a run on them.

    Patients have ids such as `cleveland-17`, but each site's first two are just `1` and `2`.

    Attributes:
        erased: The patients for whom a ticket has come, as (site, id).
        exports: The export at the end of each month, after the first training's.
    """

    def __init__(self, folder: Path, patients: Patients, values: Flat) -> None:
        self.folder, self.run, self.values = folder, folder / "run", COMMON | values
        self.erased: set[tuple[str, str]] = set()
        self.exports: list[Path] = []
        self.online, self._rows = [FIRST, AWAY, LEAVER], {}
        for site, rows in patients.items():
            drawn = random.Random(f"{site} {values.get('seed')}").sample(rows, len(rows))
            names = ["1", "2", *(f"{site}-{n}" for n in range(2, len(rows)))]
            self._rows[site] = [[name, *row] for name, row in zip(names, drawn, strict=True)]
        self._admit(0, folder)

    def grid(self, folder: Path | None = None) -> InlineGrid:
        """Return the sites that are online."""
        root = folder or self.folder
        places = (
            (site, root / site / "patients.csv", root / site / "state") for site in self.online
        )
        configs = [{"client": s, "data": str(d), "state": str(state)} for s, d, state in places]
        return InlineGrid(
            client_app.app,
            [
                c | {"share-ridge": True, "share-scores": True, "secure-sums": False}
                for c in configs
            ],
        )

    @patch("fu_flower.client_app.release", lambda: None)  # The sites share one process here.
    def play(self) -> None:
        """Train, and then each month take new patients, train on, erase and export."""
        given = self.values | {"sites.expected": len(self.online)}
        fu_flower.train(self.run, given, grid=self.grid(), progress=False)
        self._export()
        for month in range(1, 13):
            self._admit(month, self.folder)
            self._events(month)
            more = {"train.rounds": fu_flower.Run.open(self.run).rounds + MONTHLY_ROUNDS}
            if "train.algorithm" not in self.values:
                fu_flower.train(self.run, more, grid=self.grid(), progress=False)
            elif AWAY in self.online:  # A closed form takes every member.
                fu_flower.train(self.run, grid=self.grid(), progress=False)
            to, grid = self.folder / "certificates", self.grid()
            fu_flower.erase(self.run, to, organisation="Heart network", grid=grid, progress=False)
            self._export()

    @patch("fu_flower.client_app.release", lambda: None)
    def afresh(self) -> fu_flower.Run:
        """Return a new run, in the folder `afresh`, on all that the year has left."""
        self._admit(12, root := self.folder / "afresh", self.erased)
        given = self.values | {"sites.expected": len(self.online)}
        return fu_flower.train(root / "run", given, grid=self.grid(root), progress=False)

    def _events(self, month: int) -> None:
        """Record the month's tickets, and let sites come and go."""
        match month:
            case 1:
                self._ticket("patient", FIRST, "train")
            case 2:
                self._ticket("tested only", AWAY, "test")
                fu_flower.add_ticket(self.run, "nobody", groups="nobody")
            case 3:
                self.online.append(NEWCOMER)
            case 4:
                fu_flower.add_ticket(self.run, "again", groups=min(self.erased)[1])
                fu_flower.add_ticket(self.run, "local number", groups="1")
            case 5:
                fu_flower.add_ticket(self.run, "local number", AWAY)
                self.erased.add((AWAY, "1"))
            case 6:
                self.online.remove(AWAY)
                self._ticket("while a site is away", NEWCOMER, "train")
            case 7:
                self.online.append(AWAY)
                fu_flower.add_ticket(self.run, "second thoughts", groups=f"{FIRST}-5")
                fu_flower.withdraw_ticket(self.run, "second thoughts")
            case 8:
                fu_flower.add_ticket(self.run, "hospital", LEAVER)
                self._ticket("beside the hospital", FIRST, "train")
            case 9:
                self.online.remove(LEAVER)
                fu_flower.add_ticket(self.run, "at all sites", groups="2", everywhere=True)
                self.erased |= {(site, "2") for site in self.online}
            case 10:
                fu_flower.add_ticket(self.run, "sample", FIRST, samples=f"{FIRST}-3 visit")
                self.erased.add((FIRST, f"{FIRST}-3"))
            case 11:
                for site in self.online:
                    self._ticket(f"patient at {site}", site, "train")

    def _ticket(self, name: str, site: str, split: str) -> None:
        """Record a ticket for one of a site's patients who is in `split`."""
        (ledger,) = (self.folder / site / "state").glob("ledgers/*.json")
        sealed = SealedKey.of(self.run)
        assert sealed
        key = sealed.opened()
        assert key
        there = {e[0] for e in json.loads(ledger.read_bytes())["entries"] if e[2] == split}
        patients = (row[0] for row in self._rows[site][6:] if (site, row[0]) not in self.erased)
        patient = next(p for p in patients if key.hashed("sample", f"{p} visit") in there)
        self.erased.add((site, patient))
        fu_flower.add_ticket(self.run, name, groups=patient)

    def _admit(self, month: int, root: Path, without: Container[tuple[str, str]] = ()) -> None:
        for site, rows in self._rows.items():
            (root / site).mkdir(parents=True, exist_ok=True)
            there = rows[: len(rows) * (12 + month) // 24]
            lines = ([f"{row[0]} visit", *row] for row in there if (site, row[0]) not in without)
            with (root / site / "patients.csv").open("w", newline="") as file:
                csv.writer(file).writerows([["id", "patient", *HEART], *lines])

    def _export(self) -> None:
        self.exports.append(self.folder / "exports" / str(len(self.exports)))
        fu_flower.export(self.run, self.exports[-1])


def measure(folder: Path, patients: Patients, way: str, seed: int) -> Iterator[Row]:
    """Yield the test accuracy at the end of a year, and that of a new run on the same data."""
    year = Year(folder, patients, WAYS[way] | {"seed": seed})
    year.play()
    after = fu_flower.evaluate(year.run, grid=year.grid(), progress=False)
    fresh = fu_flower.evaluate(year.afresh(), grid=year.grid(folder / "afresh"), progress=False)
    assert after["examples"] == fresh["examples"], "both have the same test data"
    figures = {"year": after["accuracy"], "afresh": fresh["accuracy"]}
    yield {"way": way, "seed": seed, "examples": after["examples"]} | figures


def print_tables(results: list[Row]) -> None:
    """Print each way's accuracy after the year and afresh, and the mean difference."""

    def line(way: str) -> list[str]:
        year, afresh = (
            [100 * r[k] for r in results if r["way"] == way] for k in ("year", "afresh")
        )
        return [
            way,
            mean_and_range(year),
            mean_and_range(afresh),
            f"{fmean(year) - fmean(afresh):+.1f}",
        ]

    print_table(["Training", "After the year", "Afresh", "Difference"], map(line, WAYS))


if __name__ == "__main__":
    if sys.argv[1:]:
        out, rows = Path(sys.argv[1]).absolute(), heart(Path(sys.argv[2]))
        each = [(out / f"{n}-{s}", rows, way, s) for n, way in enumerate(WAYS) for s in SEEDS]
        save(NAME, [row for own in each for row in kept(own[0], measure(*own))])
    print_tables(load(NAME))
