"""Every method and training algorithm on a GPU: a pretend one, and a real one if there is one."""

import shutil
from contextlib import nullcontext

import pytest
import torch
from support.methods import FOR_CLIENTS, SMALL
from support.plain import assert_same
from support.pretend_gpu import pretend_gpus

import fu_flower
from fu_flower.strategies import registry

ON_GPU = {"device": "cuda"}
TINY = SMALL | {"data.limit": 120, "data.public": 20, "data.clients": 3, "train.rounds": 2}
TINY |= {"train.batch-size": 16, "zerofu.stand-in-samples": 32, "fedsycle.min-cluster": 2}
TINY |= {"fedsycle.compact-encoder": "fixed"}
DRAW_ON_THE_DEVICE = {"zerofu", "fedsycle", "fedmm", "fedgkt", "fedbadt"}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    values = TINY | ON_GPU | {"train.prepare-for": "all"}
    with nullcontext() if torch.cuda.is_available() else pretend_gpus() as pretend:
        run = fu_flower.train(tmp_path_factory.mktemp("gpu"), values, progress=False)
    assert not (pretend and pretend.faults)
    return run.path


@pytest.mark.parametrize("method", registry.METHODS)
def test_a_method_gives_the_weights_that_it_gives_on_a_cpu(method, prepared, gpu, tmp_path, caplog):
    def weights(device):
        run = shutil.copytree(prepared, tmp_path / device)
        targets = {"clients": "1"} if method in FOR_CLIENTS else {"classes": "3"}
        run = fu_flower.forget(run, method=method, settings={"device": device}, **targets)
        return run.model().weights

    on_gpu = weights("cuda")
    assert "eagerly" not in caplog.text
    assert all(value.isfinite().all() for value in on_gpu.values())
    if method not in DRAW_ON_THE_DEVICE:
        assert_same(on_gpu, weights("cpu"), atol=5e-3, rtol=1e-2)


@pytest.mark.parametrize(
    "values",
    [
        *({"train.algorithm": name} for name in ("fedavg", "fedprox", "fedadam", "fedyogi")),
        {"train.optimiser": "adamw", "train.lr": 1e-4, "train.class-weights": "balanced"},
        {"train.augment": "crop,rotate,flip,colour,erase", "audit.canaries": 4},
        {"sites.simulate-masks": True},
    ],
    ids=lambda values: next(iter(values.values())),
)
def test_training_gives_the_weights_that_it_gives_on_a_cpu(values, gpu, tmp_path, caplog):
    values = TINY | values | {"forget.method": "retrain"}
    if "audit.canaries" in values:
        values["audit.canary-key"] = tmp_path / "key"
        values["audit.canary-key"].write_text("0123456789abcdef" * 4)
    on_gpu, on_cpu = (
        fu_flower.train(tmp_path / device, values | {"device": device}).model().weights
        for device in ("cuda", "cpu")
    )
    assert "eagerly" not in caplog.text
    assert_same(on_gpu, on_cpu, atol=5e-3, rtol=1e-2)


@pytest.mark.parametrize("recipe", ["rehearsal", "guided"])
def test_the_deterministic_mode_repeats_zerofu(recipe, gpu, tmp_path, caplog):
    values = TINY | ON_GPU | {"model.name": "cnn", "data.image-size": 20, "train.rounds": 1}
    values |= {"data.limit": 60, "train.batch-size": 32, "zerofu.rounds": 1, "zerofu.steps": 1}
    values |= {"engine.deterministic": True, "zerofu.recipe": recipe}
    run = fu_flower.train(tmp_path / "one", values).path
    runs = run, shutil.copytree(run, tmp_path / "other")
    assert len({fu_flower.forget(copy, "1").model().hash for copy in runs}) == 1
    assert "deterministic" not in caplog.text
    assert not torch.are_deterministic_algorithms_enabled()
