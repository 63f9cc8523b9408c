"""Which references a model gets, how many, and what harm does to a fresh start."""

import shutil

import pytest
from calibration_runs import settings_of
from safetensors.torch import save_file
from support.runs import rounds_of

import fu_flower
from fu_flower import Run
from fu_flower.audits import rows
from fu_flower.audits.verdict import Decision
from fu_flower.settings import validate

pytestmark = pytest.mark.light

ROUNDS = 8


@pytest.fixture(scope="module")
def learnt_once(tmp_path_factory, private_environment):
    out = tmp_path_factory.mktemp("learnt")
    values, _ = settings_of("labels, 5 clients", False, 100, out)
    values |= {"device": "cpu", "train.rounds": ROUNDS, "train.epochs": 1, "train.lr": 0.1}
    return fu_flower.train(out / "run", values, progress=False).path


@pytest.fixture
def learnt(learnt_once, tmp_path):
    return shutil.copytree(learnt_once, tmp_path / "run")


def by_id(audit):
    return {row["id"]: row for row in audit["rows"]}


def test_a_descendant_shares_the_start_of_its_references_and_its_file_does_not(learnt, tmp_path):
    run = fu_flower.forget(learnt, 0, "support.fakes:Nudged")
    save_file(run.model().weights, tmp_path / "copy.safetensors")
    audit = fu_flower.audit(run, {"audit.retrainings": 2}, models=tmp_path / "copy.safetensors")
    judged = by_id(audit)
    descendant, file = judged["fake"], judged["copy"]
    assert (descendant["same_start"], descendant["references"]) == (
        True,
        ["reference-1", "reference-2"],
    )
    assert (file["same_start"], file["references"][0]) == (False, "independent-reference-1")
    assert (audit["rule"], descendant["verdict"], judged["original"]["same_start"]) == (
        3,
        "not-forgotten",
        True,
    )
    assert descendant["metrics"]["trace"] == pytest.approx(1, abs=0.01)
    apart = [judged[f"{n}reference-1"]["metrics"]["weight_distance"] for n in ("", "independent-")]
    assert 0 < 3 * apart[0] < apart[1]


def test_after_an_earlier_retraining_the_shared_start_is_that_retrainings(learnt):
    fu_flower.forget(learnt, 1, "retrain")
    run = fu_flower.forget(learnt, 0, "support.fakes:Nudged")
    row = fu_flower.audit(run, {"audit.retrainings": 1})["rows"][-1]
    assert (row["same_start"], row["metrics"]["weight_distance"] < 0.7) == (True, True)


def test_a_comparison_gives_each_method_the_references_that_its_audit_would(learnt):
    methods = ["retrain", "not", "support.fakes:Nudged"]
    compared = by_id(fu_flower.compare(learnt, 0, methods, {"audit.retrainings": 1}))
    assert {name: row["references"] for name, row in compared.items() if row["references"]} == {
        "original": ["same-start-1"],
        "retrain": ["reference-1"],
        "not": ["reference-1"],  # It negates a layer, which then lies far from the start.
        "fake": ["same-start-1"],
    }


@pytest.mark.parametrize(
    ("given", "settled_at", "expected"),
    [
        ({}, 0, 2),
        ({}, 3, 3),
        ({"audit.max-retrainings": 4}, 9, 4),
        ({"audit.retrainings": 1}, 9, 1),
        ({"audit.retrainings": 3, "audit.max-retrainings": 4}, 0, 3),
    ],
)
def test_references_are_added_while_the_verdict_is_open(
    trained, monkeypatch, given, settled_at, expected
):
    def decide(statistics, facts):
        return Decision("inconclusive", "measured", "", facts.references < settled_at)

    monkeypatch.setattr(rows, "decide", decide)
    given = {"audit.retrainings": None} | given
    audit = fu_flower.audit(fu_flower.forget(trained, 2, "retrain"), given)
    assert len(audit["rows"][-1]["references"]) == expected
    assert len(rounds_of(trained, "reference")) == 2 * expected


@pytest.mark.parametrize(
    ("given", "first", "most"),
    [
        ({}, 2, 4),
        ({"audit.retrainings": 5}, 5, 5),
        ({"audit.max-retrainings": 0}, 0, 0),
        ({"runtime": "a-superlink"}, 0, 0),
        ({"runtime": "a-superlink", "audit.max-retrainings": 6}, 2, 6),
    ],
)
def test_the_budget(given, first, most):
    assert (validate(given).retrainings, validate(given).max_retrainings) == (first, most)


@pytest.mark.parametrize("retrainings", [0, 2])
def test_a_fresh_start_that_has_learnt_nothing_is_damaged(learnt, retrainings):
    run = fu_flower.forget(learnt, 0, "support.fakes:Untrained")
    row = fu_flower.audit(run, {"audit.retrainings": retrainings})["rows"][-1]
    assert (row["verdict"], row["basis"]) == ("damaged", "measured")


def test_retraining_that_falls_short_of_an_imported_model_is_damaged(learnt, tmp_path):
    theirs = Run.open(learnt)
    save_file(theirs.model().weights, tmp_path / "theirs.safetensors")
    values, _ = settings_of("labels, 5 clients", False, 100, tmp_path)
    values |= {"train.rounds": 1, "train.epochs": 1, "train.lr": 0.001}
    run = fu_flower.import_model(
        tmp_path / "theirs.safetensors", list("01234"), tmp_path / "own", values
    )
    audit = fu_flower.audit(fu_flower.forget(run, 0, "retrain"))
    assert (audit["rows"][-1]["verdict"], audit["rows"][0]["verdict"]) == (
        "damaged",
        "inconclusive",
    )
    assert "trained elsewhere" in audit["limits"][-1]
    assert not theirs.record.imported
