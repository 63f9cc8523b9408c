"""TensorBoard and MLflow on local files, and Weights & Biases in its offline mode."""

import json
import os
import struct
import sys
from types import SimpleNamespace

import pytest
from sqlalchemy import URL
from support.processes import Command
from support.runs import FAST, model_hash, pairs
from support.trackers import as_float32, from_mlflow, from_tensorboard, recorded

import fu_flower


def train(run, values):
    return fu_flower.train(run, values, progress=False)


def sqlite(path):
    return URL.create("sqlite", database=str(path)).render_as_string()


def forget_the_last_round_sent(run):
    """Leave what a kill leaves, between a tracker's taking a round and the record of that."""
    for path in run.glob("trackers/*/sent/*.json"):
        record = json.loads(path.read_text())
        path.write_text(json.dumps(record | {"round": record["round"] - 1}))


def test_tensorboard_and_mlflow_from_training_to_purge(trained, monkeypatch, caplog):
    run = trained.rename(trained.with_name("données 100% [a]?"))
    database = run / "trackers/mlflow/mlflow.db"
    train(run, {"log.to": "TensorBoard,mlflow", "train.rounds": 3})
    forget_the_last_round_sent(run)
    train(run, {"train.rounds": 4})
    fu_flower.forget(run, "1", "retrain", progress=False)
    for name in ("loss", "val_acc"):
        first, second = recorded(run, "train", name), recorded(run, "retrain", name)
        assert from_tensorboard(run, name) == {
            "train": as_float32(first),
            "request-1-retrain": as_float32(second),
        }
        runs = from_mlflow(sqlite(database), name)
        assert {k: v[1] for k, v in runs.items()} == {"train": first, "request 1 retrain": second}
    mlflow_run = runs["train"][0]
    assert (mlflow_run.info.status, mlflow_run.data.params["train.epochs"]) == ("FINISHED", "1")
    assert os.listdir(run.parent) == [run.name]

    elsewhere = database.read_bytes()
    (receipt,) = fu_flower.purge(run, progress=False)
    assert not any("tracker" in text for text in receipt["remains"])
    assert (receipt["erased"]["trackers' files"], os.listdir(run / "trackers")) == (2, [])
    train(run, {})
    assert from_tensorboard(run).keys() == {"request-1-retrain"}
    assert from_mlflow(sqlite(database) + "?timeout=5").keys() == {"request 1 retrain"}

    (shared := run.with_name("shared.db")).write_bytes(elsewhere)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", sqlite(shared))
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "fu-flower")
    train(run, {"train.rounds": 5})
    runs = from_mlflow(sqlite(shared))
    assert runs["request 1 retrain"][1] == recorded(run, "retrain")
    assert runs["train after request 1"][1] == recorded(run, "train")
    assert "failed" not in caplog.text


def wandb_records(path):
    """Return the records of an offline run's file, which has LevelDB's log format."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, position, records = path.read_bytes(), 7, []
    assert len(content) < 32768, "a record may span two blocks"
    while position < len(content):
        _, length, _ = struct.unpack_from("<IHB", content, position)
        records.append(Record.FromString(content[position + 7 : position + 7 + length]))
        position += 7 + length
    return records


def test_wandb_offline(trained, tmp_path, monkeypatch, caplog):
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    monkeypatch.setenv("WANDB_PROJECT", "mine")
    monkeypatch.setattr(sys, "argv", ["fu", "forget", "--client", "St-Mary"])
    try:
        train(trained, {"log.to": "wandb"})
        monkeypatch.setenv("WANDB_DIR", str(tmp_path / "chosen"))
        train(trained, {"train.rounds": 3})
    finally:
        sys.modules["wandb"].teardown()
    assert (os.environ["WANDB_ERROR_REPORTING"], "failed" in caplog.text) == ("false", False)
    files = [*trained.glob("trackers/wandb/**/*.wandb"), *tmp_path.glob("chosen/**/*.wandb")]
    records = [record for file in files for record in wandb_records(file)]
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in r.history.item}
        for r in records
        if r.HasField("history")
    ]
    assert [(row["_step"], row["loss"]) for row in rows] == recorded(trained, "train")
    runs = [record.run for record in records if record.HasField("run")]
    assert (len(files), len({run.run_id for run in runs})) == (2, 1)
    assert {(run.project, run.display_name) for run in runs} == {("mine", "run: train")}
    assert not any(b"St-Mary" in file.read_bytes() for file in files)


def test_wandb_without_an_account_is_refused_before_training(trained, monkeypatch, fu):
    monkeypatch.setattr("fu_flower.trackers.registry.find_spec", lambda name: True)
    monkeypatch.setitem(sys.modules, "wandb", SimpleNamespace(login=lambda **_: False))
    monkeypatch.delenv("WANDB_MODE")
    status, _, err = fu("train", "log.to=wandb", "train.rounds=3", "--out", trained)
    assert (status, "wandb login" in err, len(recorded(trained, "train"))) == (2, True, 2)
    assert fu_flower.Run.open(trained).settings.log.to == ()


@pytest.mark.slow
def test_through_flower_with_workers_side_by_side(tmp_path, monkeypatch):
    values = FAST | {"forget.method": "retrain", "audit.retrainings": 2}
    through = {"runtime": "simulation", "engine.side-by-side": True, "engine.cores": 2}
    run, given = tmp_path / "run", pairs(values | through | {"log.to": "tensorboard,mlflow"})
    status, _, err = Command("run", *given, "--out", run).finish()
    assert (status, "2 workers share" in err, "Warning: The tracker" in err) == (0, True, False), (
        err
    )
    loss, accuracy = (recorded(run, "train", name)[-1][1] for name in ("loss", "val_acc"))
    assert f"train: 2 of 2, loss {loss:#.3g}, validation accuracy {accuracy:.1%}" in err
    assert "reference 2 (task 2): 2 of 2, loss " in err
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    runs = {k: v[1] for k, v in from_mlflow(sqlite(run / "trackers/mlflow/mlflow.db")).items()}
    assert runs.keys() == {"train", "request 1 retrain", "reference 1", "reference 2"}
    assert sorted(runs["reference 1"] + runs["reference 2"]) == sorted(recorded(run, "reference"))
    assert from_tensorboard(run) == {k.replace(" ", "-"): as_float32(v) for k, v in runs.items()}
    assert model_hash(run) == model_hash(fu_flower.run(tmp_path / "inline", values))
