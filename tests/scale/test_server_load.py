"""The server holds a few replies at a time, and a message imports no more than it needs."""

import subprocess
import sys

import pytest
import torch
from support.files import some_digits, write_idx
from support.runs import FAST, contents, model_hash

import fu_flower
from fu_flower import client_app
from fu_flower.federation import ClientRouter, protocol
from fu_flower.runtime.inline import InlineGrid, simulated_nodes
from fu_flower.settings import validate
from fu_flower.store import history
from fu_flower.strategies.training import fedavg


def test_single_updates_come_a_few_at_a_time_and_are_stored_the_same(tmp_path, monkeypatch):
    values = FAST | {"data.clients": 8, "train.prepare-for": "fedkdu,federaser"}
    whole = fu_flower.train(tmp_path / "whole", values)
    monkeypatch.setattr(fedavg, "_WEIGHTS_A_REPLY", 1)
    monkeypatch.setattr(history, "_IN_MEMORY", 1)
    held, pull = [], InlineGrid.pull_messages

    def counting(grid, ids):
        held.append(len(grid._replies))
        return pull(grid, ids)

    monkeypatch.setattr(InlineGrid, "pull_messages", counting)
    waves = fu_flower.train(tmp_path / "waves", values)
    assert (max(held), sum(held) > 2 * 8) == (2, True)
    assert model_hash(waves) == model_hash(whole)
    stored = (sorted(contents(run.path / "history").values()) for run in (waves, whole))
    assert next(stored) == next(stored)


def test_a_shelf_gives_back_what_it_got_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "_IN_MEMORY", 20)
    vectors, kept = (
        {name: torch.randn(4) for name in "abc"},
        history.SpooledUpdates(tmp_path),
    )
    for name, vector in vectors.items():
        kept.put(name, vector)
        assert torch.equal(kept["a"], vectors["a"])
    kept.arrange(["c", "d", "a"])
    assert list(kept) == ["c", "a"]
    assert torch.equal(kept["c"], vectors["c"])
    assert not list(tmp_path.iterdir())


def test_all_messages_of_a_round_share_one_packed_model():
    settings, grid = validate(FAST), InlineGrid(client_app.app, simulated_nodes(3))
    instruction = protocol.Instruction(settings=settings, tensors={"w": torch.ones(9)})
    work = dict.fromkeys("012", 1)
    messages = (
        ClientRouter(settings)
        .dispatch(grid, protocol.ROSTER, lambda clients: instruction, work)
        .messages
    )
    assert len({id(message.content["tensors"]["flat"].data) for message in messages}) == 1
    asked = [protocol.Instruction.unpack(message.content) for message in messages]
    assert [(q.clients, int(q.tensors["w"].sum())) for q in asked] == [([c], 9) for c in "012"]


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import fu_flower.cli.commands", {"torch", "flwr", "pydantic"}),
        (
            f"import fu_flower; fu_flower.train('run', {FAST | {'data.source': 'data'}})",
            {"torch._dynamo", "torchvision", "sklearn", "scipy", "matplotlib", "transformers"},
        ),
    ],
    ids=["command", "training"],
)
def test_slow_imports_wait_until_they_are_needed(code, unwanted, tmp_path):
    write_idx(tmp_path / "data", *some_digits())
    script = f"{code}; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert "fu_flower" in loaded.split()
    assert not unwanted & set(loaded.split())
