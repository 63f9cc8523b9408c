"""`fu evaluate` gives scikit-learn's figures, on every kind of model and of data."""

import json
import shutil

import numpy as np
import pytest
import torch
from sklearn import metrics
from support.files import some_digits, write_folders
from support.runs import FAST, ROOT, STYLED, contents, model_hash

import fu_flower
from fu_flower import BadInput, Run
from fu_flower.data.simulated import simulate
from fu_flower.models import restore
from fu_flower.stats.auroc import ScoreHistogram
from fu_flower.tasks.pixels import to_input

pytestmark = pytest.mark.light


def outputs(run, conditioned):
    """Return each member's test labels and probabilities, computed without any message."""
    run, by_client = Run.open(run), {}
    model, data = run.model(), simulate(run.settings)
    for client in run.members:
        network = restore(model.architecture, model.weights_for(client)).eval()
        test, arguments = data[client].read("test"), []
        if conditioned:
            counts = torch.tensor(run.label_counts()[client])
            arguments.append(counts / counts.sum())
        with torch.no_grad():
            logits = network(to_input(torch.from_numpy(test.inputs)), *arguments)
        by_client[client] = test.labels.codes, logits.double().softmax(dim=1).numpy()
    return by_client


def pooled(by_client):
    return map(np.concatenate, zip(*by_client.values(), strict=True))


@pytest.mark.parametrize("scale", [0.01, 1, 8])
@pytest.mark.parametrize("classes", [2, 7])
def test_pooled_histograms_give_the_auroc_of_all_samples(scale, classes):
    rng = np.random.default_rng(101)
    labels = rng.integers(classes, size=600)
    logits = scale * (rng.normal(size=(600, classes)) + np.eye(classes)[labels])
    parts = [ScoreHistogram.from_logits(logits[n::3], labels[n::3]) for n in range(3)]
    log_odds = [
        logits[:, k] - np.logaddexp.reduce(np.delete(logits, k, 1), axis=1) for k in range(classes)
    ]
    wanted = [metrics.roc_auc_score(labels == k, log_odds[k]) for k in range(classes)]
    size = ScoreHistogram.size(classes)
    total = sum(np.bincount(part.cells, part.counts, size) for part in parts)
    assert ScoreHistogram(np.arange(size), total).auroc(classes) == pytest.approx(wanted, abs=1e-3)


def test_scores_that_are_equal_or_not_finite_are_a_guess_and_one_class_has_no_auroc():
    logits = np.array([[0.0, 0, 0], [np.nan, 1, 2], [np.inf, 0, 0], [3, 3, 3]])
    assert ScoreHistogram.from_logits(logits, np.array([0, 1, 0, 1])).auroc(3) == [0.5, 0.5, None]
    assert ScoreHistogram.from_logits(logits, np.zeros(4, int)).auroc(3) == [None] * 3


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_figures_are_scikit_learns(fu, trained):
    status, out, _ = fu("evaluate", trained, "--json")
    evaluation = json.loads(out)
    assert (status, evaluation["model_hash"]) == (0, model_hash(trained))
    for prefix, conditioned in (("general_", False), ("", True)):
        labels, scores = pooled(by_client := outputs(trained, conditioned))
        answers = scores.argmax(axis=1)
        wanted = {
            "accuracy": metrics.accuracy_score(labels, answers),
            "balanced_accuracy": metrics.balanced_accuracy_score(labels, answers),
            "auroc": metrics.roc_auc_score(labels, scores, multi_class="ovr"),
        }
        assert {name: evaluation[prefix + name] for name in wanted} == pytest.approx(
            wanted, abs=2e-3
        )
        for client, (truth, their) in by_client.items():
            balanced = metrics.balanced_accuracy_score(truth, their.argmax(axis=1))
            assert evaluation["per_client"][client][f"{prefix}balanced_accuracy"] == pytest.approx(
                balanced
            )
    assert evaluation["auroc"] != evaluation["general_auroc"]
    precision, recall, _, support = metrics.precision_recall_fscore_support(labels, answers)
    rows = evaluation["per_class"].values()
    assert [row["examples"] for row in rows] == support.tolist()
    assert [row["accuracy"] for row in rows] == pytest.approx(recall)
    assert [row["precision"] or 0 for row in rows] == pytest.approx(precision)
    counts = Run.open(trained).label_counts()
    commonest = sum((truth == np.argmax(counts[c])).sum() for c, (truth, _) in by_client.items())
    assert evaluation["majority_rate"] == commonest / len(labels)
    assert evaluation["general_majority_rate"] == support.max() / len(labels)


def test_one_client_and_the_table(fu, trained):
    whole, single = fu_flower.evaluate(trained), fu_flower.evaluate(trained, 2)
    assert single["per_client"] == {"2": whole["per_client"]["2"]}
    assert single["accuracy"] == whole["per_client"]["2"]["accuracy"]
    lacking = [row for row in single["per_class"].values() if not row["examples"]]
    assert {(row["accuracy"], row["auroc"]) for row in lacking} == {(None, None)}
    assert "of the 10 classes" in single["limits"][0]
    shown = fu("evaluate", trained)[1]
    assert all(text in shown for text in (f"{whole['general_accuracy']:.1%}", "Class", "Client"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--client 9", "no client '9'"),
        ("train.lr=0.3", "cannot change"),
        ("data.source=styled-digits", "not what this run was trained on"),
    ],
)
def test_bad_input_changes_nothing(words, message, fu, trained):
    before = contents(trained)
    status, _, error = fu("evaluate", trained, *words.split())
    assert (status, message in error, contents(trained)) == (2, True, before), error


def test_a_plain_model_whose_clients_hold_one_class_or_no_test_data(fu, tmp_path):
    pixels, _ = some_digits(41)
    write_folders(tmp_path / "data/a", pixels[:20], ["[b]x\x1b"] * 20)
    write_folders(tmp_path / "data/b", pixels[20:40], ["y"] * 20)
    write_folders(tmp_path / "data/c", pixels[40:], ["y"])
    given = {"data.source": tmp_path / "data", "data.partition": "natural", "data.limit": None}
    given["data.split"] = "stratified"  # So that the one sample of c is trained on.
    run = fu_flower.train(tmp_path / "run", FAST | given | {"model.conditioned": False})
    evaluation = fu_flower.evaluate(run)
    assert evaluation["accuracy"] == evaluation["general_accuracy"]
    assert evaluation["auroc"] is not None
    assert [row["auroc"] for row in evaluation["per_client"].values()] == [None] * 3
    assert (
        evaluation["per_client"]["c"]["examples"],
        evaluation["per_client"]["c"]["accuracy"],
    ) == (0, None)
    one = fu_flower.evaluate(run, "a")
    assert (one["auroc"], "one class only" in one["limits"][0]) == (None, True)
    with pytest.raises(BadInput, match="Client c has no test data"):
        fu_flower.evaluate(run, "c")
    shown = fu("evaluate", run.path)[1]
    assert ("[b]x" in shown, "\x1b" in shown, "General" in shown) == (True, False, False)


def test_a_pending_leaver_is_left_out_and_named(trained):
    with pytest.raises(fu_flower.RunFailed):
        fu_flower.forget(trained, 1, "support.methods:NotFinite")
    evaluation = fu_flower.evaluate(trained)
    assert list(evaluation["per_client"]) == ["0", "2", "3"]
    assert "still holds client 1" in evaluation["limits"][-1]
    with pytest.raises(BadInput, match="has withdrawn"):
        fu_flower.evaluate(trained, 1)


def test_each_client_is_scored_with_its_own_student(trained):
    run = fu_flower.forget(trained, 1, "zerofu", {"zerofu.student": "per-client"})
    per_client = fu_flower.evaluate(run)["per_client"]
    for client, (labels, scores) in outputs(run, conditioned=True).items():
        areas = [metrics.roc_auc_score(labels == k, scores[:, k]) for k in set(labels)]
        assert per_client[client]["auroc"] == pytest.approx(np.mean(areas), abs=0.02)


@pytest.mark.slow
def test_fedsycles_model_scores_as_in_its_audit(tmp_path):
    given = STYLED | {"fedsycle.compact-encoder": "fixed", "data.limit": 120, "train.rounds": 1}
    run = fu_flower.forget(fu_flower.train(tmp_path, given), "sky")
    assert run.architecture().encoder
    quick = {"audit.retrainings": 0, "audit.features": 0, "audit.relearning-rounds": 0}
    audited, evaluation = (
        fu_flower.audit(run, quick)["rows"][-1]["metrics"],
        fu_flower.evaluate(run),
    )
    assert evaluation["accuracy"] == pytest.approx(audited["retained_acc"])
    assert evaluation["majority_rate"] == pytest.approx(audited["majority_rate"])


@pytest.mark.parametrize(("name", "method"), [("purged", None), ("applied", "knot")])
def test_a_stored_run_and_knots_model(name, method, tmp_path):
    run = shutil.copytree(ROOT / "tests/formats/1" / name, tmp_path / "run")
    if method:
        fu_flower.forget(run, "1", method)
    evaluation = fu_flower.evaluate(run)
    labels, scores = pooled(outputs(run, Run.open(run).architecture().conditioned))
    assert evaluation["accuracy"] == metrics.accuracy_score(labels, scores.argmax(axis=1))
    assert not fu_flower.status(run)["requests"][0]["derived"].get("evaluations")


@pytest.mark.slow
def test_flower_gives_the_same_figures(trained):
    assert fu_flower.evaluate(trained, settings={"runtime": "simulation"}) == fu_flower.evaluate(
        trained
    )
