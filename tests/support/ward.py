"""Three hospitals' patients in tables, and a run on them that takes tickets."""

import csv
import json
import random

import fu_flower
from fu_flower.store.keys import SealedKey
from support.sites import SiteGrid

SITES = ("east", "north", "west")
SETTINGS = {"device": "cpu", "train.rounds": 2, "train.epochs": 1, "model.name": "linear"}
SETTINGS |= {"engine.cores": 1, "engine.server-threads": 1, "audit.features": 0}


class Ward:
    """Patients have ids like `Roe-east-07`, and two visits. Every site has a patient `17`."""

    def __init__(self, folder, is_real=False, values=None, patients=30):
        self.folder, self.run, self.to = folder, folder / "run", folder / "certificates"
        self.is_real, self.online, self.rows = is_real, list(SITES), []
        for site in SITES:
            self.admit(site, "17", *(f"Roe-{site}-{n:02d}" for n in range(patients)))
        given = {"runtime": "inline", "data.source": folder / "all.csv"}
        given["data.columns"] = "client:hospital,group:patient"
        if is_real:
            given = {"runtime": "own-app", "data.columns": "group:patient"}
            given |= {"sites.expected": len(SITES), "sites.patience": 0}
        self.train(SETTINGS | given | (values or {}))

    def admit(self, site, *patients):
        for patient in patients:
            draw = random.Random(site + patient)
            for visit in range(2):
                dose, age = draw.gauss(0, 1), draw.gauss(0, 1)
                label = "ill" if dose + age > 0 else "well"
                self.rows.append([f"{site}/{patient}/{visit}", patient, dose, age, label, site])
        header = ["id", "patient", "dose", "age", "label", "hospital"]
        tables = {"all": [header, *self.rows]}
        tables[site] = [row[:-1] for row in tables["all"] if row[-1] in ("hospital", site)]
        for name, rows in tables.items():
            with (self.folder / f"{name}.csv").open("w", newline="") as file:
                csv.writer(file).writerows(rows)

    def grid(self):
        places = {s: (str(self.folder / f"{s}.csv"), str(self.folder / s)) for s in self.online}
        configs = [
            {"client": s, "data": data, "state": state} for s, (data, state) in places.items()
        ]
        return SiteGrid(configs) if self.is_real else None

    def train(self, values=None):
        return fu_flower.train(self.run, values, grid=self.grid(), progress=False)

    def add(self, ticket, clients=None, **named):
        return fu_flower.add_ticket(self.run, ticket, clients, **named)

    def erase(self, *arguments, **options):
        """Return the state of each ticket that was open."""
        done = fu_flower.erase(self.run, self.to, *arguments, grid=self.grid(), **options)
        return {ticket["ticket"]: ticket["state"] for ticket in done["tickets"]}

    def ticket(self, name):
        return next(t for t in fu_flower.list_tickets(self.run) if t["ticket"] == name)

    def facts(self, name):
        return fu_flower.verify(self.signed(name))["certificate"]

    def signed(self, name):
        return self.ticket(name)["certificate"].removesuffix(".html") + ".json"

    def patient(self, site, split, place=0):
        """Return one of a site's patients who is in that split."""
        path = next((self.folder / site).glob("ledgers/*.json"), self.run / "samples.json")
        there = {
            entry[0] for entry in json.loads(path.read_bytes())["entries"] if entry[2] == split
        }
        key = SealedKey.of(self.run).opened()
        rows = (row for row in self.rows if row[-1] == site and row[1] != "17")
        return list(dict.fromkeys(r[1] for r in rows if key.hashed("sample", r[0]) in there))[place]

    @property
    def opened(self):
        return fu_flower.Run.open(self.run)
