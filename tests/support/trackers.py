"""A tracker of a user's own, and ways to read back what the built-in ones wrote."""

import os
from pathlib import Path

import torch

from fu_flower.trackers import Tracker
from support.runs import rounds_of

OWN = "support.trackers:Recording"


class Recording(Tracker):
    """Lists its calls, and raises `fault` at the round `fails_at`."""

    rounds: list = []
    closed: list = []
    fails_at, fault = None, ConnectionError

    def log(self, server_round, metrics):
        torch.rand(3)  # A tracker's own draws must not change the weights.
        if server_round == self.fails_at:
            raise self.fault("it is down")
        self.rounds.append((self.stage, server_round, metrics))

    def close(self, failed):
        self.closed.append((self.stage.name, failed))


def received():
    """Return the rounds that `Recording` got, by the stage's name."""
    by_stage = {}
    for stage, server_round, _ in Recording.rounds:
        by_stage.setdefault(stage.name, []).append(server_round)
    return by_stage


def recorded(run, stage, name="loss"):
    return [(line["round"], line[name]) for line in rounds_of(run, stage) if name in line]


def from_tensorboard(run, name="loss"):
    """Return each stage's points as TensorBoard's own reader gives them."""
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

    by_stage = {}
    for folder in {file.parent for file in Path(run).glob("trackers/tensorboard/*/events.*")}:
        events = EventAccumulator(str(folder)).Reload().Tensors(name)
        stage = folder.name.rpartition("-")[0]
        assert stage not in by_stage
        by_stage[stage] = [(event.step, event.tensor_proto.float_val[0]) for event in events]
    return by_stage


def from_mlflow(database, name="loss"):
    """Return each MLflow run with its points, by the stage's name."""
    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
    from mlflow import MlflowClient

    client, by_stage = MlflowClient(database), {}
    for run in client.search_runs([e.experiment_id for e in client.search_experiments()]):
        points = client.get_metric_history(run.info.run_id, name)
        assert run.data.tags["fu_flower.stage"] not in by_stage
        by_stage[run.data.tags["fu_flower.stage"]] = run, sorted((m.step, m.value) for m in points)
    return by_stage


def as_float32(points):
    return [(step, torch.tensor(value, dtype=torch.float32).item()) for step, value in points]
