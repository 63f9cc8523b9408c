"""The main job on a GPU for each kind of data, and on two pretend GPUs."""

import pytest
from support.internals import train_on
from support.methods import QUICK, SMALL
from support.pretend_gpu import pretend_gpus
from support.runs import model_hash
from support.tables import SETTINGS, patients, reviews, save_csv, save_encoder
from support.videos import write_moving_digits

import fu_flower
from fu_flower import client_app
from fu_flower.runtime.inline import InlineGrid, simulated_nodes

BRIEF = {"device": "cuda", "train.rounds": 1, "train.epochs": 1, "audit.retrainings": 1}
BRIEF |= {"zerofu.stand-in-samples": 32, "audit.features": 8, "audit.relearning-rounds": 1}


def table(folder):
    return SETTINGS | QUICK | {"data.source": save_csv(folder / "t.csv", patients())}


def text(folder):
    source = save_csv(folder / "t.csv", reviews(), ["client", "review", "label"])
    encoder = save_encoder(folder / "encoder")
    return SETTINGS | QUICK | {"data.source": source, "data.columns": "", "model.weights": encoder}


def tokens(folder):
    values = text(folder)
    values["model.name"] = values.pop("model.weights")
    return values | {"data.tokens": 8, "forget.method": "retrain"}


def video(folder):
    data = {"data.source": write_moving_digits(folder / "clips"), "data.frames": 3}
    data |= {"data.image-size": 16, "data.partition": "iid", "data.limit": 60, "data.public": 0}
    return SMALL | data | {"model.name": "fu_flower.testing:backbone-lstm", "data.clients": 3}


def closed_form(folder):
    values = {"data.limit": 120, "data.public": 0, "train.prepare-for": "ridge"}
    return SMALL | values | {"train.algorithm": "ridge", "ridge.width": 72, "forget.method": "auto"}


def closed_form_table(folder):
    return table(folder) | {"train.algorithm": "ridge", "ridge.width": 48}


@pytest.mark.parametrize("task", [table, text, tokens, video, closed_form, closed_form_table])
def test_a_task_goes_from_training_to_an_audit(task, gpu, tmp_path, caplog):
    run = fu_flower.train(tmp_path / "run", task(tmp_path) | BRIEF)
    rows = fu_flower.audit(fu_flower.forget(run, list(run.members)[1]))["rows"]
    assert all(row["metrics"]["retained_acc"] is not None for row in rows)
    assert "eagerly" not in caplog.text


class GpuEach(InlineGrid):
    """Each node is like a process of its own, which sees one GPU. The server shares the first."""

    def __init__(self, gpus):
        super().__init__(client_app.app, simulated_nodes(gpus.count))
        self.gpus, self.caches, self.kinds = gpus, {}, set()

    def _deliver(self, message):
        number = self.get_node_ids().index(message.metadata.dst_node_id)
        self.kinds.add((number, message.metadata.message_type))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(self.gpus, "device", number)
            patch.setattr(client_app, "_nodes", self.caches.setdefault(number, {}))
            return super()._deliver(message)


def test_the_main_job_gives_the_same_on_two_gpus_as_on_one(tmp_path):
    values = SMALL | BRIEF | {"data.limit": 120, "data.public": 0, "audit.retrainings": 2}
    for count in (1, 2):
        with pretend_gpus(count) as gpus:
            run = train_on(grid := GpuEach(gpus), tmp_path / str(count), values)
            fu_flower.audit(fu_flower.forget(run, "0", grid=grid), grid=grid)
        assert (gpus.faults, gpus.used) == ([], set(range(count)))
    assert {(0, "train.remote_task"), (1, "train.remote_task")} <= grid.kinds
    assert model_hash(tmp_path / "1") == model_hash(tmp_path / "2")
