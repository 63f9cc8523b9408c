"""Tables and text go from training to a report, and keep nothing of a leaver."""

import shutil

import numpy as np
import pytest
from support.methods import QUICK
from support.runs import everything_below, model_hash, pairs
from support.tables import HEADER, SETTINGS, patients, reviews, save_csv, save_encoder

import fu_flower
from fu_flower import BadInput
from fu_flower.data.simulated import simulate

ROWS = patients(gap=1.5)
SHORT = {key: value for key, value in QUICK.items() if not key.startswith("zerofu.")}
SHORT |= {"zerofu.rounds": 40}
BRIEF = SHORT | {"zerofu.rounds": 2, "train.rounds": 2}


def table_run(folder, rows=ROWS, **values):
    source = save_csv(folder / "t.csv", rows)
    return fu_flower.train(folder / "run", SETTINGS | {"data.source": source} | values)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="module", params=["table", "text"])
def prepared(request, tmp_path_factory, encoder):
    folder = tmp_path_factory.mktemp(request.param)
    values = SHORT | {"train.prepare-for": "all", "data.public": 18, "audit.canaries": 4}
    values["audit.canary-key"] = folder / "key"  # A random one would change the weights.
    values["audit.canary-key"].write_text("0123456789abcdef" * 4)
    if request.param == "table":
        return table_run(folder, **values).path
    source = save_csv(folder / "t.csv", reviews(), ["client", "review", "label"])
    values |= {"data.source": source, "data.columns": "", "model.weights": encoder}
    return fu_flower.train(folder / "run", SETTINGS | values).path


def test_every_method_that_needs_no_images_runs(prepared, tmp_path):
    run = fu_flower.Run.open(shutil.copytree(prepared, tmp_path / "run"))
    assert fu_flower.evaluate(run)["general_accuracy"] > 0.8
    rows = fu_flower.compare(run, list(run.members)[1], "all", {"audit.retrainings": 0})["rows"]
    assert {row["id"] for row in rows if not row["verdict"]} == {"fedsycle", "prune"}
    accuracies = {row["id"]: row["metrics"]["retained_acc"] for row in rows if row["verdict"]}
    assert min(accuracies[name] for name in ("zerofu", "ridge", "retrain")) > 0.75


def test_from_a_request_to_a_report_predictions_and_an_export(prepared, tmp_path, fu):
    run = fu_flower.Run.open(shutil.copytree(prepared, tmp_path / "run"))
    fu_flower.forget(run, method="retrain", samples="t.csv:7")
    fu_flower.forget(run, list(run.members)[1], "retrain")
    assert fu_flower.audit(run)["rows"][-1]["verdict"] == "forgotten"
    assert "Forgotten" in fu_flower.report(run).read_text("utf-8")
    source, test = (
        run.settings.data.source,
        next(iter(simulate(run.settings).values())).read("test"),
    )
    predicted = {row["sample"]: row["label"] for row in fu_flower.predict(run, source)}
    assert (
        np.mean(
            [predicted[n] == label for n, label in zip(test.ids, test.labels.values(), strict=True)]
        )
        > 0.7
    )
    assert fu("predict", run.path, source, "--csv", tmp_path / "p.csv")[0] == 0
    assert '"sample","label"' in (tmp_path / "p.csv").read_text("utf-8")
    assert fu_flower.export(run, tmp_path / "out").with_name("model.pt2").exists()


@pytest.mark.parametrize(
    ("method", "targets", "is_erased"),
    [
        ("retrain", {"clients": "St Mary"}, lambda row: row[0] == "St Mary"),
        (
            "ridge",
            {"groups": [f"P{n}-1" for n in range(30)]},
            lambda row: row[1] in [f"P{n}-1" for n in range(30)],
        ),
        ("zerofu", {"clients": "St Mary"}, lambda row: row[0] == "St Mary"),
    ],
)
def test_nothing_of_a_leavers_scale_or_categories_remains(method, targets, is_erased, tmp_path):
    other = [[*r[:3], r[3] * 50, -r[4], r[5], "secret", r[7]] if is_erased(r) else r for r in ROWS]
    values = BRIEF | {"forget.method": method}
    runs = [
        table_run(tmp_path / name, rows, **values) for name, rows in (("a", ROWS), ("b", other))
    ]
    assert (
        not runs[0].model().weights["scaling.mean"].equal(runs[1].model().weights["scaling.mean"])
    )
    one, two = (fu_flower.forget(run, force=True, **targets).model() for run in runs)
    compared = [name for name in one.weights if method != "zerofu" or name.startswith("scaling")]
    assert all(one.weights[name].equal(two.weights[name]) for name in compared)
    receipt = fu_flower.purge(runs[1])[0]
    assert ("columns' scales" in receipt["erased"]) == ("clients" in targets)


def test_deleted_rows_become_a_request_even_beside_equal_ones(tmp_path):
    rows = [[*row[:2], *ROWS[n % 12][2:]] for n, row in enumerate(ROWS)]
    run = table_run(tmp_path, rows, **{"model.name": "linear"})
    assert not run.record.architecture.conditioned
    twin = shutil.copytree(run.path, tmp_path / "twin")
    expected = fu_flower.forget(twin, groups="P0-0").model().hash
    save_csv(tmp_path / "t.csv", [row for row in rows if row[1] != "P0-0"])
    assert fu_flower.forget(run, missing=True).model().hash == expected


def test_predicting_needs_the_models_columns(tmp_path):
    run = table_run(tmp_path, **{"train.rounds": 1})
    with pytest.raises(BadInput, match="lacks the column `Age`"):
        fu_flower.predict(run, save_csv(tmp_path / "new.csv", [r[3:] for r in ROWS], HEADER[3:]))


def test_an_encoder_is_fine_tuned(encoder, tmp_path):
    source = save_csv(tmp_path / "t.csv", reviews(), ["client", "review", "label"])
    values = {"data.source": source, "data.columns": "", "model.name": encoder, "data.tokens": 8}
    run = fu_flower.run(
        tmp_path / "run", SETTINGS | values | {"train.lr": 0.01, "audit.canaries": 2}
    )
    assert (run.record.requests[0].method, fu_flower.evaluate(run)["accuracy"] > 0.9) == (
        "retrain",
        True,
    )
    (tmp_path / "new.txt").write_text(
        "the film was fine great lovely\nthe meal is poor dull awful\n"
    )
    assert [row["label"] for row in fu_flower.predict(run, tmp_path / "new.txt")] == ["good", "bad"]
    assert fu_flower.export(run, tmp_path / "out").with_name("model.pt2").exists()
    assert fu_flower.forget(run, samples="t.csv:7", method="ridge").model().is_finite()


def test_through_flower_a_person_leaves_a_table_alike_and_no_log_has_the_id(fu, tmp_path):
    source = save_csv(tmp_path / "t.csv", [[r[0], f"Jane-Roe-{r[1]}", *r[2:]] for r in ROWS])
    values = SETTINGS | {"data.source": source, "train.rounds": 2, "engine.cores": 1}
    values |= {"forget.group": "Jane-Roe-P0-0", "forget.method": "ridge"}
    values |= {"audit.retrainings": 0, "audit.max-retrainings": 0}
    inline, flower = fu_flower.run(tmp_path / "inline", values), tmp_path / "flower"
    assert fu("run", "--out", flower, *pairs(values | {"runtime": "simulation"}))[0] == 0
    before = [fu_flower.status(run)["requests"][0]["hash_before"] for run in (inline, flower)]
    assert (before[0], model_hash(inline)) == (before[1], model_hash(flower))
    assert b"Jane-Roe" not in everything_below(flower)
