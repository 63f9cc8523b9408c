import json

import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score, recall_score
from support.internals import node_of
from support.runs import FAST, LIGHT, contents, rounds_of

import fu_flower
from fu_flower import Run
from fu_flower.clients.node import Node
from fu_flower.data.simulated import simulate
from fu_flower.federation.protocol import MetricsReply
from fu_flower.models import restore
from fu_flower.settings import validate
from fu_flower.store.audit_metrics import METRICS
from fu_flower.store.model import Model
from fu_flower.tasks.pixels import to_input

pytestmark = pytest.mark.light


def test_the_figures_are_those_of_scoring_by_hand(tmp_path):
    run = fu_flower.forget(fu_flower.train(tmp_path, FAST), 2)
    row = fu_flower.audit(run)["rows"][0]
    model, client_datasets = run.model(before=run.record.requests[0]), simulate(run.settings)
    network = restore(model.architecture, model.weights)

    def hits(client, condition):
        test, counts = (
            client_datasets[client].read("test"),
            torch.tensor(run.label_counts()[condition]),
        )
        logits = network(to_input(torch.from_numpy(test.inputs)), counts / counts.sum())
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
    table = fu_flower.audit(
        fu_flower.forget(trained, 2, "retrain"), {"audit.retrainings": 2, "audit.margin": 0.3}
    )
    assert table == json.loads((trained / "audit.json").read_text())
    assert (table["format"], table["request"], table["leavers"]) == (3, "1", ["2"])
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
        for name, value in row["metrics"].items():
            if value is not None and METRICS[name].group != "cost":
                assert row["intervals"][name][0] <= value <= row["intervals"][name][1]
    assert Run.open(trained).status()["requests"][0]["verdict"] == "forgotten"


def test_references_are_cached_across_audits_and_methods(trained):
    fu_flower.audit(fu_flower.forget(trained, 2, "fedgkt", {"fedgkt.rounds": 1}))
    fu_flower.audit(fu_flower.forget(trained, 2, "retrain"))
    assert len(rounds_of(trained, "reference")) == 2
    fu_flower.audit(fu_flower.forget(trained, 3))
    assert [line["clients"] for line in rounds_of(trained, "reference")[2:]] == [["0", "1"]] * 2


def test_without_test_data_the_figures_are_null(tmp_path):
    run = fu_flower.run(tmp_path, LIGHT | {"data.test": 0, "data.validation": 0})
    row = json.loads((run.path / "audit.json").read_text())["rows"][-1]
    assert row["metrics"]["retained_acc"] is None
    assert row["verdict"] in ("inconclusive", "not-forgotten")
    assert "no test samples" in row["reasons"]["forgotten_acc"]


def test_balanced_accuracy_majority_and_agreement_are_scikit_learns(tmp_path):
    run = fu_flower.forget(fu_flower.train(tmp_path, FAST), 2)
    original, _, unlearned = fu_flower.audit(run)["rows"]
    client_datasets, reference = (
        simulate(run.settings),
        Model.load(max(tmp_path.glob("references/*/round-*"))),
    )
    first = run.model(before=run.record.requests[0])

    def answers(model, client, *parts):
        counts, data = (
            torch.tensor(run.label_counts()[client]),
            map(client_datasets[client].read, parts),
        )
        images = to_input(torch.cat([torch.from_numpy(part.inputs) for part in data]))
        return restore(model.architecture, model.weights)(images, counts / counts.sum()).argmax(1)

    truth = {client: client_datasets[client].read("test").labels.codes for client in "013"}

    def over_clients(score):
        return np.average([score(c) for c in truth], weights=[len(t) for t in truth.values()])

    def balanced(c):
        said = answers(first, c, "test")
        return recall_score(truth[c], said, labels=np.unique(truth[c]), average="macro")

    def loss(c):
        before, after = (
            accuracy_score(truth[c], answers(m, c, "test")) for m in (first, run.model())
        )
        return before - after

    majority = over_clients(lambda c: np.mean(truth[c] == np.argmax(run.label_counts()[c])))
    alike = (answers(m, "2", "train", "validation", "test") for m in (first, reference))
    assert original["metrics"]["retained_balanced_acc"] == pytest.approx(over_clients(balanced))
    assert original["metrics"]["majority_rate"] == pytest.approx(majority)
    assert original["metrics"]["agreement"] == pytest.approx(accuracy_score(*alike))
    assert unlearned["metrics"]["worst_client_loss"] == pytest.approx(max(0, *map(loss, truth)))


def test_a_dry_run_writes_nothing_and_counts_the_rounds_that_then_run(fu, trained):
    fu_flower.audit(fu_flower.forget(trained, 2))
    before = contents(trained)
    status, out, _ = fu("audit", trained, "audit.retrainings=3", "--dry-run", "--json")
    planned = json.loads(out)
    assert (status, contents(trained), planned["retrainings_cached"]) == (0, before, 1)
    assert "3, 1 cached" in fu("audit", trained, "audit.retrainings=3", "--dry-run")[1]
    rows = fu_flower.audit(trained, {"audit.retrainings": 3})["rows"]
    assert len(rounds_of(trained, "reference")) - 2 == planned["retraining_rounds"]
    assert len(rows) == planned["models"]


def test_without_retrainings_it_measures_and_names_what_it_cannot(trained):
    table = fu_flower.audit(fu_flower.forget(trained, 2), {"audit.retrainings": 0})
    original, unlearned = table["rows"]
    assert (original["verdict"], original["basis"]) == ("inconclusive", "none")
    assert unlearned["verdict"] in ("inconclusive", "damaged")
    assert None not in (unlearned["metrics"]["forgotten_acc"], unlearned["metrics"]["mia_auc"])
    assert "audit.retrainings" in unlearned["reasons"]["agreement"]
    assert "Without retrainings" in table["limits"][0]


@pytest.mark.parametrize(("method", "basis"), [("zerofu", "none"), ("retrain", "by-construction")])
def test_when_the_leavers_data_is_gone(trained, monkeypatch, method, basis):
    fu_flower.forget(trained, 2, method)
    rest = {
        client: held for client, held in node_of(trained).client_datasets.items() if client != "2"
    }
    monkeypatch.setattr(Node, "client_datasets", rest)
    table = fu_flower.audit(trained, {"audit.margin": 0.9})
    row = table["rows"][-1]
    assert (row["basis"], row["verdict"] == "forgotten") == (basis, method == "retrain")
    assert row["metrics"]["retained_acc"] is not None
    assert "no longer in data.source" in row["reasons"]["mia_auc"]
    assert "client 2" in table["limits"][0]


@pytest.mark.parametrize("allowed", [True, False])
def test_single_samples_leave_a_site_only_if_it_allows_that(trained, monkeypatch, allowed):
    fu_flower.forget(trained, 2)
    site = {"client": "a", "data": "d", "state": "s"} | ({"share-scores": True} if allowed else {})
    sent, pack = [], MetricsReply.pack
    monkeypatch.setattr(Node, "shares_scores", Node(site, validate({}), None).shares_scores)
    monkeypatch.setattr(MetricsReply, "pack", lambda self: sent.append(self) or pack(self))
    table = fu_flower.audit(trained, {"audit.features": 600})
    details = json.loads((trained / table["details"] / "details.json").read_text())
    labels = [sheet.labels for answer in sent for sheet in answer.by_client.values()]
    assert [bool(answer.tensors) for answer in sent] + list(map(bool, labels)) == [allowed] * 6
    assert list(details["tsne"]) == ["original", "reference-1", "zerofu"] * allowed
    assert (table["rows"][0]["metrics"]["mia_recall"] is not None) == allowed
    assert table["rows"][0]["metrics"]["mia_auc"] is not None
