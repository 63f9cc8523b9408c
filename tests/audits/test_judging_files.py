"""Models whose history is known, handed to the audit as bare files."""

import json

import calibration
import pytest
import torch
from safetensors.torch import save_file
from support.runs import contents

import fu_flower
from fu_flower import Run
from fu_flower.store.model import Model


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    values = calibration.COMMON | calibration.SKEWS["labels, conditioned"]
    values |= {"seed": 0, "data.seed": 0, "device": "cpu"}
    return calibration.suspects(tmp_path_factory.mktemp("suspects"), values)


def test_only_an_independent_retraining_is_forgotten(federation):
    run, files = federation
    rows = fu_flower.audit(run, models=files)["rows"][-len(files) :]
    assert {(row["role"], row["basis"]) for row in rows} == {("external", "measured")}
    verdicts = {row["id"]: row["verdict"] for row in rows}
    assert verdicts.pop("independent retraining") == "forgotten"
    assert len(verdicts) == 7
    assert "forgotten" not in verdicts.values(), verdicts
    assert verdicts["untouched original"] == "not-forgotten"
    assert verdicts["scrambled weights"] == verdicts["constant predictor"] == "damaged"

    hidden = next(row["metrics"] for row in rows if "hidden" in row["id"])
    assert hidden["restored_acc"] > hidden["forgotten_acc"] + 0.3


def test_require_sets_the_exit_status_and_json_stays_alone(fu, federation):
    run, (retrained, original, *_) = federation
    assert fu("audit", run.path, "--require", "forgotten", "--model", retrained)[0] == 0
    status, out, err = fu("audit", run.path, "--require=forgotten", "--json", "--model", original)
    assert (status, json.loads(out)["rows"][-1]["verdict"]) == (1, "not-forgotten")
    assert "untouched original is not-forgotten" in err


def test_a_copy_of_a_reference_is_not_its_own_reference_and_its_card_is_not_believed(trained):
    fu_flower.audit(fu_flower.forget(trained, 2))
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
