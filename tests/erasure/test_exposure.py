"""Tries to work an erased record out of what the server and the other sites hold or are sent."""

import csv
import json
import shutil
from itertools import permutations

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support.internals import node_of, train_on
from support.runs import LIGHT, ROOT, places
from support.sample_data import HOSPITALS, write_scans, write_tables

import fu_flower
from fu_flower import Run, client_app
from fu_flower.federation.protocol import Profiles, QueryReply
from fu_flower.runtime.inline import InlineGrid
from fu_flower.zerofu.moments import FixedFeatures, measure

STORED = ROOT / "tests/formats/2"
TABLE = {"data.columns": "group:patient", "model.name": "linear", "forget.method": "retrain"}
TABLE |= {"runtime": "link", "sites.patience": 0, "train.rounds": 1, "audit.retrainings": 1}
SCANS = LIGHT | {"data.columns": "client:hospital,group:patient", "data.partition": "natural"}
SCANS |= {"forget.method": "zerofu", "train.rounds": 1}


class Overheard(InlineGrid):
    """Keeps the tensors of each reply to a query, and each reply's label counts."""

    def __init__(self, configs):
        super().__init__(client_app.app, configs)
        self.tensors, self.labels = [], []

    def pull_messages(self, message_ids):
        replies = super().pull_messages(message_ids)
        for reply in replies:
            if reply.metadata.message_type == "query.method":
                self.tensors += QueryReply.unpack(reply.content).tensors.values()
            if reply.metadata.message_type == "query.describe":
                profiles = Profiles.unpack(reply.content).profiles
                self.labels += [(name, profile.labels) for name, profile in profiles.items()]
        return replies


def rows_of(table):
    with table.open(newline="") as file:
        return list(csv.DictReader(file))


def doses(tables, patient):
    rows = (row for name in HOSPITALS for row in rows_of(tables / f"{name}.csv"))
    return [float(row["dose"]) for row in rows if row["patient"] == patient]


def tensors_below(folder, *patterns):
    """Return all that is stored but trained weights: a model's scaling, and any other tensor."""
    files = [
        load_file(path) for p in patterns or ["*"] for path in folder.rglob(f"{p}.safetensors")
    ]
    return [
        value
        for file in files
        for name, value in file.items()
        if "head.weight" not in file or name.startswith("scaling.")
    ]


def is_in_a_difference(tensors, total):
    """Return whether two tensors of one shape differ by `total` anywhere, as two sums would."""
    return any(
        ((one.double() - other.double() - total).abs() < 1e-5).any()
        for one, other in permutations(tensors, 2)
        if one.shape == other.shape
    )


def is_in_two_means(tensors, total, rows):
    """Return whether two tensors are the means of some rows with and without `rows` of them."""
    counts = torch.arange(rows + 1, 121, dtype=torch.float64)
    return any(
        ((counts * one[1].item() - (counts - rows) * other[1].item() - total).abs() < 1e-4).any()
        for one, other in permutations((t for t in tensors if t.shape == (3,)), 2)
    )


def test_both_attacks_give_the_erased_doses_from_a_run_of_format_2(tmp_path):
    erased = doses(write_tables(tmp_path), "P25")
    held = tensors_below(STORED / "sites")
    assert is_in_a_difference(held, sum(erased))
    assert is_in_two_means(held, sum(erased), len(erased))


def test_its_conversion_drops_the_sums_and_its_purge_what_else_shows_them(tmp_path):
    stored, tables = shutil.copytree(STORED, tmp_path / "2"), write_tables(tmp_path / "tables")
    run, erased = stored / "sites", doses(tables, "P25")
    (cached := stored / "states/west/features/ridge-0.safetensors").parent.mkdir()
    cached.write_bytes(b"rows, scaled by the exact means")
    fu_flower.report(run)
    assert not is_in_a_difference(tensors_below(run), sum(erased))
    fu_flower.purge(run, grid=Overheard(site_configs(tables, stored / "states")))
    assert not is_in_two_means(tensors_below(run), sum(erased), len(erased))
    assert not cached.exists()
    for path in run.rglob("audit.json"):
        rows = json.loads(path.read_text())["rows"]
        assert not any(row["metrics"]["weight_distance"] for row in rows)


def site_configs(tables, states, **policy):
    return [
        {"client": name, "data": str(tables / f"{name}.csv"), "state": str(states / name)} | policy
        for name in HOSPITALS
    ]


def erase_one_row(folder, dose, method):
    """Train at three sites and erase the one row of P20. Return all that is seen on the way."""
    tables = write_tables(folder / "tables")
    for name in HOSPITALS:
        rows = [row | {"split": "train"} for row in rows_of(tables / f"{name}.csv")]
        rows[-4:] = [row | {"split": "test"} for row in rows[-4:]]
        if name == "north":
            rows[:2] = [rows[0] | {"dose": dose}]
        with (tables / f"{name}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
    grid, run = Overheard(site_configs(tables, folder / "states")), folder / "run"
    # By name, the row's place in the order would follow its value, and so would the weights.
    train_on(grid, run, TABLE | {"forget.method": method, "data.split": "stratified"})
    seen = tensors_below(folder)
    fu_flower.export(run, folder / "before")
    fu_flower.forget(run, groups="P20", grid=grid)
    fu_flower.export(run, folder / "after")
    seen += tensors_below(folder)
    fu_flower.purge(run, grid=grid)
    return [*seen, *tensors_below(folder), *grid.tensors]


@pytest.mark.parametrize("method", ["retrain", "ridge"])
def test_no_sum_scale_export_cache_or_reply_gives_an_erased_row(method, tmp_path):
    seen = {dose: erase_one_row(tmp_path / str(dose), dose, method) for dose in (12.345, 2.5e5)}
    assert not is_in_a_difference(seen[12.345], 12.345)
    assert not is_in_two_means(seen[12.345], 12.345, 1)
    # No other attack can work either, since all of it is the same for another value.
    one, other = ({value.numpy().tobytes() for value in tensors} for tensors in seen.values())
    assert one == other
    log = (tmp_path / "12.345/states/north/sent.jsonl").read_text()
    assert "share-scales" in log


def test_sites_that_keep_their_scales_still_train(tmp_path, caplog):
    configs = site_configs(write_tables(tmp_path), tmp_path / "states", **{"share-scales": False})
    run = train_on(grid := Overheard(configs), tmp_path / "run", TABLE)
    assert (grid.tensors, run.model().is_finite()) == ([], True)
    assert "logarithmic scale" in caplog.text


@pytest.fixture
def scans(tmp_path):
    """A run that is prepared for ZeroFU, and a scan that it trained on."""
    source = write_scans(tmp_path / "scans")
    rows = [[*row.values()][:3] for row in rows_of(source / "scans.csv")]
    with (source / "scans.csv").open("w", newline="") as file:
        shared = ([path, label, HOSPITALS[n % 4 == 0]] for n, (path, label, _) in enumerate(rows))
        csv.writer(file).writerows([["path", "label", "hospital"], *shared])
    values = SCANS | {"data.source": str(source), "data.columns": "client:hospital"}
    run = fu_flower.train(tmp_path / "run", values)
    return run.path, next(name for name, place in places(run).items() if place == ("east", "train"))


def moments_of(run):
    return {path: load_file(path) for path in run.glob("moments/*/*.safetensors")}


def test_a_request_asks_for_no_moments_and_later_ones_do_not_give_the_image(scans):
    run, scan = scans
    before, samples = moments_of(run), node_of(run).samples("east", "train")
    row = list(node_of(run).client_data("east").ids("train")).index(scan)
    image, label = samples["image"][row], int(samples["label"][row])
    fu_flower.forget(run, samples=scan, method="retrain")
    (old,) = (moments for path, moments in before.items() if not path.exists())
    assert moments_of(run).keys() < before.keys()
    fu_flower.train(run, {"train.rounds": 2})
    (new,) = (moments for path, moments in moments_of(run).items() if path not in before)

    def error(after):
        """Return how far the image that two versions give is from the erased one, of 255."""
        count = int(old["counts"][label])
        means = [moments["mean"][label, : image.numel()].double() for moments in (old, after)]
        pixels = (count * means[0] - (count - 1) * means[1] + 1) * 127.5
        return float((pixels - image.flatten()).abs().mean())

    rest = torch.arange(len(samples["label"])) != row
    features = FixedFeatures(Run.open(run).record.architecture)
    of_all_the_rest = measure(features, samples["image"][rest], samples["label"][rest])._asdict()
    assert error(of_all_the_rest) < 3
    assert error(new) > 60


def test_label_counts_do_not_give_the_erased_label(scans):
    run, scan = scans
    before = Run.open(run).label_counts()
    grid = Overheard([{"partition-id": 0, "num-partitions": 1}])
    fu_flower.forget(run, samples=scan, method="retrain", grid=grid)
    after = Run.open(run).stored_label_counts()
    assert len(after) == len(before)
    sent = [labels for name, labels in grid.labels if name != "north" and labels]
    stored = [row for version, row in after.items() if version.client == "east"]
    assert sent
    for counts in [*stored, *(list(labels.values()) for labels in sent)]:
        assert set(counts) <= {16, 32}
        assert np.abs(np.subtract(before["east"], counts)).sum() > 1
