import csv
import json
from statistics import fmean, stdev

import pytest
import tomli_w
from scipy.stats import ttest_1samp
from support.internals import sweep_cells
from support.methods import SMALL
from support.runs import contents, rounds_of

import fu_flower
from fu_flower.settings import gather

GRID = {"seeds": [0, 1], "leavers": [0, "2"], "methods": ["continue", "not"]}


def preset(folder, grid):
    path = folder / "sweep.toml"
    path.write_text(tomli_w.dumps(SMALL | {"audit.retrainings": 1, "sweep": grid}))
    return path


def lines_in(out):
    with (out / "results.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_sweep_shares_its_trainings_and_sums_up_its_lines(tmp_path, fu):
    path, out = preset(tmp_path, GRID | {"continue": {"rounds": [1, 2]}}), tmp_path / "out"
    status, text, _ = fu("sweep", path, "--out", out)
    assert (status, "Paired differences" in text) == (0, True)
    lines = lines_in(out)
    models = ["original", "reference-1", "not"]
    models += ["same-start-1", "continue (rounds=1)", "continue (rounds=2)"]
    assert [(line["seed"], line["leaver"], line["model"]) for line in lines] == [
        (seed, leaver, model) for seed in "01" for leaver in "02" for model in models
    ]
    runs = list(out.glob("runs/*"))
    stages = ("train", "reference", "same-start")
    assert [[len(rounds_of(run, stage)) for stage in stages] for run in runs] == [[3, 6, 6]] * 2

    before = contents(out)
    summary = json.loads(fu("sweep", path, "--out", out, "--json")[1])
    assert contents(out) == before
    (means,) = (row["means"] for row in summary if row["model"] == "not")
    negated, retrained = (
        [
            fmean(float(x["retained_acc"]) for x in lines if (x["model"], x["seed"]) == (model, s))
            for s in "01"
        ]
        for model in ("not", "reference-1")
    )
    assert (means["retained_acc"]["value"], means["retained_acc"]["deviation"]) == pytest.approx(
        (fmean(negated), stdev(negated))
    )
    gaps = [a - b for a, b in zip(negated, retrained, strict=True)]
    gap = means["retained_acc_gap"]
    assert gap["value"] + gap["half_width"] == pytest.approx(
        ttest_1samp(gaps, 0).confidence_interval().high
    )


def test_a_dry_run_counts_what_is_left_and_writes_nothing(tmp_path, fu):
    path, out = preset(tmp_path, GRID | {"methods": ["retrain", "not"]}), tmp_path / "out"
    status, text, _ = fu("sweep", path, "--out", out, "--dry-run")
    assert (status, "4 of 4 cells left, with 30 rounds" in text, out.exists()) == (0, True, False)
    fu_flower.sweep(path, out, {"sweep.seeds": [0], "sweep.leavers": [0]})
    left = fu_flower.sweep_cost(path, out)
    assert (left["cells_left"], left["rounds"], left["estimated_seconds"] > 0) == (3, 21, True)


def test_a_method_that_fails_in_every_cell_is_an_error(tmp_path, fu):
    grid = {"seeds": [0], "leavers": [0], "methods": ["not", "support.fakes:FreshButRefilled"]}
    status, _, errors = fu("sweep", preset(tmp_path, grid), "--out", tmp_path / "out")
    assert (status, "failed in every cell" in errors) == (1, True)
    assert [line["verdict"] != "" for line in lines_in(tmp_path / "out")].count(False) == 1


def test_a_wider_grid_keeps_what_was_done_and_arguments_override_it(tmp_path):
    path, out = preset(tmp_path, GRID | {"train.lr": [0.01]}), tmp_path / "out"
    fu_flower.sweep(path, out, {"seed": 5, "sweep.leavers": "3"})
    cells = contents(out / "cells")
    summary = fu_flower.sweep(path, out, {"seed": 5, "sweep.leavers": "3,4"})
    assert cells.items() < contents(out / "cells").items()
    assert {(line["seed"], line["train.lr"]) for line in lines_in(out)} == {("5", "0.01")}
    assert {(row["settings"], row["cases"]) for row in summary} == {("train.lr=0.01", 2)}


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({}, "has no grid"),
        ({"seeds": []}, "sweep.seed is empty"),
        ({"methods": []}, "sweep.methods is empty"),
        ({"sede": [1]}, "no setting 'sede'"),
        (GRID | {"leavers": [0, 99]}, "no client '99'"),
        (GRID | {"train.lr": [0.1, -1]}, "train.lr=-1"),
        (GRID | {"methods": ["fedkdu"], "data.public": [60, 0]}, "server.data"),
    ],
)
def test_a_bad_grid_is_refused_before_any_work(tmp_path, fu, grid, message):
    status, _, error = fu("sweep", preset(tmp_path, grid), "--out", tmp_path / "out")
    assert (status, message in error) == (2, True), error
    assert not (tmp_path / "out").exists()


def test_several_results_with_generated_images_are_scored_together(tmp_path):
    grid = {"methods": ["fedsycle"], "fedsycle.alpha": [0.3, 0.5, 0.7], "data.concentration": [0.2]}
    fu_flower.sweep(preset(tmp_path, grid), tmp_path / "out", {"train.rounds": 1})
    lines = [line for line in lines_in(tmp_path / "out") if line["role"] == "unlearned"]
    assert len(lines) == 3
    assert all(line["retained_acc"] and line["image_mse"] for line in lines)
    assert len({line["real_mse"] for line in lines}) == 1


def test_cases_and_bases_hold_settings_that_go_together(tmp_path):
    (tmp_path / "common" / "photos").mkdir(parents=True)
    (tmp_path / "common" / "base.toml").write_text(
        'train = {lr = 0.5, epochs = 2}\nsweep = {cases = ["a"], methods = ["not"]}\n'
        '[cases.a]\ndata.source = "photos"\ntrain.lr = 0.1\nseed = 1\n[cases.b_c]\nseed = 2\n'
    )
    path = tmp_path / "top.toml"
    path.write_text('base = "common/base.toml"\ntrain.epochs = 4\nsweep.cases = ["a", "b_c"]')

    def grid(given):
        cells = sweep_cells(path, given)
        return [
            (c.place, c.settings.seed, c.settings.train.lr, c.settings.data.source) for c in cells
        ]

    assert grid({}) == [
        ({"case": "a"}, 1, 0.1, str(tmp_path / "common" / "photos")),
        ({"case": "b_c"}, 2, 0.5, "digits"),
    ]
    assert [lr for _, _, lr, _ in grid({"train.lr": 0.3})] == [0.3, 0.3]
    assert gather(path, None) == {"train.lr": 0.5, "train.epochs": 4}
    with pytest.raises(fu_flower.BadInput, match="Choose from: a, b-c"):
        grid({"sweep.cases": "z"})
    path.write_text('base = ["top.toml"]')
    with pytest.raises(fu_flower.BadInput, match="its own base"):
        grid({})
