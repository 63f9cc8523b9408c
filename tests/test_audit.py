import json

import pytest
import torch
from support.runs import FAST, rounds_of

import fu_flower
from fu_flower import Run
from fu_flower.audits.verdict import judge
from fu_flower.data.simulated import simulate
from fu_flower.models import restore, to_input


def figures(retained, own, swapped=0.0):
    return {"retained_acc": retained, "forgotten_acc": own, "forgotten_acc_as_retained": swapped}


ORIGINAL, REFERENCES = figures(0.9, 0.95), [figures(0.9, 0.30), figures(0.92, 0.32)]


@pytest.mark.parametrize(
    ("model", "original", "references", "verdict"),
    [
        (figures(0.89, 0.33), ORIGINAL, REFERENCES, "forgotten"),
        (ORIGINAL, ORIGINAL, REFERENCES, "not-forgotten"),
        (figures(0.9, 0.0), ORIGINAL, REFERENCES, "not-forgotten"),
        (figures(0.9, 0.31, 0.4), ORIGINAL, REFERENCES, "not-forgotten"),
        (figures(0.5, 0.31), ORIGINAL, REFERENCES, "damaged"),
        (figures(0.9, 0.31), figures(0.9, 0.33), REFERENCES, "inconclusive"),
        (figures(0.9, 0.45), ORIGINAL, [figures(0.9, 0.1), figures(0.9, 0.5)], "inconclusive"),
        (figures(0.9, None, None), figures(0.9, None, None), REFERENCES, "inconclusive"),
        (figures(0.9, 0.31), ORIGINAL, [], "inconclusive"),
    ],
)
def test_verdicts(model, original, references, verdict):
    assert judge(model, original, references, margin=0.05).verdict == verdict


def test_the_figures_are_those_of_scoring_by_hand(trained):
    run = fu_flower.forget(trained, 2)
    row = fu_flower.audit(run)["rows"][0]
    model, holdings = run.model(before=run.record.requests[0]), simulate(run.settings)
    network = restore(model.architecture, model.weights)

    def hits(client, condition):
        test, counts = holdings[client].read("test"), torch.tensor(run.label_counts()[condition])
        logits = network(to_input(torch.from_numpy(test.pixels)), counts / counts.sum())
        return (logits.argmax(dim=1) == torch.from_numpy(test.labels.codes)).double()

    expected = {
        "retained_acc": torch.cat([hits(c, c) for c in "013"]).mean(),
        "forgotten_acc": hits("2", "2").mean(),
        "forgotten_acc_as_retained": torch.cat([hits("2", c) for c in "013"]).mean(),
    }
    assert len({float(value) for value in expected.values()}) == 3
    for name, value in expected.items():
        assert row["metrics"][name] == pytest.approx(float(value))
        assert row["intervals"][name][0] <= row["metrics"][name] <= row["intervals"][name][1]


def test_the_format_and_a_reason_for_every_missing_figure(trained):
    table = fu_flower.audit(fu_flower.forget(trained, 2, "retrain"), {"audit.retrainings": 2})
    assert table == json.loads((trained / "audit.json").read_text())
    assert (table["format"], table["request"], table["leavers"]) == (1, "1", ["2"])
    assert [(row["id"], row["role"], row["method"]) for row in table["rows"]] == [
        ("original", "original", None),
        ("reference-1", "reference", "retrain"),
        ("reference-2", "reference", "retrain"),
        ("retrain", "unlearned", "retrain"),
    ]
    assert len({row["model_hash"] for row in table["rows"]}) == 4
    for row in table["rows"]:
        assert row["id"] not in row["references"]
        assert (row["basis"] == "by-construction") == (row["role"] != "original")
        assert all(row["reasons"][name] for name, value in row["metrics"].items() if value is None)
    assert Run.open(trained).status()["requests"][0]["verdict"] == "forgotten"


def test_references_are_cached_across_audits_and_methods(trained):
    fu_flower.audit(fu_flower.forget(trained, 2))
    fu_flower.audit(fu_flower.forget(trained, 2, "retrain"))
    assert len(rounds_of(trained, "reference")) == 2
    fu_flower.audit(fu_flower.forget(trained, 3))
    assert [line["clients"] for line in rounds_of(trained, "reference")[2:]] == [["0", "1"]] * 2


def test_without_test_data_the_figures_are_null(tmp_path):
    run = fu_flower.run(tmp_path, FAST | {"data.test": 0, "data.validation": 0})
    row = json.loads((run.path / "audit.json").read_text())["rows"][-1]
    assert (row["metrics"]["retained_acc"], row["verdict"]) == (None, "inconclusive")
    assert "no test samples" in row["reasons"]["forgotten_acc"]
