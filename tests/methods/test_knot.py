"""KNOT's clusters owe nothing to the leaver."""

import json

import pytest
from support.runs import LIGHT, model_hash, rounds_of

import fu_flower
from fu_flower.strategies.baselines import knot

VALUES = LIGHT | {"forget.method": "knot", "train.rounds": 1}


@pytest.fixture
def clustered_as(tmp_path, monkeypatch):
    """Return a run without client 3, which had brought about these places of the four clients."""

    def forget(places):
        monkeypatch.setattr(
            knot, "assign", lambda points, _: places if len(points) == 4 else [0, 0, 1]
        )
        run = fu_flower.train(tmp_path / json.dumps(places), VALUES)
        return fu_flower.forget(run, "3", "knot")

    return forget


def retrained(run):
    return [line["clients"] for n in (1, 2) for line in rounds_of(run.path, f"knot cluster {n}")]


def test_only_the_clusters_that_change_train_again_and_the_result_is_the_same(clustered_as):
    kept, changed = clustered_as([0, 0, 1, 1]), clustered_as([0, 1, 0, 1])
    assert (retrained(kept), retrained(changed)) == ([["2"]], [["0", "1"], ["2"]])
    assert model_hash(kept) == model_hash(changed)
    assert "3" not in kept.model().ancestry
