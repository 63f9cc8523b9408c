"""By default only a command that trains starts Ray."""

import re
import subprocess
import sys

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


def imported_by(*words):
    """Return the packages that a command imports."""
    command = [sys.executable, "-X", "importtime", "-m", "fu_flower", *map(str, words)]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr[-2000:]
    return set(re.findall(r"\| +(\w+)$", ended.stderr, re.MULTILINE))


def test_a_light_command_imports_only_what_it_uses(trained, tmp_path):
    heavy = {"ray", "sklearn", "matplotlib", "transformers", "torchvision"}
    assert imported_by("evaluate", trained, "runtime=auto") & (heavy | {"torch"}) == {"torch"}
    fu_flower.forget(trained, "1", "retrain", force=True)
    assert not imported_by("purge", trained, "--yes") & (heavy | {"torch", "flwr"})
    values = LIGHT | {"train.algorithm": "ridge", "ridge.width": 64, "forget.method": "auto"}
    closed = fu_flower.train(tmp_path / "closed", values).path
    ticket = "--ticket=T", "--client=1", "--yes", "--to", tmp_path / "pages"
    assert not imported_by("erase", closed, *ticket, "runtime=auto") & heavy
