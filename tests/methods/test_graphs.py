"""On a GPU every step is captured. The recorder shows on the CPU that nothing is lost by that."""

import shutil

import pytest
import torch
from support.recorded import RecordedHardware

import fu_flower
from fu_flower import FedAvg
from fu_flower.clients.node import Node

OWN_STEPS = ["fedmm", "fedgkt", "fedbadt", "fedkdu", "ewc-sga", "pga", "fedquit", "mode", "fedosd"]


@pytest.mark.parametrize("method", OWN_STEPS)
def test_captured_steps_compute_what_eager_ones_do(method, prepared, tmp_path, monkeypatch, caplog):
    eager = fu_flower.forget(shutil.copytree(prepared, tmp_path / "eager"), "1", method).model()
    hardware = RecordedHardware(workers=4)
    monkeypatch.setattr(Node, "hardware", hardware)
    monkeypatch.setattr(FedAvg, "hardware", lambda self: hardware)
    captured = fu_flower.forget(prepared, "1", method).model()
    assert hardware.captures
    assert "eagerly" not in caplog.text
    torch.testing.assert_close(captured.weights, eager.weights)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_every_method_runs_on_a_gpu(prepared, caplog):
    rows = fu_flower.compare(prepared, "1", "all", {"device": "cuda"})["rows"]
    assert [row["reasons"]["verdict"] for row in rows if not row["verdict"]] == []
    assert "eagerly" not in caplog.text
