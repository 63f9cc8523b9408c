"""Capturing steps: which graphs are kept, and what happens to a step that a graph gets wrong."""

import gc
import itertools
from contextlib import nullcontext, suppress

import pytest
import torch
from support.plain import assert_same, clients, loss, network, plain_loop, workloads_of

from fu_flower.engine import Hardware, LocalTrainer, Schedule, repeat, snapshot, streams

CUDA = torch.device("cuda")


def on_gpu(*values):
    return torch.tensor(values, device="cuda")


@pytest.mark.parametrize(
    ("fault", "is_captured", "operation"),
    [
        ("on the host and on the GPU", False, lambda x: x + torch.ones(2)),
        ("cannot read", False, lambda x: x.numpy()),
        ("index on the GPU", False, lambda x: torch.ones(3)[x.long()]),
        ("generator", False, lambda x: torch.rand(2, device="cuda", generator=torch.Generator())),
        ("integers", False, lambda x: x.long() @ x.long()),
        ("waits for the device", True, lambda x: x.sum().item()),
        ("waits for the device", True, lambda x: x[x > 1]),
        ("copy from the host", True, lambda x: x.new_tensor([1.0])),
        ("between host and device", True, lambda x: torch.ones(2).to("cuda")),
        ("draws on the host", True, lambda x: x * torch.rand(())),
    ],
)
def test_the_pretend_gpu_catches_a_planted_fault(pretend_gpu, fault, is_captured, operation):
    x, stream = on_gpu(1.0, 2.0), Hardware(CUDA).stream()
    with suppress(RuntimeError), stream.active():
        stream.capture(lambda: operation(x)) if is_captured else operation(x)
    assert fault in pretend_gpu.faults.pop()


@pytest.mark.parametrize(
    ("guard", "fault"),
    [(None, ""), ("_private_workspaces", "workspace"), ("without_collection", "collector")],
)
def test_a_graph_outlives_another_of_its_stream(pretend_gpu, monkeypatch, guard, fault):
    if guard:
        monkeypatch.setattr(streams, guard, nullcontext)
    x, stream = on_gpu(1.0, 2.0), Hardware(CUDA).stream()
    with stream.active():
        x @ x
        kept = stream.capture(lambda: x @ x)
        stream.capture(lambda: x @ x)
        kept()
    assert gc.isenabled()
    assert {fault in message for message in pretend_gpu.faults} == ({True} if guard else set())
    pretend_gpu.faults.clear()


def test_many_clients_share_a_few_graphs(pretend_gpu):
    model, data, schedule = network(), clients(range(9, 29)), Schedule(1, 8)
    trainer = LocalTrainer(model, loss, schedule, Hardware(CUDA, 2))
    for server_round in range(2):
        results = list(trainer.run(snapshot(model), workloads_of(data, server_round), 0.1))
    assert pretend_gpu.captures == 2 * 3
    for result in results:
        expected, _ = plain_loop(model, snapshot(model), result.workload, schedule, 0.1, "cpu")
        assert_same(result.weights, expected)


def test_new_samples_each_round_need_no_new_replica_or_graph(pretend_gpu):
    trainer = LocalTrainer(network(), loss, Schedule(1, 8), Hardware(CUDA, 32))
    for server_round in range(4):
        list(trainer.run(snapshot(network()), workloads_of(clients((19,)), server_round), 0.1))
    assert (len(trainer._replicas), pretend_gpu.captures) == (1, 2)
    trainer.release()
    assert not pretend_gpu.graphs


def test_a_step_that_cannot_be_captured_runs_eagerly_and_says_so(gpu, request, caplog):
    def peeking(model, batch):
        return value if (value := loss(model, batch)).item() > 0 else -value

    model, schedule = network(torch.nn.Dropout(0.2)), Schedule(2, 8)
    (workload,) = workloads_of(clients((19,)), 0)
    (result,) = LocalTrainer(model, peeking, schedule, Hardware(gpu)).run(
        snapshot(model), [workload], 0.1
    )
    expected, _ = plain_loop(model, snapshot(model), workload, schedule, 0.1, gpu)
    assert_same(result.weights, expected, atol=1e-3, rtol=0)
    assert "cannot be captured" in caplog.text
    assert "previous error" not in caplog.text
    if "pretend_gpu" in request.fixturenames:
        request.getfixturevalue("pretend_gpu").faults.clear()


@pytest.mark.parametrize("counts_in_python", [False, True])
@pytest.mark.parametrize("size", [8, 3 << 20])
def test_a_graph_that_differs_from_its_step_is_dropped(gpu, caplog, counts_in_python, size):
    total, signs = torch.zeros(size, device=gpu), itertools.cycle([1, -1])

    def step():
        total.add_(torch.rand_like(total) + 1, alpha=next(signs) if counts_in_python else 1)

    repeat(step, 20, state=[total], hardware=Hardware(gpu), seed=0, label="steps")
    assert ("does not compute what its step does" in caplog.text) == counts_in_python
    assert (total.abs() < 15).all() if counts_in_python else (total > 20).all()
