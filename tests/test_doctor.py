"""`fu doctor`, and what is said about a GPU that PyTorch cannot use."""

import json
import os
from importlib import metadata

import pytest
import torch
from support import internals
from support.runs import LIGHT

import fu_flower
from fu_flower.engine import choose_device, gpus
from fu_flower.engine.streams import CudaStream


@pytest.fixture
def examined(fu, monkeypatch):
    """Return the exit status and the findings by name, without the round on Ray."""
    internals.replace(monkeypatch, "the doctor's round on Ray", lambda: (True, "left out"))

    def examine():
        status, out, _ = fu("doctor", "--json")
        return status, {
            finding["name"]: (finding["passed"], finding["text"]) for finding in json.loads(out)
        }

    return examine


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Install an `nvidia-smi` that lists a GPU, which PyTorch does not see."""

    def install(version, mode="Default"):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho 'Tesla T4, {version}, {mode}'")
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    return install


@pytest.mark.slow
def test_this_machine_passes(fu):
    status, out, _ = fu("doctor")
    assert (status, "through Flower and Ray" in " ".join(out.split())) == (0, True)


def test_a_gpu_is_listed_and_its_graphs_are_tried(examined, gpu):
    status, findings = examined()
    assert (status, findings["GPU 0"][0], "CUDA graphs" in findings["engine"][1]) == (0, True, True)


def test_graphs_that_do_nothing_fail_the_test_of_the_engine(examined, pretend_gpu, monkeypatch):
    monkeypatch.setattr(CudaStream, "capture", lambda self, step: lambda: None)
    status, findings = examined()
    assert (status, findings["engine"][0], "engine.graphs=false" in findings["engine"][1]) == (
        1,
        False,
        True,
    )


def test_a_gpu_for_one_process_is_named_with_the_remedy(examined, driver):
    driver("580.65.06", "Exclusive_Process")
    status, findings = examined()
    assert (status, "runtime=inline" in findings["GPU"][1]) == (1, True)


def test_a_checkout_that_is_not_installed_is_examined(examined, monkeypatch):
    def requires(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "requires", requires)
    assert examined()[1]["Flower"][0]


def test_another_flower_is_named_with_the_remedy(examined, monkeypatch):
    version = metadata.version
    monkeypatch.setattr(metadata, "version", lambda n: "1.30.0" if n == "flwr" else version(n))
    status, findings = examined()
    assert (status, findings["engine"][0]) == (1, None)
    assert "pip install 'flwr[simulation]~=1.42.0'" in findings["Flower"][1]


@pytest.mark.parametrize(
    ("cuda", "version", "cause"),
    [
        ("13.0", "550.54.15", "needs driver 580 or later, and the Tesla T4 has 550.54.15"),
        (None, "580.65", "built for the CPU alone"),
        ("13.0", "580.65", "cannot open it"),
    ],
)
def test_the_cause_is_given_when_a_gpu_is_not_used(
    driver, examined, monkeypatch, tmp_path, caplog, cuda, version, cause
):
    driver(version)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    status, findings = examined()
    assert (status, cause in findings["GPU"][1], findings["engine"][0]) == (1, True, True)
    with pytest.raises(fu_flower.BadInput, match=cause):
        choose_device("cuda")
    values = {"device": "auto", "train.rounds": 1, "forget.method": "retrain"}
    fu_flower.train(tmp_path / "run", LIGHT | values)
    assert caplog.text.count("device=auto takes the CPU") == 1
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpus.why_no_gpu() is None


def test_a_gpu_without_kernels_is_not_taken(pretend_gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 0))
    assert (choose_device("auto").type, "older than" in gpus.why_no_gpu()) == ("cpu", True)
