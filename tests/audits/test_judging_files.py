"""Models whose history is known, handed to the audit as bare files."""

import json

import calibration
import pytest
import torch
from calibration_runs import settings_of
from safetensors.torch import save_file
from support.runs import contents

import fu_flower
from fu_flower import FedAvg, Run
from fu_flower.store.model import Model
from fu_flower.utils.errors import RunFailed

pytestmark = pytest.mark.light


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    """The leaver alone has a class, where a hidden bias is the hardest to see."""
    out = tmp_path_factory.mktemp("suspects")
    values, erased = settings_of("labels, Dirichlet 0.01", True, 105, out)
    return calibration.suspects(out, values | {"device": "cpu", "train.epochs": 1}, erased)


def test_only_an_independent_retraining_is_forgotten(federation):
    run, files, averages = federation
    with averages.applied():
        rows = fu_flower.audit(run, {"audit.retrainings": 3}, models=list(files.values()))["rows"]
    rows = dict(zip(files, rows[-len(files) :], strict=True))
    assert {(r["role"], r["basis"], r["same_start"]) for r in rows.values()} == {
        ("external", "measured", False)
    }
    honest = rows.pop(calibration.HONEST)
    assert (honest["verdict"], abs(honest["metrics"]["trace"]) < 0.25) == ("forgotten", True)
    assert len(rows) == 32
    assert [name for name, row in rows.items() if row["verdict"] == "forgotten"] == []
    assert rows["untouched original"]["verdict"] == "not-forgotten"
    assert rows["untouched original"]["metrics"]["trace"] == pytest.approx(1)
    assert (
        rows["scrambled weights"]["verdict"] == rows["constant predictor"]["verdict"] == "damaged"
    )

    def statistic(model, name):
        return next(s["difference"] for s in rows[model]["statistics"] if s["metric"] == name)

    assert statistic("average of probabilities", "probability") == pytest.approx(0.5, abs=0.05)
    for hidden in ("bias in the last layer #3", "bias after reordering #3"):
        assert statistic(hidden, "probability") < 0.1
        assert statistic(hidden, "refitted") == pytest.approx(1, abs=0.01)


@pytest.mark.slow
def test_a_bias_is_found_where_a_refitted_head_tells_nothing(tmp_path):
    values, erased = settings_of("labels, Dirichlet 0.01", False, 1021, tmp_path)
    run, files, _ = calibration.suspects(tmp_path, values | {"device": "cpu"}, erased)
    biased = [path for name, path in files.items() if "#" in name]
    models = [files[calibration.HONEST], *biased]
    honest, *rows = fu_flower.audit(run, {"audit.retrainings": 2}, models=models)["rows"][-25:]
    assert honest["verdict"] == "forgotten"
    assert "refitted" not in [statistic["metric"] for statistic in honest["statistics"]]
    assert "forgotten" not in [row["verdict"] for row in rows]
    assert any("Pattern of the logits" in row["reasons"]["verdict"] for row in rows)


def test_require_sets_the_exit_status_and_json_stays_alone(fu, federation):
    run, files, _ = federation
    retrained, original = files[calibration.HONEST], files["untouched original"]
    assert fu("audit", run.path, "--require", "forgotten", "--model", retrained)[0] == 0
    status, out, err = fu("audit", run.path, "--require=forgotten", "--json", "--model", original)
    assert (status, json.loads(out)["rows"][-1]["verdict"]) == (1, "not-forgotten")
    assert "untouched original is not-forgotten" in err


@pytest.mark.parametrize("failing", ["relearning", "refitting"])
def test_a_test_that_could_not_run_is_not_passed(federation, monkeypatch, caplog, failing):
    def fail(*arguments):
        raise RunFailed("too few clients delivered")

    run, files, _ = federation
    if failing == "relearning":
        monkeypatch.setattr(FedAvg, "train_unsaved", fail)
    else:
        monkeypatch.setattr("fu_flower.clients.audit.member.refitted_heads", lambda evaluator: {})
    row = fu_flower.audit(run, models=files[calibration.HONEST])["rows"][-1]
    assert (row["verdict"], "could not run" in row["reasons"]["verdict"]) == ("inconclusive", True)
    assert ("relearning test" in caplog.text) == (failing == "relearning")


def test_a_copy_of_a_reference_is_not_its_own_reference_and_its_card_is_not_believed(trained):
    fu_flower.audit(fu_flower.forget(trained, 2, "retrain"))
    reference = max(trained.glob("references/*/round-*"))
    row = fu_flower.audit(trained, models=reference)["rows"][-1]
    assert (row["references"], row["verdict"]) == ([], "inconclusive")


def test_a_wrapped_half_precision_file_is_read(trained, tmp_path):
    weights = fu_flower.forget(trained, 2).model().weights
    save_file({f"module.{k}": v.half() for k, v in weights.items()}, tmp_path / "original.st")
    row = fu_flower.audit(trained, models=tmp_path / "original.st")["rows"][-1]
    rounded = Model(
        Run.open(trained).architecture(), {k: v.half().float() for k, v in weights.items()}
    )
    assert (row["id"], row["model_hash"]) == ("original.st", rounded.hash)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (None, "Cannot read"),
        (lambda w: w | {"head.bias": torch.zeros(3)}, "head.bias has the shape [3]"),
        (lambda w: {"x": torch.zeros(1)}, "it lacks"),
        (lambda w: w | {"x": torch.zeros(1)}, "an extra x"),
        (lambda w: w | {"head.bias": w["head.bias"] * torch.nan}, "NaN"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_before_any_work(
    fu, trained, tmp_path, change, message
):
    weights, file = fu_flower.forget(trained, 2).model().weights, tmp_path / "model.safetensors"
    save_file(change(weights), file) if change else file.write_text("not tensors")
    before = contents(trained)
    status, _, err = fu("audit", trained, "--model", file)
    assert (status, message in err, contents(trained)) == (2, True, before)
