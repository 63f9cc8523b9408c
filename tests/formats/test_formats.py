"""Run folders of every format open whole, and can be worked on."""

import json
import shutil
from pathlib import Path

import pytest
from support.runs import rounds_of

import fu_flower
from fu_flower.store.layout import FORMAT
from fu_flower.store.model import Model

HERE = Path(__file__).parent


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, tmp_path):
    return shutil.copytree(HERE / str(request.param), tmp_path / "stored")


def holds(now, then):
    """Later releases may add fields."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], then[key]) for key in then.keys() - {"format"})
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.mark.parametrize("name", ["applied", "purged"])
def test_it_says_what_it_said_and_trains_on(stored, name):
    run, then = stored / name, json.loads((stored / f"{name}.json").read_text())
    assert holds(fu_flower.status(run), then)
    assert fu_flower.Run.open(run).model().hash == then["model_hash"]
    assert all(
        Model.load(path).is_finite()
        for path in run.rglob("round-*.safetensors")
        if "history" not in path.parts
    )
    assert "REQ-1" in fu_flower.report(run).read_text()
    assert fu_flower.train(run, {"train.rounds": 4}).rounds == 4
    assert rounds_of(run, "train")[-1]["clients"] == ["0", "2"]


def test_what_training_prepared_still_serves_and_is_purged(stored):
    run = stored / "applied"
    for method in ("fedkdu", "knot"):
        assert fu_flower.forget(run, "1", method).record.requests[0].method == method
    assert fu_flower.audit(run)["rows"][-1]["verdict"] == "forgotten"
    fu_flower.purge(run)
    assert not fu_flower.status(run)["requests"][0]["derived"]
    assert not [*run.glob("history/*"), *run.glob("originals/*/*")]
