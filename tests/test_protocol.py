import pytest
import torch
from flwr.app import Message
from support.runs import FAST

from fu_flower import RunFailed, client_app
from fu_flower.federation import ClientRouter, protocol
from fu_flower.federation.directory import Directory
from fu_flower.federation.protocol import Instruction, Update
from fu_flower.runtime.inline import InlineGrid, simulated_nodes
from fu_flower.settings import validate


def test_a_payload_travels_as_one_array_and_keeps_its_types():
    tensors = {"a": torch.arange(6).view(2, 3).T, "b": torch.tensor(1.5, dtype=torch.bfloat16)}
    content = Update(tensors=tensors, failures={"<ü>": "why"}).pack()
    assert [len(record) for record in content.array_records.values()] == [1]
    received = Update.unpack(content)
    torch.testing.assert_close(received.tensors, tensors)
    assert received.failures == {"<ü>": "why"}


def test_another_version_is_refused():
    content = Update().pack()
    content["fu"]["version"] = protocol.VERSION + 1
    with pytest.raises(RunFailed, match="same release"):
        Update.unpack(content)


def test_flowers_private_names_still_do_what_the_inline_grid_needs():
    grid = InlineGrid(client_app.app, simulated_nodes(2))
    node = grid.get_node_ids()[1]
    content = Instruction(settings=validate(FAST), clients=["a"]).pack()
    (sent,) = grid.push_messages([Message(content, node, protocol.ROSTER.name)])
    (reply,) = grid.pull_messages([sent])
    assert (reply.metadata.reply_to_message_id, reply.metadata.src_node_id) == (sent, node)


def test_clients_are_balanced_over_the_nodes_by_their_work():
    settings, work = validate(FAST), {"0": 2, "1": 10, "2": 5, "3": 4}
    grid, instruction = (
        InlineGrid(client_app.app, simulated_nodes(2)),
        Instruction(settings=settings),
    )
    messages = (
        ClientRouter(settings)
        .dispatch(grid, protocol.ROSTER, lambda clients: instruction, work)
        .messages
    )
    assert [Instruction.unpack(message.content).clients for message in messages] == [
        ["1"],
        ["2", "3", "0"],
    ]


def test_a_gpu_that_only_the_server_sees_is_pointed_out(monkeypatch, caplog):
    monkeypatch.setattr("fu_flower.federation.directory.has_usable_gpu", lambda: True)
    monkeypatch.setattr(
        "fu_flower.engine.configuration.choose_device", lambda wanted: torch.device("cpu")
    )
    Directory(validate({}), ["0"]).hosts(InlineGrid(client_app.app, simulated_nodes(1)))
    assert "federations/gpu.toml" in caplog.text
