"""By default a command with little work starts no Ray, and imports only what it uses."""

import re
import subprocess
import sys

import numpy as np
import pytest
from support.files import some_digits
from support.runs import LIGHT

import fu_flower
from fu_flower.ops import launch

pytestmark = pytest.mark.light


@pytest.mark.parametrize(
    ("method", "seconds", "starts"), [("retrain", 60, 2), ("retrain", 1, 1), ("ridge", 60, 1)]
)
def test_ray_starts_only_for_much_work(method, seconds, starts, tmp_path, monkeypatch):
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
    metrics = run.path / "metrics.jsonl"
    metrics.write_text(re.sub(r'"seconds": ?[\d.]+', f'"seconds": {seconds}', metrics.read_text()))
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


def test_a_light_command_imports_only_what_it_uses(tmp_path):
    trained = fu_flower.train(tmp_path / "run", LIGHT | {"data.partition": "disjoint"}).path
    heavy = {"ray", "sklearn", "matplotlib", "transformers", "torchvision"}
    assert imported_by("evaluate", trained, "runtime=auto") & (heavy | {"torch"}) == {"torch"}
    fu_flower.forget(trained, "1", "not", force=True)
    assert not imported_by("purge", trained, "--yes") & (heavy | {"torch", "flwr"})
    assert fu_flower.Run.open(trained).record.vacant_classes
    values = LIGHT | {"train.algorithm": "ridge", "ridge.width": 64, "forget.method": "auto"}
    pixels, labels = some_digits(200)
    np.savez(source := tmp_path / "digits.npz", x=pixels, y=labels)
    values["data.source"] = source
    closed = fu_flower.train(tmp_path / "closed", values).path
    ticket = "--ticket=T", "--client=1", "--yes", "--to", tmp_path / "pages"
    assert not imported_by("erase", closed, *ticket, "runtime=auto") & heavy
