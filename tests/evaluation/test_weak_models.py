"""A model that has hardly learnt is pointed out everywhere, and a good one nowhere."""

import html
import json
import shutil

import pytest
from support.files import some_digits, write_folders
from support.runs import FAST, ROOT, pairs

import fu_flower
from fu_flower.audits.learning import weakness_of
from fu_flower.models import to_classifier
from fu_flower.store.evaluations import ClassFigures, Evaluation, Figures

STUCK = FAST | {"train.lr": 1e-9, "train.rounds": 1, "model.conditioned": False}
STUCK |= {"forget.method": "retrain"}
QUICK_AUDIT = {"audit.retrainings": 0, "audit.features": 0, "audit.relearning-rounds": 0}


def validation(classes, personal, general, balanced, majority, examples=200, disclosed=True):
    figures = Figures(
        **dict.fromkeys(("balanced_accuracy", "auroc", "general_auroc")),
        examples=examples,
        accuracy=personal,
        general_accuracy=general,
        general_balanced_accuracy=balanced,
        majority_rate=majority,
    )
    evaluation = Evaluation.model_construct(
        **dict(figures), per_client={"a": figures}, per_class={}
    )
    evaluation.general_majority_rate = majority if disclosed else None
    if disclosed:
        evaluation.per_class = {
            str(n): ClassFigures.model_construct(examples=1) for n in range(classes)
        }
    else:
        evaluation.general_balanced_accuracy = None
    return evaluation


@pytest.mark.parametrize("disclosed", [True, False])
@pytest.mark.parametrize(
    ("figures", "wanted"),
    [
        ((7, 0.175, 0.175, 0.16, 0.19), "chance"),
        ((10, 0.97, 0.12, 0.11, 0.11), "condition"),
        ((2, 0.90, 0.90, 0.50, 0.90), "majority"),
        ((2, 0.91, 0.91, 0.56, 0.90), "majority"),
        ((10, 0.85, 0.33, 0.33, 0.11), "condition"),
        ((2, 0.93, 0.93, 0.90, 0.95), None),
        ((2, 0.98, 0.98, 0.85, 0.97), None),
        ((10, 0.98, 0.80, 0.80, 0.11), None),
        ((10, 0.58, 0.58, 0.58, 0.11), None),
        ((1000, 0.08, 0.08, 0.08, 0.002), None),
        ((2, 0.995, 0.995, 0.50, 0.995), None),  # One sample is all that could show more.
    ],
)
def test_the_rule(figures, wanted, disclosed):
    assert weakness_of(validation(*figures, disclosed=disclosed), figures[0]) == wanted


def test_every_command_repeats_the_warning(fu, tmp_path):
    status, _, error = fu("train", *pairs(STUCK), "--out", tmp_path)
    assert (status, "Warning: The model is near chance" in error) == (0, True)
    assert all(key in error for key in ("validation", "train.rounds", "train.lr", "model.weights"))
    assert "Warning: The model is near chance" in fu("evaluate", tmp_path)[1]
    assert "near chance" in fu_flower.evaluate(tmp_path, 0)["warnings"][0]
    assert "near chance" in fu_flower.report(tmp_path).read_text()
    assert "near chance" in fu_flower.compare(tmp_path, 1, "retrain", QUICK_AUDIT)["warnings"][0]
    fu_flower.forget(tmp_path, 1)
    assert "Warning: The original model is near" in fu("audit", tmp_path, *pairs(QUICK_AUDIT))[1]
    audit = json.loads((tmp_path / "audit.json").read_text())
    assert audit["rows"][-1]["verdict"] == "forgotten"
    fu_flower.purge(tmp_path)
    assert audit["warnings"][0] in html.unescape(fu_flower.report(tmp_path).read_text())


def test_an_imported_model_without_validation_data_is_judged_on_training_data(tmp_path, caplog):
    given = STUCK | {"data.validation": 0}
    model = fu_flower.train(tmp_path / "theirs", given).model()
    caplog.clear()
    weights = to_classifier(model.architecture, model.weights) or model.weights
    run = fu_flower.import_model(weights, "0,1,2,3,gone", tmp_path / "run", given)
    assert "training samples its accuracy" in caplog.text
    assert list(fu_flower.evaluate(run)["absent"]) == ["gone"]
    assert "was imported" in fu_flower.report(run).read_text()
    audit = fu_flower.audit(fu_flower.forget(run, "gone"), QUICK_AUDIT)
    assert "near chance" in audit["warnings"][0]


def test_a_stored_run_is_checked_by_its_report_and_its_audit(tmp_path):
    run = shutil.copytree(ROOT / "tests/formats/1/applied", tmp_path / "run")
    assert "with more train.rounds" in fu_flower.report(run).read_text()
    assert "with more train.rounds" in fu_flower.audit(run, QUICK_AUDIT)["warnings"][0]


def test_a_good_model_of_imbalanced_classes_gets_no_warning(tmp_path, caplog):
    pixels, labels = some_digits(400)
    pixels[labels == 0] = 255 - pixels[labels == 0]
    data = write_folders(tmp_path / "data", pixels[:, ::2, ::2], labels == 0)
    given = {"data.source": data, "data.limit": None, "data.partition": "iid", "data.clients": 2}
    given |= {"model.conditioned": False, "train.rounds": 3, "train.class-weights": "balanced"}
    evaluation = fu_flower.evaluate(fu_flower.train(tmp_path / "run", FAST | given))
    assert min(evaluation["majority_rate"], evaluation["balanced_accuracy"]) > 0.85
    assert (evaluation["warnings"], "WARNING" in caplog.text) == ([], False)
