"""By default only a command that trains starts Ray."""

import pytest
from support.runs import LIGHT

import fu_flower
from fu_flower.ops import launch

pytestmark = pytest.mark.light


@pytest.mark.parametrize(("method", "starts"), [("retrain", 2), ("ridge", 1)])
def test_ray_starts_only_for_training(method, starts, tmp_path, monkeypatch):
    started = []

    def simulate(text, *_):
        started.append(job := launch.Job.model_validate_json(text))
        launch.start(job.model_copy(update={"settings": inline(job.settings)}), 0)

    def inline(settings):
        return settings.model_copy(update={"runtime": "inline"})

    monkeypatch.setattr(launch, "simulate", simulate)
    values = LIGHT | {"runtime": "auto", "forget.method": method}
    values |= {"train.algorithm": "ridge", "ridge.width": 64} if method == "ridge" else {}
    run = fu_flower.train(tmp_path / "run", values, progress=False)
    auto = {"runtime": "auto"}
    fu_flower.forget(run, "1", settings=auto, progress=False)
    fu_flower.evaluate(run, settings=auto, progress=False)
    assert len(started) == starts
