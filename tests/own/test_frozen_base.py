"""Frozen tensors travel once and are stored once."""

import pytest
from safetensors.torch import load, load_file
from support.internals import train_on
from support.runs import LIGHT, checkpoint, model_hash

import fu_flower
from fu_flower import BadInput, Run, client_app
from fu_flower.runtime.inline import InlineGrid, simulated_nodes

FROZEN = LIGHT | {"model.name": "fu_flower.testing:backbone", "model.freeze": "0"}
FROZEN |= {"forget.method": "retrain", "train.rounds": 3, "audit.features": 0}
BASE = {"backbone.0.weight", "backbone.0.bias"}


class Watched(InlineGrid):
    """Notes the type of each message, with the names of the tensors in it and in its reply."""

    def __init__(self):
        super().__init__(client_app.app, simulated_nodes(1))
        self.sent = []

    def _deliver(self, message):
        sent = super()._deliver(message)
        records = [*message.content.array_records.values()]
        records += self._replies[sent].content.array_records.values()
        self.sent.append(
            (message.metadata.message_type, {n for r in records for n in load(r["flat"].data)})
        )
        return sent


def test_the_base_is_sent_once_and_is_in_no_round(tmp_path):
    run = train_on(grid := Watched(), tmp_path / "run", FROZEN)
    assert run.model().base.keys() == BASE
    assert sum(kind == "train.round" and "head.weight" in names for kind, names in grid.sent) >= 3
    assert [kind for kind, names in grid.sent if names & BASE] in ([], ["query.base"])


def test_the_base_is_in_no_checkpoint_and_an_export_stands_alone(tmp_path):
    run = fu_flower.train(tmp_path / "run", FROZEN).path
    fu_flower.audit(fu_flower.forget(run, 0, "continue"))
    stored = [*run.rglob("round-*.safetensors"), *run.glob("bases/*")]
    assert [path.parent.name for path in stored if BASE & load_file(path).keys()] == ["bases"]
    assert "head.weight" in load_file(checkpoint(run / "checkpoints"))
    fu_flower.export(run, tmp_path / "export")
    assert load_file(tmp_path / "export/model.safetensors").keys() >= BASE


def test_a_purge_keeps_the_base_of_a_model_that_stays(tmp_path):
    run = fu_flower.train(tmp_path / "run", FROZEN).path
    fu_flower.purge(fu_flower.train(fu_flower.forget(run, 0), {"train.rounds": 4}))
    assert Run.open(run).model().base.keys() == BASE
    (base,) = run.glob("bases/*")
    base.unlink()
    with pytest.raises(BadInput, match="backup"):
        Run.open(run).model()


@pytest.mark.slow
def test_ray_actors_get_the_base_and_train_the_same_weights(tmp_path):
    inline = fu_flower.train(tmp_path / "inline", FROZEN)
    on_ray = {"runtime": "simulation", "engine.cores": 2}
    assert model_hash(fu_flower.train(tmp_path / "ray", FROZEN | on_ray)) == model_hash(inline)
