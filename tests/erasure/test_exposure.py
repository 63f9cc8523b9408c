"""Tries to work an erased record out of what the server and the other sites hold or are sent."""

import csv
import json
import shutil
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support.internals import node_of, train_on
from support.runs import LIGHT, ROOT, places
from support.sample_data import HOSPITALS, write_scans, write_tables
from support.sites import SiteGrid

import fu_flower
from fu_flower import Run
from fu_flower.clients.noisy_counts import noisy_counts
from fu_flower.data.client_dataset import ClientDataset
from fu_flower.data.source import Column
from fu_flower.federation import protocol
from fu_flower.federation.protocol import MetricsReply, Profiles, QueryReply
from fu_flower.store.layout import OPTIMISER_STATE
from fu_flower.zerofu.moments import AllFeatures, measure

AUDITS = protocol.EVALUATE_MEMBER.name, protocol.EVALUATE_LEAVER.name
STORED = ROOT / "tests/formats/2"
DEFAULTS = {"data.columns": "group:patient", "runtime": "link", "sites.patience": 0}
DEFAULTS |= {"train.rounds": 1}
TABLE = DEFAULTS | {"model.name": "linear", "forget.method": "retrain", "audit.retrainings": 1}
SCANS = LIGHT | {"data.columns": "client:hospital,group:patient", "data.partition": "natural"}
SCANS |= {"forget.method": "zerofu", "train.rounds": 1}


class Overheard(SiteGrid):
    """Keeps the tensors of each reply to a query, and the label counts in any reply."""

    def __init__(self, configs):
        super().__init__(configs)
        self.tensors, self.labels = [], []

    def pull_messages(self, message_ids):
        replies = super().pull_messages(message_ids)
        for reply in replies:
            if reply.metadata.message_type == "query.method":
                self.tensors += QueryReply.unpack(reply.content).tensors.values()
            if reply.metadata.message_type == "query.describe":
                profiles = Profiles.unpack(reply.content).profiles
                self.labels += [(name, profile.labels) for name, profile in profiles.items()]
            if reply.metadata.message_type in AUDITS:
                summaries = MetricsReply.unpack(reply.content).by_client
                self.labels += [(name, summary.labels) for name, summary in summaries.items()]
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


def erase_one_row(folder, dose, values):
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
    grid, run = (
        Overheard(site_configs(tables, folder / "states", **{"share-scales": True})),
        folder / "run",
    )
    train_on(grid, run, values)
    # The server's momentum is a difference of trained weights. The request deletes it.
    momentum = {t.numpy().tobytes() for t in tensors_below(run / "checkpoints" / OPTIMISER_STATE)}
    seen = [t for t in tensors_below(folder) if t.numpy().tobytes() not in momentum]
    fu_flower.export(run, folder / "before")
    fu_flower.forget(run, groups="P20", grid=grid)
    fu_flower.export(run, folder / "after")
    seen += tensors_below(folder)
    fu_flower.purge(run, grid=grid)
    return [*seen, *tensors_below(folder), *grid.tensors]


@pytest.mark.parametrize(
    "values",
    [DEFAULTS, TABLE | {"data.split": "stratified"}, TABLE | {"forget.method": "ridge"}],
    ids=["defaults", "stratified", "ridge"],
)
def test_no_sum_scale_export_cache_or_reply_gives_an_erased_row(values, tmp_path):
    seen = {dose: erase_one_row(tmp_path / str(dose), dose, values) for dose in (12.345, 2.5e5)}
    assert not is_in_a_difference(seen[12.345], 12.345)
    assert not is_in_two_means(seen[12.345], 12.345, 1)
    # Like most rows, neither is drawn for the scales. So all is the same, and no attack can work.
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
    features = AllFeatures(Run.open(run).record.architecture, {})
    of_all_the_rest = measure(features, samples["image"][rest], samples["label"][rest])._asdict()
    assert error(of_all_the_rest) < 3
    assert error(new) > 60
    noisy = torch.tensor(Run.open(run).label_counts()["east"])
    assert new["counts"].tolist() == (noisy[new["classes"]] // 2).tolist()


def test_all_label_counts_after_a_request_are_one_noisy_row(scans):
    run, scan = scans
    before = Run.open(run).label_counts()
    grid = Overheard([{"partition-id": 0, "num-partitions": 1}])
    fu_flower.forget(run, samples=scan, method="retrain", grid=grid)
    audit = fu_flower.audit(run, {"audit.retrainings": 0}, grid=grid)
    after = Run.open(run).stored_label_counts()
    (stored,) = (row for version, row in after.items() if version.client == "east")
    assert np.abs(np.subtract(before["east"], stored)).sum() > 1
    sent = [labels for name, labels in grid.labels if name != "north" and labels]
    assert {type(labels) for labels in sent} == {dict, list}  # From the request, and the audit.
    assert all([*(c.values() if isinstance(c, dict) else c)] == stored for c in sent)
    details = json.loads((run / audit["details"] / "details.json").read_text())
    assert details["labels"]["east"] == stored


@pytest.mark.parametrize("is_grouped", [False, True], ids=["one sample", "a person of four"])
def test_noisy_counts_beside_the_exact_ones_hardly_tell_a_label(is_grouped, clinic, run):
    """Each class has 24 samples, at which a power of two would step down for a person."""
    data, size = node_of(run).client_data("east"), 4 if is_grouped else 1
    rng, rows, right = np.random.default_rng(0), np.arange(48), 0
    labels, people = Column.of(rows // 24), Column.of(rows // size)
    for _ in range(400):
        pixels = rng.integers(0, 255, (48, *data.dataset.inputs.shape[1:]), np.uint8)
        dataset = replace(data.dataset, inputs=pixels, labels=labels, metadata={"group": people})
        gone = people.codes == rng.integers(48 // size)
        counts = noisy_counts(ClientDataset(dataset, {"train": rows[~gone]}))
        right += np.argmin(counts) == labels.codes[gone][0]
    assert 0.45 < right / 400 < 0.67


def figures_by_class(run):
    """Return each stored count of held-out samples by class, and each stored majority rate."""
    evaluations = [json.loads(path.read_text()) for path in run.rglob("evaluation.json")]
    audits = [json.loads(path.read_text()) for path in run.rglob("audit.json")]
    tested = [figures for figures in evaluations if figures["split"] == "test"]
    counts = {tuple(at["examples"] for at in figures["per_class"].values()) for figures in tested}
    rates = [figures["majority_rate"] for figures in tested]
    rates += [row["metrics"]["majority_rate"] for audit in audits for row in audit["rows"]]
    return counts, {round(rate, 4) for rate in rates if rate is not None}


@pytest.mark.parametrize("is_applied", [True, False], ids=["applied", "only recorded"])
def test_no_two_evaluations_or_audits_count_a_held_out_person(
    is_applied, run, patients, monkeypatch
):
    fu_flower.evaluate(fu_flower.forget(run, groups=patients["train"][0]))
    fu_flower.audit(run)
    before = figures_by_class(run)
    if is_applied:
        fu_flower.audit(fu_flower.forget(run, groups=patients["test"][0]))
    else:
        monkeypatch.setattr("fu_flower.ops.forget.apply_request", lambda *_, **__: None)
        fu_flower.forget(run, groups=patients["test"][0])
    fu_flower.evaluate(run)
    after = figures_by_class(run)
    assert all([*before, *after])
    assert not before[0] & after[0]
    assert not before[1] & after[1]
    assert len(list(run.rglob("details.json"))) == is_applied
