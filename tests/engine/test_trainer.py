"""Every path of the engine computes what a plain eager loop computes."""

import copy

import pytest
import torch
import torch.nn.functional as F
from support.recorded import RecordedHardware
from torch import nn

from fu_flower.engine import Hardware, Schedule, Task, Trainer, seeded, snapshot
from fu_flower.engine.lane import batch_sizes

CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
HARDWARE = [
    pytest.param(lambda: Hardware(workers=1), id="one-core"),
    pytest.param(lambda: Hardware(workers=3), id="threads"),
    pytest.param(lambda: RecordedHardware(workers=4), id="graphs"),
    pytest.param(lambda: RecordedHardware(workers=2), id="graphs-in-waves"),
    pytest.param(lambda: Hardware(torch.device("cuda"), 4), id="cuda", marks=CUDA),
    pytest.param(lambda: Hardware(torch.device("cuda"), 2, False), id="cuda-eager", marks=CUDA),
]


def network(*middle):
    with seeded(0):
        return nn.Sequential(
            nn.Conv2d(3, 4, 3, bias=False), *middle, nn.Tanh(), nn.Flatten(), nn.Linear(64, 3)
        )


def loss(model, batch):
    return F.cross_entropy(model(batch["x"]) + batch["offset"], batch["y"])


def clients(sizes=(19, 8, 3, 12)):
    with seeded(1):
        return [{"x": torch.randn(n, 3, 6, 6), "y": torch.randint(3, (n,))} for n in sizes]


def tasks_of(data, server_round):
    offset = {"offset": torch.tensor([0.1 * server_round, 0, 0])}
    return [Task(str(n), samples, 10 * server_round + n, offset) for n, samples in enumerate(data)]


def plain_loop(model, weights, task, schedule, lr, device):
    model = copy.deepcopy(model).to(device)
    model.load_state_dict(weights)
    if schedule.rule == "sgd":
        optimiser = torch.optim.SGD(model.parameters(), lr, momentum=schedule.momentum)
    else:
        optimiser = torch.optim.AdamW(model.parameters(), lr, weight_decay=schedule.weight_decay)
    shuffler, total = torch.Generator().manual_seed(task.seed), 0.0
    torch.manual_seed(task.seed)
    for _ in range(schedule.epochs):
        for rows in torch.randperm(len(task), generator=shuffler).split(schedule.batch_size):
            batch = {name: values[rows] for name, values in task.samples.items()} | task.constants
            value = loss(model, {name: values.to(device) for name, values in batch.items()})
            optimiser.zero_grad()
            value.backward()
            if schedule.clip:
                nn.utils.clip_grad_norm_(model.parameters(), schedule.clip)
            optimiser.step()
            total += value.item() * len(rows)
    return model.state_dict(), total / (schedule.epochs * len(task))


@pytest.mark.parametrize("make_hardware", HARDWARE)
@pytest.mark.parametrize(
    ("middle", "schedule"),
    [
        ((), Schedule(2, 8)),
        ((nn.BatchNorm2d(4),), Schedule(2, 8, momentum=0.9)),
        ((nn.Flatten(), nn.Dropout(0.3)), Schedule(2, 8, "adamw", weight_decay=0.1, clip=0.5)),
    ],
    ids=["sgd", "batch-norm", "dropout"],
)
def test_three_rounds_equal_a_plain_loop(make_hardware, middle, schedule, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model, data, hardware = network(*middle), clients(), make_hardware()
    trainer, weights = Trainer(model, loss, schedule, hardware), snapshot(model)
    for server_round, lr in enumerate((0.05, 0.02, 0.01)):
        results = list(trainer.run(weights, tasks_of(data, server_round), lr))
        assert len(results) == len(data)
        for result in results:
            assert result.error is None
            expected, mean = plain_loop(model, weights, result.task, schedule, lr, hardware.device)
            torch.testing.assert_close(result.weights, dict(expected), atol=2e-5, rtol=1e-4)
            assert result.loss == pytest.approx(mean, rel=1e-4)
        weights = results[0].weights


def test_a_client_keeps_its_graphs_from_round_to_round():
    model, data, hardware = network(), clients((19, 8)), RecordedHardware(workers=4)
    trainer = Trainer(model, loss, Schedule(1, 8), hardware)
    for server_round, present in enumerate((slice(1, 2), slice(2), slice(1), slice(2))):
        list(trainer.run(snapshot(model), tasks_of(data, server_round)[present], 0.1))
    assert len(hardware.captures) == 3  # Batches of 8 and 3 for one client, and of 8 for the other.


def test_a_step_that_cannot_be_captured_runs_eagerly_and_says_so(caplog):
    def peeking(model, batch):
        value = loss(model, batch)
        return value if value.item() > 0 else -value

    model, schedule, (task,) = network(), Schedule(2, 8), tasks_of(clients((19,)), 0)
    (result,) = Trainer(model, peeking, schedule, RecordedHardware()).run(
        snapshot(model), [task], 0.1
    )
    expected, _ = plain_loop(model, snapshot(model), task, schedule, 0.1, "cpu")
    torch.testing.assert_close(result.weights, dict(expected))
    assert "runs eagerly" in caplog.text


@pytest.mark.parametrize("make_hardware", HARDWARE[:4])
def test_one_failing_client_leaves_the_others_alone(make_hardware):
    model, data = network(), clients()
    data[1]["x"] = data[1]["x"][:, :2]
    trainer = Trainer(model, loss, Schedule(1, 8), make_hardware())
    results = trainer.run(snapshot(model), tasks_of(data, 0), 0.1)
    assert {r.task.name: r.error is None for r in results} == {
        "0": True,
        "1": False,
        "2": True,
        "3": True,
    }


@pytest.mark.parametrize("size", [1, 9])
def test_batch_norm_never_gets_a_batch_of_one(size):
    model = network(nn.Flatten(), nn.BatchNorm1d(64))
    trainer = Trainer(model, loss, Schedule(1, 8), Hardware())
    (result,) = trainer.run(snapshot(model), tasks_of(clients((size,)), 0), 0.1)
    assert result.error is None
    assert result.weights["2.num_batches_tracked"] == 1


def test_no_sample_is_dropped():
    assert batch_sizes(17, 8, has_batch_norm=False) == [8, 8, 1]
    assert batch_sizes(17, 8, has_batch_norm=True) == [8, 9]
    assert batch_sizes(6, 32, has_batch_norm=True) == [6]
