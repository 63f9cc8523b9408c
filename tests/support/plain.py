"""A small problem, and the plain eager loop that the engine is held to."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

from fu_flower.engine import Workload, seeded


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


def workloads_of(data, server_round):
    offset = {"offset": torch.tensor([0.1 * server_round, 0, 0])}
    return [
        Workload(str(n), samples, 10 * server_round + n, offset) for n, samples in enumerate(data)
    ]


def plain_loop(model, weights, workload, schedule, lr, device, bfloat16=False):
    model = copy.deepcopy(model).to(device)
    model.load_state_dict(weights)
    if schedule.rule == "sgd":
        optimiser = torch.optim.SGD(model.parameters(), lr, momentum=schedule.momentum)
    else:
        optimiser = torch.optim.AdamW(model.parameters(), lr, weight_decay=schedule.weight_decay)
    shuffler, total = torch.Generator().manual_seed(workload.seed), 0.0
    torch.manual_seed(workload.seed)
    for _ in range(schedule.epochs):
        for rows in torch.randperm(len(workload), generator=shuffler).split(schedule.batch_size):
            batch = {
                name: values[rows] for name, values in workload.samples.items()
            } | workload.constants
            with torch.autocast(torch.device(device).type, torch.bfloat16, enabled=bfloat16):
                value = loss(model, {name: values.to(device) for name, values in batch.items()})
            optimiser.zero_grad()
            value.backward()
            if schedule.clip:
                nn.utils.clip_grad_norm_(model.parameters(), schedule.clip)
            optimiser.step()
            total += value.item() * len(rows)
    return model.state_dict(), total / (schedule.epochs * len(workload))


def assert_same(weights, expected, **tolerances):
    """Compare two state dicts, wherever they lie."""
    ones, others = ({k: v.cpu() for k, v in state.items()} for state in (weights, expected))
    torch.testing.assert_close(ones, others, **tolerances)
