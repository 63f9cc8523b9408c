"""Every path of the engine computes what a plain eager loop computes."""

import warnings

import pytest
import torch
from support.plain import assert_same, clients, loss, network, plain_loop, workloads_of
from torch import nn

from fu_flower.engine import Hardware, LocalTrainer, Schedule, computing, snapshot
from fu_flower.engine.arithmetic import deterministic
from fu_flower.engine.batches import batch_sizes
from fu_flower.engine.resampling import resize, sample_grid

CUDA, REAL = torch.device("cuda"), pytest.mark.cuda
HARDWARE = [
    pytest.param("cpu", Hardware(workers=1), id="one-core"),
    pytest.param("cpu", Hardware(workers=3), id="threads"),
    pytest.param("pretend", Hardware(CUDA, 4), id="graphs"),
    pytest.param("pretend", Hardware(CUDA, 1), id="graphs-in-waves"),
    pytest.param("full", Hardware(CUDA, 4), id="streamed"),
    pytest.param("cpu", Hardware(bfloat16=True), id="bfloat16"),
    pytest.param("pretend", Hardware(CUDA, 4, bfloat16=True), id="graphs-bfloat16"),
    pytest.param("cpu", Hardware(workers=2, compiled=True), id="compiled", marks=pytest.mark.slow),
    pytest.param("real", Hardware(CUDA, 4), id="cuda", marks=REAL),
    pytest.param("real", Hardware(CUDA, 1), id="cuda-in-waves", marks=REAL),
    pytest.param("real-full", Hardware(CUDA, 4), id="cuda-streamed", marks=REAL),
    pytest.param("real", Hardware(CUDA, 2, False), id="cuda-eager", marks=REAL),
    pytest.param("real", Hardware(CUDA, 4, bfloat16=True), id="cuda-bfloat16", marks=REAL),
    pytest.param("real", Hardware(CUDA, 4, compiled=True), id="cuda-compiled", marks=REAL),
]


@pytest.fixture
def machine(request, monkeypatch):
    """Return the device of the plain loop. A `full` GPU is a pretend one without free memory."""
    if request.param in ("pretend", "full"):
        request.getfixturevalue("pretend_gpu").free *= request.param != "full"
    if request.param == "real-full":
        monkeypatch.setattr(Hardware, "free_bytes", lambda _: 0)
    with computing(device := "cuda" if "real" in request.param else "cpu"):
        yield device


def loss_in_bfloat16(model, batch):
    logits = model(batch["x"])
    assert logits.dtype == torch.bfloat16
    return nn.functional.cross_entropy(logits + batch["offset"], batch["y"])


def distance(weights, others):
    names = [name for name, value in weights.items() if value.is_floating_point()]
    return torch.cat([(weights[k].cpu() - others[k].cpu()).flatten() for k in names]).norm()


def peeking(model, batch):
    value = loss(model, batch)
    return value if value.item() > 0 else -value


@pytest.mark.parametrize(("machine", "hardware"), HARDWARE, indirect=["machine"])
@pytest.mark.parametrize(
    ("middle", "schedule"),
    [
        ((), Schedule(2, 8)),
        ((nn.BatchNorm2d(4),), Schedule(2, 8, momentum=0.9)),
        ((nn.Flatten(), nn.Dropout(0.3)), Schedule(2, 8, "adamw", weight_decay=0.1, clip=0.5)),
    ],
    ids=["sgd", "batch-norm", "dropout"],
)
def test_two_rounds_equal_a_plain_loop(machine, hardware, middle, schedule, caplog):
    if hardware.compiled:
        torch.compiler.reset()
    model, data = network(*middle), clients()
    step_loss = loss_in_bfloat16 if hardware.bfloat16 else loss
    trainer, weights = LocalTrainer(model, step_loss, schedule, hardware), snapshot(model)
    for server_round, lr in enumerate((0.05, 0.02)):
        results = list(trainer.run(weights, workloads_of(data, server_round), lr))
        assert len(results) == len(data)
        for result in results:
            assert result.error is None
            how = machine, hardware.bfloat16
            if hardware.bfloat16 and not hardware.has_streams:
                hardware.place(model)  # So few bits show the order of sums, which the layout sets.
            expected, mean = plain_loop(model, weights, result.workload, schedule, lr, *how)
            if hardware.bfloat16:  # One last bit of a weight can tip its rounding to bfloat16.
                assert distance(result.weights, expected) < 0.05 * distance(weights, expected)
            else:
                assert_same(result.weights, expected, atol=2e-5, rtol=1e-4)
            assert result.loss == pytest.approx(mean, rel=1e-2 if hardware.bfloat16 else 1e-4)
        weights = {name: value.cpu() for name, value in results[0].weights.items()}
    assert "A step cannot" not in caplog.text
    assert "eagerly" not in caplog.text
    assert trainer.plan.streamed == (hardware.free_bytes() == 0)


def test_bfloat16_is_near_float32_and_not_the_same():
    model, workloads = network(), workloads_of(clients((19,)), 0)
    (full,), (half,) = (
        LocalTrainer(model, loss, Schedule(2, 8), Hardware(bfloat16=b)).run(
            snapshot(model), workloads, 0.05
        )
        for b in (False, True)
    )
    assert half.loss != full.loss
    torch.testing.assert_close(half.weights, full.weights, atol=2e-3, rtol=0)


@pytest.mark.slow
def test_a_step_that_cannot_be_compiled_runs_as_written_and_says_so(caplog):
    model, schedule, workloads = network(), Schedule(2, 8), workloads_of(clients((19,)), 0)
    trainer = LocalTrainer(model, peeking, schedule, Hardware(compiled=True))
    (result,) = trainer.run(snapshot(model), workloads, 0.1)
    expected, _ = plain_loop(model, snapshot(model), workloads[0], schedule, 0.1, "cpu")
    torch.testing.assert_close(result.weights, dict(expected))
    assert caplog.text.count("cannot be compiled") == 1


def test_the_deterministic_mode_holds_for_its_block_alone(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":16:8")
    with deterministic(True):
        with deterministic(True):
            pass
        assert torch.are_deterministic_algorithms_enabled()
        warnings.warn("pool_cuda does not have a deterministic implementation, but", stacklevel=1)
    assert not torch.are_deterministic_algorithms_enabled()
    assert "pool_cuda has no deterministic GPU kernel" in caplog.text


def test_the_deterministic_mode_repeats_attention(gpu):
    values = torch.randn(2, 4, 512, 32).to(gpu).requires_grad_()

    def gradient():
        attended = nn.functional.scaled_dot_product_attention(values, values, values)
        assert "ScaledDotProduct" not in attended.grad_fn.name()
        return torch.autograd.grad(attended.square().sum(), values)[0]

    with deterministic(True):
        assert gradient().equal(gradient())


@REAL
def test_a_gpus_convolutions_keep_every_bit_of_float32():
    images, kernels = torch.randn(32, 64, 16, 16), torch.randn(64, 64, 3, 3)
    exact = nn.functional.conv2d(images.double(), kernels.double())
    with computing("cuda"):
        got = nn.functional.conv2d(images.cuda(), kernels.cuda()).cpu()
    assert (got - exact).norm() < 1e-5 * exact.norm()


@pytest.mark.parametrize(
    "resample",
    [
        lambda x: sample_grid(x, torch.linspace(-1.3, 1.3, 120).view(2, 5, 6, 2).sin() * 1.2),
        lambda x: resize(x, 5),
        lambda x: resize(x, 11),
    ],
)
def test_deterministic_resampling_has_pytorchs_values_and_gradients(resample, monkeypatch):
    def values_and_gradient():
        images = torch.arange(384.0).view(2, 3, 8, 8).sin().requires_grad_()
        return (values := resample(images)), *torch.autograd.grad(values.square().sum(), images)

    expected = values_and_gradient()
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    torch.testing.assert_close(values_and_gradient(), expected)


@pytest.mark.parametrize(("machine", "hardware"), HARDWARE[:4], indirect=["machine"])
def test_one_failing_client_leaves_the_others_alone(machine, hardware):
    model, data = network(), clients()
    data[1]["x"] = data[1]["x"][:, :2]
    trainer = LocalTrainer(model, loss, Schedule(1, 8), hardware)
    results = trainer.run(snapshot(model), workloads_of(data, 0), 0.1)
    has_failed = {result.workload.name: result.error is not None for result in results}
    assert has_failed == {"0": False, "1": True, "2": False, "3": False}


@pytest.mark.parametrize("size", [1, 9])
def test_batch_norm_never_gets_a_batch_of_one(size):
    model = network(nn.Flatten(), nn.BatchNorm1d(64))
    trainer = LocalTrainer(model, loss, Schedule(1, 8), Hardware())
    (result,) = trainer.run(snapshot(model), workloads_of(clients((size,)), 0), 0.1)
    assert result.error is None
    assert result.weights["2.num_batches_tracked"] == 1


def test_no_sample_is_dropped():
    assert batch_sizes(17, 8, has_batch_norm=False) == [8, 8, 1]
    assert batch_sizes(17, 8, has_batch_norm=True) == [8, 9]
    assert batch_sizes(6, 32, has_batch_norm=True) == [6]
