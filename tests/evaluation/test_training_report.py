"""The report of a run without an audit, and what becomes of a stored evaluation."""

import csv
import json

import pytest
from support.runs import LIGHT, model_hash, rounds_of

import fu_flower
from fu_flower import Run
from fu_flower.reports.write import write_report

pytestmark = pytest.mark.light


def table(run, name):
    with (run / "report" / f"{name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def column(run, name, title):
    return [float(row[title]) for row in table(run, name) if row[title]]


@pytest.mark.charts
def test_training_alone_gives_curves_the_evaluation_and_the_settings(fu, trained):
    assert fu("report", trained)[0] == 0
    evaluation, lines = fu_flower.evaluate(trained), rounds_of(trained, "train")
    assert column(trained, "curves", "Training loss") == [line["loss"] for line in lines]
    assert column(trained, "curves", "Validation accuracy")[-1] == lines[-1]["val_acc"]
    assert column(trained, "evaluation", "General")[0] == evaluation["general_accuracy"]
    for kind in ("class", "client"):
        wanted = [row["accuracy"] for row in evaluation[f"per_{kind}"].values()]
        assert column(trained, f"by-{kind}", "Accuracy") == wanted
    assert {"Setting": "data.limit", "Value": "240"} in table(trained, "chosen-settings")
    figures = {path.stem for path in trained.glob("report/*.pdf")}
    assert figures == {"loss", "curves", "by-class", "by-client"}


def test_an_evaluation_is_shown_only_for_its_model_and_one_clients_never(trained):
    old = fu_flower.evaluate(trained)["model_hash"][:12]
    fu_flower.train(trained, {"train.rounds": 3})
    fu_flower.evaluate(trained, 0)
    page = write_report(Run.open(trained)).read_text()
    assert (old in page, "has not been evaluated" in page) == (False, True)
    assert model_hash(trained)[:12] in fu_flower.report(trained).read_text()
    assert len(table(trained, "by-client")) == 4


def test_a_purge_takes_the_leavers_evaluations_and_the_page(trained):
    fu_flower.evaluate(trained)
    fu_flower.evaluate(trained, 1)
    fu_flower.forget(trained, 1)
    assert "Request 1 has no audit" in fu_flower.report(trained).read_text()
    assert [row["Client"] for row in table(trained, "by-client")] == ["0", "2", "3"]
    (receipt,) = fu_flower.purge(trained)
    assert (receipt["erased"]["evaluations"], receipt["erased"]["reports"]) == (3, 2)
    assert not list(trained.glob("report*"))
    assert not any('"1"' in path.read_text() for path in trained.glob("evaluations/*/origin.json"))
    (kept,) = trained.glob("evaluations/test-*/evaluation.json")
    assert list(json.loads(kept.read_text())["per_client"]) == ["0", "2", "3"]
    assert "a purge erased them" in fu_flower.report(trained).read_text()
    assert not fu_flower.status(trained)["requests"][0]["derived"]


def test_without_test_data_the_page_has_the_curves_and_the_warning(fu, tmp_path):
    fu_flower.train(tmp_path, LIGHT | {"data.test": 0, "train.lr": 1e-9, "train.rounds": 1})
    assert fu("evaluate", tmp_path)[0] == 2
    status, _, error = fu("report", tmp_path)
    assert (status, "data.test above 0" in error) == (0, True)
    assert "near chance" in (tmp_path / "report.html").read_text()
    assert len(column(tmp_path, "curves", "Training loss")) == 1
