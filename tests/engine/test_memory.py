"""Memory decides how many clients train at once, and never what they compute."""

import pytest
import torch
from support.plain import assert_same, clients, loss, network, plain_loop, workloads_of
from support.runs import STYLED, model_hash

import fu_flower
from fu_flower.engine import Hardware, LocalTrainer, Schedule, snapshot
from fu_flower.engine.memory import MemoryPlan, is_out_of_memory, saved_for_backward
from fu_flower.engine.streams import WORKSPACE_BYTES
from fu_flower.utils import machine

SCHEDULE, GPU = Schedule(2, 8), Hardware(torch.device("cuda"), 4)


def trained(trainer, model):
    return list(trainer.run(snapshot(model), workloads_of(clients(), 0), 0.1))


def test_what_a_step_keeps_is_counted_once():
    x = torch.ones(1000, requires_grad=True)
    assert saved_for_backward(lambda: (x * x).exp().sum()) == 2 * x.nbytes


def test_more_free_memory_lets_more_clients_train_at_once(pretend_gpu):
    plans, model, largest = [], network(), workloads_of(clients(), 0)[0]
    for graphs in range(0, 20, 2):
        pretend_gpu.free = graphs * WORKSPACE_BYTES
        trainer = LocalTrainer(model, loss, SCHEDULE, GPU)
        plans.append(trainer._first_plan(largest))
    assert list(dict.fromkeys(plans)) == [
        MemoryPlan(1, streamed=True),
        *map(MemoryPlan, (1, 2, 3, 4)),
    ]


@pytest.mark.parametrize(
    ("hardware", "fits", "warnings"),
    [
        (GPU, MemoryPlan(2), 1),
        (GPU, MemoryPlan(1, streamed=True), 3),
        (Hardware(workers=4), MemoryPlan(1), 2),
    ],
)
def test_out_of_memory_leads_to_fewer_clients_and_the_same_weights(
    hardware, fits, warnings, caplog, pretend_gpu
):
    def hungry(model, batch):
        if trainer.plan != fits:
            raise torch.AcceleratorError("CUDA error: out of memory")
        return loss(model, batch)

    model = network(torch.nn.BatchNorm2d(4))
    results = trained(trainer := LocalTrainer(model, hungry, SCHEDULE, hardware), model)
    assert sorted(result.workload.name for result in results) == list("0123")
    for result in results:
        expected, _ = plain_loop(model, snapshot(model), result.workload, SCHEDULE, 0.1, "cpu")
        assert_same(result.weights, expected)
    assert caplog.text.count("Out of memory") == warnings


def test_idle_trainers_give_way_before_fewer_clients_train(pretend_gpu, caplog):
    def hungry(model, batch):
        if idle._replicas:
            raise torch.OutOfMemoryError
        return loss(model, batch)

    before = trained(idle := LocalTrainer(network(), loss, SCHEDULE, GPU), network())
    results = trained(trainer := LocalTrainer(network(), hungry, SCHEDULE, GPU), network())
    assert ([result.error for result in results], trainer.plan) == ([None] * 4, MemoryPlan(4))
    assert "Out of memory" not in caplog.text
    assert_same(trained(idle, network())[0].weights, before[0].weights)


def test_the_memory_of_graphs_is_not_taken_as_free(pretend_gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda *_: 900)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: setattr(pretend_gpu, "free", 70))
    assert GPU.free_bytes() == 70


def test_a_real_failed_allocation_ends_in_a_clear_error():
    def greedy(model, batch):
        return torch.empty(1 << 60, dtype=torch.uint8)

    results = trained(LocalTrainer(network(), greedy, SCHEDULE, Hardware(workers=2)), network())
    assert ["train.batch-size" in str(result.error) for result in results] == [True] * 4
    assert not is_out_of_memory(RuntimeError("shapes cannot be multiplied"))


def test_data_beyond_memory_is_mapped_and_gives_the_same_model(tmp_path, monkeypatch):
    values = STYLED | {"audit.backdoor": True, "forget.method": "retrain"}
    expected = model_hash(fu_flower.train(tmp_path / "held", values))
    monkeypatch.setenv("FU_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(machine, "free_memory", lambda: 0)
    run = fu_flower.train(tmp_path / "mapped", values)
    assert model_hash(run) == expected
    assert len(list(tmp_path.glob("cache/decoded/*/splits/*"))) == 2 * len(run.members)
    fu_flower.purge(fu_flower.forget(run, next(iter(run.members))))
    assert not list(tmp_path.glob("cache/decoded/*/splits/*"))


def test_a_containers_limit_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    (tmp_path / "memory.stat").write_text("anon 300\nfile 600\n")
    (tmp_path / "memory.max").write_text("1000\n")
    assert machine.free_memory() == 700
    (tmp_path / "memory.max").write_text("max\n")
    assert machine.free_memory() > 1000
