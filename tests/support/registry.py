"""Three hospitals' tables of visits, as real sites or as one simulated source."""

import csv
import json
import random

from PIL import Image

import fu_flower
from fu_flower import Run
from support.internals import node_of, site_node, train_on
from support.sites import SiteGrid

SITES = ("east", "north", "west")
SETTINGS = {
    "device": "cpu",
    "model.name": "linear",
    "train.rounds": 1,
    "train.epochs": 1,
    "engine.cores": 1,
    "engine.server-threads": 1,
    "audit.retrainings": 1,
    "audit.features": 0,
    "audit.relearning-rounds": 0,
}


class Registry:
    """Each of 45 patients, numbered from 400, has two rows. A row's `marker` is its own."""

    def __init__(self, folder, is_real):
        self.folder, self.is_real, self.run = folder, is_real, folder / "run"
        self.rows, self._draw, self._markers = [], random.Random(0), iter(range(1, 10**6))
        for number in range(45):
            self.admit(SITES[number % 3], str(400 + number))

    def admit(self, site, patient, visits=2):
        rows = [
            {"site": site, "patient": patient, "marker": next(self._markers)}
            | {"dose": round(self._draw.gauss(n % 2, 1), 2), "label": "ny"[n % 2]}
            for n in range(visits)
        ]
        self.rows += rows
        return rows

    def of(self, patient):
        return [row for row in self.rows if row["patient"] == patient]

    def lines(self):
        return self.rows

    def save(self):
        lines = self.lines()
        for name in SITES if self.is_real else ["all"]:
            with (self.folder / f"{name}.csv").open("w", newline="") as file:
                writer = csv.DictWriter(file, list(lines[0]))
                writer.writeheader()
                writer.writerows(row for row in lines if name in ("all", row["site"]))

    @property
    def configs(self):
        places = ((site, self.folder / f"{site}.csv", self.folder / site) for site in SITES)
        listed = {"modules": "fu_flower.testing"}
        return [
            {"client": c, "data": str(d), "state": str(state)} | listed for c, d, state in places
        ]

    def train(self, **more):
        """Begin the run, or train one more round on the rows as they are now."""
        self.save()
        values = SETTINGS | {"data.columns": "client:site,group:patient"} | more
        if (self.run / "run.json").exists():
            values = {"train.rounds": Run.open(self.run).rounds + 1}
        if self.is_real:
            values |= {"runtime": "link", "sites.patience": 0}
            return train_on(SiteGrid(self.configs), self.run, values)
        values |= {"runtime": "inline", "data.source": str(self.folder / "all.csv")}
        return fu_flower.train(self.run, values, progress=False)

    def do(self, command, *arguments, **options):
        self.save()
        if self.is_real:
            options["grid"] = SiteGrid(self.configs)
        return getattr(fu_flower, command)(self.run, *arguments, progress=False, **options)

    def nodes(self):
        if self.is_real:
            staying = Run.open(self.run).staying
            return [site_node(self.run, c) for c in self.configs if c["client"] in staying]
        return [node_of(self.run)]

    def used(self):
        """Return the site and the marker of each row that the run uses now, in any split."""
        pairs = []
        for site, data in (item for node in self.nodes() for item in node.client_datasets.items()):
            for split in ("train", "validation", "test"):
                pairs += [(site, int(n)) for n in self.markers(data.read(split))]
        return sorted(pairs)

    def markers(self, dataset):
        return dataset.inputs[:, dataset.task.columns.index("marker"), 0]

    def held_out(self):
        """Return the site and the group of each row that the sites list as held out."""
        states = {site: node.state(site) for node in self.nodes() for site in node.client_datasets}
        lists = ((site, state / "decoded/held-out.json") for site, state in states.items())
        return sorted(
            (site, entry["group"])
            for site, path in lists
            if path.exists()
            for entry in json.loads(path.read_text())
        )


class Scans(Registry):
    """The same visits as image files, which lie in a folder for each site and patient."""

    def lines(self):
        """Write each file whose path is new, delete the others, and return the manifest's lines."""
        paths = [f"scans/{r['site']}/p{r['patient']}/{r['marker']}.png" for r in self.rows]
        stale = set(self.folder.glob("scans/*/*/*")) - {self.folder / path for path in paths}
        for file in stale:
            file.unlink()
        for path, row in zip(paths, self.rows, strict=True):
            if not (file := self.folder / path).exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                Image.new("L", (16, 16), row["marker"]).save(file)
        return [
            {"path": path} | {name: row[name] for name in ("site", "patient", "label")}
            for path, row in zip(paths, self.rows, strict=True)
        ]

    def train(self, **more):
        values = {"model.name": "fu_flower.testing:backbone", "data.partition": "natural"}
        return super().train(**values | more)

    def markers(self, dataset):
        return dataset.inputs[:, 0, 0, 0]


def marks(rows):
    return sorted((row["site"], row["marker"]) for row in rows)
