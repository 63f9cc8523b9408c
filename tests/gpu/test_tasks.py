"""The main job on a GPU for each kind of data, and on two pretend GPUs."""

import pytest
import torch
from support.internals import train_on
from support.methods import QUICK, SMALL
from support.pretend_gpu import pretend_gpus
from support.runs import model_hash
from support.tables import SETTINGS, patients, reviews, save_csv, save_encoder
from support.videos import write_moving_digits
from torch.nn.modules.module import register_module_forward_hook

import fu_flower
from fu_flower import client_app
from fu_flower.data.simulated import simulate
from fu_flower.runtime.inline import InlineGrid, simulated_nodes
from fu_flower.tasks.transformer import MeanOfTokens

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


def adapters(folder):
    return tokens(folder) | {"model.lora": 2}


def masked(folder):
    return closed_form(folder) | {"sites.simulate-masks": True}


def video(folder):
    data = {"data.source": write_moving_digits(folder / "clips"), "data.frames": 3}
    data |= {"data.image-size": 16, "data.partition": "iid", "data.limit": 60, "data.public": 0}
    return SMALL | data | {"model.name": "fu_flower.testing:backbone-lstm", "data.clients": 3}


def closed_form(folder):
    values = {"data.limit": 120, "data.public": 0, "train.prepare-for": "ridge"}
    return SMALL | values | {"train.algorithm": "ridge", "ridge.width": 72, "forget.method": "auto"}


def closed_form_table(folder):
    return table(folder) | {"train.algorithm": "ridge", "ridge.width": 48}


@pytest.mark.parametrize(
    "task", [table, text, tokens, adapters, video, closed_form, closed_form_table, masked]
)
def test_a_task_goes_from_training_to_an_audit(task, gpu, tmp_path, caplog):
    run = fu_flower.train(tmp_path / "run", task(tmp_path) | BRIEF)
    rows = fu_flower.audit(fu_flower.forget(run, list(run.members)[1]))["rows"]
    assert all(row["metrics"]["retained_acc"] is not None for row in rows)
    assert "eagerly" not in caplog.text


def test_the_frozen_encoder_takes_the_runs_device(gpu, tmp_path, monkeypatch):
    places, forward = [], MeanOfTokens.forward

    def noting(encoder, tokens):
        places.append(tokens.device.type)
        return forward(encoder, tokens)

    monkeypatch.setattr(MeanOfTokens, "forward", noting)
    values, inputs = text(tmp_path) | BRIEF, {}
    for device in ("cuda", "cpu"):
        monkeypatch.setenv("FU_CACHE", str(tmp_path / f"cache of {device}"))
        run = fu_flower.train(tmp_path / device, values | {"device": device})
        inputs[device] = next(iter(simulate(run.settings).values())).read("train").inputs
        assert set(places) == {device}
        places.clear()
    assert inputs["cuda"] == pytest.approx(inputs["cpu"], abs=1e-5)


def test_no_part_of_a_job_may_use_tf32(tmp_path):
    allowed, values = set(), SMALL | BRIEF | {"device": "cpu", "data.limit": 120, "data.public": 0}

    def note(*_):
        allowed.add(torch.backends.cudnn.allow_tf32)

    run = fu_flower.train(tmp_path / "run", values)
    with register_module_forward_hook(note):
        fu_flower.audit(fu_flower.forget(run, "0"))
    assert (allowed, torch.backends.cudnn.allow_tf32) == ({False}, True)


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
