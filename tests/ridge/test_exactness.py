"""After any requests and additions, a closed-form model is that of a fresh training, to the bit."""

import csv
import random
import shutil
from itertools import count

import pytest
from PIL import Image
from support.clinic import Clinic
from support.closed_form import RIDGE, pooled
from support.internals import train_on
from support.kills import killed_at
from support.runs import everything_below, model_hash, places
from support.sites import SiteGrid

import fu_flower
from fu_flower import Run
from fu_flower.clients import ridge as at_clients
from fu_flower.ridge.sums import rounded

EXACT = RIDGE | {"ridge.noise": 0}


class Hospitals:
    """Tables of visits, as real sites or as one simulated source. `erased` rows stay in them."""

    def __init__(self, folder, is_real, rng):
        self.folder, self.is_real, self.rng, self.run = folder, is_real, rng, folder / "run"
        self.rows, self.erased, self.sites = [], [], ["east", "north", "south", "west"]
        self.classes, self.numbers = list("abcd"), count()
        for site in self.sites * 25:
            self.admit(site)

    @property
    def left(self):
        return [row for row in self.rows if row not in self.erased]

    def admit(self, site, unit=1):
        patient = f"P{next(self.numbers)}"
        for _ in range(self.rng.randint(1, 3)):
            label = self.rng.choice(self.classes)
            row = {"site": site, "patient": patient, "id": f"V{next(self.numbers)}", "label": label}
            doses = {f"dose{n}": self.rng.gauss(n == "abcd".index(label), 0.5) for n in range(4)}
            self.rows.append(row | {name: round(unit * dose, 2) for name, dose in doses.items()})

    def write(self, folder, rows):
        """Write the tables, and return the grid of real sites."""
        folder.mkdir(exist_ok=True)
        for name in ["all", *self.sites]:
            with (folder / f"{name}.csv").open("w", newline="") as file:
                writer = csv.DictWriter(file, list(rows[0]))
                writer.writeheader()
                writer.writerows(row for row in rows if name in ("all", row["site"]))
        files = ((site, folder / f"{site}.csv", folder / site) for site in self.sites)
        configs = [{"client": c, "data": str(d), "state": str(s)} for c, d, s in files]
        configs = [config | {"share-ridge": True} for config in configs]
        return SiteGrid(configs) if self.is_real else None

    def train(self, folder, rows):
        values = EXACT | {"ridge.width": 48, "data.columns": "client:site,group:patient"}
        if grid := self.write(folder, rows):
            return train_on(grid, folder / "run", values | {"runtime": "x", "sites.patience": 0})
        values |= {"runtime": "inline", "data.source": str(folder / "all.csv")}
        return fu_flower.train(folder / "run", values, progress=False)

    def do(self, command, **targets):
        grid = self.write(self.folder, self.rows)
        getattr(fu_flower, command)(self.run, grid=grid, progress=False, **targets)

    def step(self, kind):
        if kind in ("add", "join"):
            self.sites += [f"new{next(self.numbers)}"] * (kind == "join" and self.is_real)
            for _ in range(12):  # Doses in another unit change the scales.
                self.admit(self.sites[-1], unit=self.rng.choice([1, 20]))
            return self.train(self.folder, self.rows)
        if kind == "purge":
            return self.do("purge") if Run.open(self.run).record.requests else None
        column = {"groups": "patient", "samples": "id", "classes": "label", "clients": "site"}[kind]
        name = self.rng.choice(self.left)[column]
        self.erased += [row for row in self.rows if row[column] == name]
        if kind == "groups" and self.rng.random() < 0.5:  # The site has deleted them already.
            self.rows = [row for row in self.rows if row[column] != name]
        self.do("forget", **{kind: name})
        self.sites = [site for site in self.sites if site != name]
        self.classes = [label for label in self.classes if label != name]
        return None


@pytest.mark.parametrize(("seed", "is_real"), [(0, False), (1, True), (2, False), (3, False)])
def test_any_sequence_ends_as_a_fresh_training_on_what_remains(seed, is_real, tmp_path):
    rng = random.Random(seed)
    hospitals = Hospitals(tmp_path, is_real, rng)
    steps = ["groups", "groups", "samples", "classes", "clients", "add", "join", "purge", "purge"]
    rng.shuffle(steps)
    scales = {str(hospitals.train(tmp_path, hospitals.rows).model().weights["scaling.factor"])}
    for number, kind in enumerate(steps):
        hospitals.step(kind)
        fresh = hospitals.train(tmp_path / f"fresh-{number}", hospitals.left)
        assert model_hash(hospitals.run) == model_hash(fresh), steps[: number + 1]
        scales.add(str(fresh.model().weights["scaling.factor"]))
    assert len(scales) > 1


@pytest.fixture
def clinic(tmp_path):
    clinic = Clinic(tmp_path / "data", patients=60)
    kept = ("runtime", "data.source", "data.partition", "data.columns")
    clinic.settings = EXACT | {key: clinic.settings[key] for key in kept}
    return clinic


def trained_on(clinic, run, split="train"):
    where = places(run)
    return list({row[3]: 0 for row in clinic.rows if where.get(row[0], "  ")[1] == split})


def fresh_hash(clinic, folder):
    return model_hash(fu_flower.train(folder, clinic.settings, progress=False))


def test_a_request_needs_no_file_and_encodes_nothing_even_after_a_purge(
    clinic, tmp_path, cache, monkeypatch
):
    run = fu_flower.train(tmp_path / "run", clinic.settings).path
    before, _ = pooled(run)
    with monkeypatch.context() as patch:
        patch.setattr(at_clients, "received_network", lambda *_: pytest.fail("it encoded"))
        patch.setattr("fu_flower.data.readers.images.to_pixels", lambda *_: pytest.fail("decoded"))
        for patient in trained_on(clinic, run)[:2]:
            pixels = clinic.pixels(clinic.paths(patient))
            clinic.delete(clinic.paths(patient))
            fu_flower.purge(fu_flower.forget(run, groups=patient))
        fu_flower.forget(run, classes="digit 1")
    stored = everything_below(run, cache)
    rows = [{row.numpy().tobytes() for row in rounded(f)} for f in (before, pooled(run)[0])]
    assert all(row in stored for row in rows[1])
    assert not any(secret in stored for secret in (*(rows[0] - rows[1]), *pixels))
    assert b'"gram"' in everything_below(cache)
    assert b'"gram"' not in everything_below(run)
    clinic.delete([row[0] for row in clinic.rows if row[1] == "digit 1"])
    assert model_hash(run) == fresh_hash(clinic, tmp_path / "fresh")


@pytest.mark.parametrize("split", ["train", "validation"])
def test_the_only_colour_image_takes_its_channels_with_it(split, clinic, tmp_path):
    patient = trained_on(clinic, fu_flower.train(tmp_path / "grey", clinic.settings), split)[0]
    Image.new("RGB", (16, 16), "red").save(clinic.folder / clinic.paths(patient)[0])
    run = fu_flower.train(tmp_path / "run", clinic.settings)
    assert run.architecture().channels == 3
    fu_flower.forget(run, groups=patient)
    clinic.delete(clinic.paths(patient))
    assert model_hash(run) == fresh_hash(clinic, tmp_path / "fresh")


@pytest.mark.parametrize("step", range(2, 20, 3))
def test_a_kill_loses_nothing_and_leaves_no_erased_row(step, clinic, tmp_path, cache):
    with killed_at(step):
        fu_flower.train(tmp_path / "run", clinic.settings, progress=False)
    run = fu_flower.train(tmp_path / "run", clinic.settings | {"ridge.noise": 1}).path
    assert model_hash(run) == fresh_hash(clinic, tmp_path / "first")
    before, patient = pooled(run)[0], trained_on(clinic, run)[0]
    with killed_at(step // 2):
        fu_flower.forget(run, groups=patient, settings={"ridge.noise": 0})
    fu_flower.purge(fu_flower.forget(run, groups=patient, settings={"ridge.noise": 0}))
    rows = [{row.numpy().tobytes() for row in rounded(f)} for f in (before, pooled(run)[0])]
    assert not any(row in everything_below(cache) for row in rows[0] - rows[1])
    clinic.delete(clinic.paths(patient))
    assert model_hash(run) == fresh_hash(clinic, tmp_path / "fresh")


def test_damaged_or_lost_sums_are_made_again(clinic, tmp_path, cache):
    run = fu_flower.train(tmp_path / "run", clinic.settings).path
    one, two, three = sorted(cache.glob("clients/*/kept/*-train"))
    for path in one.glob("*.safetensors"):
        path.write_bytes(path.read_bytes()[:-9])
    (two / "index.json").write_text("{")
    shutil.rmtree(three)
    fu_flower.forget(run, groups=(patient := trained_on(clinic, run)[0]))
    clinic.delete(clinic.paths(patient))
    assert model_hash(run) == fresh_hash(clinic, tmp_path / "fresh")


def test_the_method_gives_another_run_the_same_head(clinic, tmp_path):
    values = {"train.algorithm": "fedavg", "train.rounds": 1, "train.prepare-for": "ridge"}
    run = fu_flower.train(tmp_path / "run", clinic.settings | values | {"ridge.noise": None})
    fu_flower.forget(run, groups=(patient := trained_on(clinic, run)[0]), method="ridge")
    clinic.delete(clinic.paths(patient))
    fresh = fu_flower.train(tmp_path / "fresh", clinic.settings).model()
    assert Run.open(run).model().weights["head.weight"].equal(fresh.weights["head.weight"])
    with pytest.raises(fu_flower.BadInput, match="solved in closed form"):
        fu_flower.forget(run, "west", "not")


def test_ray_gives_the_same_bits(clinic, tmp_path):
    values = clinic.settings | {"ridge.width": 600, "engine.cores": 2, "engine.server-threads": 2}
    runs = [
        fu_flower.train(tmp_path / runtime, values | {"runtime": runtime})
        for runtime in ("inline", "simulation")
    ]
    patient = trained_on(clinic, runs[0])[0]
    assert len({model_hash(fu_flower.forget(run, groups=patient)) for run in runs}) == 1
