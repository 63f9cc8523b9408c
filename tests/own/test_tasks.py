"""The core serves any registered task, and stores images and video without naming a task."""

import json

import pytest
import torch
from support import series
from support.runs import FAST

import fu_flower
from fu_flower import BadInput, Run
from fu_flower.clients import node
from fu_flower.data import named
from fu_flower.models.architecture import Architecture
from fu_flower.tasks import TASKS, InputShape, merged_task, task_of

SERIES = FAST | {
    "data.source": "series",
    "data.partition": "iid",
    "model.name": "support.series:perceptron",
    "train.rounds": 6,
    "train.lr": 0.1,
    "train.batch-size": 8,
    "forget.method": "retrain",
}


@pytest.fixture(autouse=True)
def series_task(monkeypatch):
    monkeypatch.setitem(TASKS, "series", "support.series:SeriesTask")
    monkeypatch.setitem(named.EMBEDDED, "series", series.read)


@pytest.mark.parametrize("conditioned", [False, True])
def test_a_third_task_is_trained_forgotten_audited_and_exported(tmp_path, fu, conditioned):
    settings = SERIES | {"model.conditioned": conditioned}
    run = fu_flower.train(tmp_path / "run", settings, progress=False).path
    assert task_of(Run.open(run).record.architecture) == series.SeriesTask(series.SENSORS)

    assert fu("forget", run, "--client", "0")[0] == 0
    status, printed, _ = fu("audit", run, "--json")
    assert status == 0
    rows = json.loads(printed)["rows"]
    assert min(row["metrics"]["retained_acc"] for row in rows) > 0.9

    (sample := tmp_path / "sample.txt").write_text("5 -10 190")
    assert json.loads(fu("predict", run, sample, "--json")[1])[0]["label"] == "right"

    assert fu("export", run, "--to", tmp_path / "out")[0] == 0
    described = json.loads((tmp_path / "out/model.json").read_text())
    assert described["preprocessing"] == {"sensors": list(series.SENSORS)}
    exported = torch.export.load(tmp_path / "out/model.pt2").module()
    assert exported(200 * torch.eye(3)).argmax(dim=1).tolist() == [0, 1, 2]


def test_samples_of_another_type_train_alike_from_a_mapped_file(tmp_path, monkeypatch):
    in_memory = fu_flower.train(tmp_path / "a", SERIES, progress=False)
    monkeypatch.setattr(node, "fits_in_memory", lambda size: False)
    mapped = fu_flower.train(tmp_path / "b", SERIES, progress=False)
    assert Run.open(mapped.path).model().hash == Run.open(in_memory.path).model().hash


def test_images_and_video_are_told_apart_by_frames_alone():
    image = Architecture(backbone="cnn", channels=1, image_size=16, classes=3)
    video = image.model_copy(update={"frames": 4})
    assert [task_of(image).name, task_of(video).name] == ["image", "video"]
    stored = ["backbone", "channels", "image_size", "classes", "conditioned", "encoder"]
    assert list(image.model_dump()) == [*stored, "pretrained", "init"]
    assert list(video.model_dump()) == [*stored, "pretrained", "init", "frames"]


def test_clients_are_brought_to_the_largest_shape_unless_their_tasks_differ():
    grey = InputShape(channels=1, image_size=32)
    clips = InputShape(channels=3, image_size=16, frames=4)
    assert merged_task([grey, clips]).shape == InputShape(channels=3, image_size=32, frames=4)
    three, two = (series.SeriesTask(series.SENSORS[:count]).shape for count in (3, 2))
    for shapes in ([grey, three], [three, grey], [three, two]):
        with pytest.raises(BadInput, match="data of one form"):
            merged_task(shapes)
