"""A layer with two names is one layer."""

import shutil

import pytest
import torch
from safetensors.torch import save_model
from support.methods import SMALL
from support.tied import Twice

import fu_flower
from fu_flower.models import Vectors

METHODS = ["not", "fedrecovery", "federaser", "pga", "fedosd", "fedkdu"]


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    values = SMALL | {"forget.method": "retrain", "train.prepare-for": METHODS}
    return [
        fu_flower.train(
            tmp_path_factory.mktemp(name), values | {"model.name": f"support.tied:{name}"}
        ).path
        for name in ("Once", "Twice")
    ]


@pytest.mark.parametrize("method", METHODS)
def test_a_method_gives_what_it_gives_with_one_name(method, twins, tmp_path):
    once, twice = (
        fu_flower.forget(shutil.copytree(run, tmp_path / run.name), "1", method).model()
        for run in twins
    )
    assert twice.weights["backbone.conv.weight"].equal(twice.weights["backbone.features.0.weight"])
    assert torch.equal(*(Vectors(m.architecture).flatten(m.weights) for m in (once, twice)))


def test_a_file_with_one_of_the_names_is_imported(tmp_path):
    save_model(network := Twice(), file := tmp_path / "net.safetensors")
    values = {"runtime": "inline", "data.limit": 300, "model.name": "support.tied:Twice"}
    weights = fu_flower.import_model(file, "0,1", tmp_path / "run", values).model().weights
    assert weights["backbone.features.0.weight"].equal(network.conv.weight)
