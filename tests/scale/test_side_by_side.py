"""Independent work that is spread over workers gives what it gives in turn."""

import shutil
from contextlib import contextmanager

import pytest
import tomli_w
from support.methods import SMALL
from support.runs import LIGHT, STYLED, model_hash, rounds_of

import fu_flower
from fu_flower import client_app
from fu_flower.federation import ClientRouter, Workers, protocol
from fu_flower.federation.transport import build_messages, read_reply, stream_replies
from fu_flower.runtime.inline import InlineGrid, simulated_nodes
from fu_flower.settings import validate

APART = {"engine.side-by-side": True}


@pytest.fixture
def remote_tasks(monkeypatch):
    """Give inline jobs two workers. Lists each message: True for a remote task that was done."""
    sent, inline_grid, depth = [], client_app.inline_grid, []

    class Watched(InlineGrid):
        def pull_messages(self, ids):
            replies = super().pull_messages(ids)
            for reply in replies:
                kind = reply.metadata.message_type
                is_remote_task = kind == protocol.REMOTE_TASK.name
                sent.append(
                    not read_reply(protocol.REMOTE_TASK, reply).failures if is_remote_task else kind
                )
            return replies

    @contextmanager
    def two_nodes():
        depth.append(None)
        with inline_grid() as grid:
            yield grid if len(depth) > 1 else Watched(client_app.app, simulated_nodes(2))
        depth.pop()

    monkeypatch.setattr(client_app, "inline_grid", two_nodes)
    return sent


def hashes(table):
    return [(row["id"], row["model_hash"]) for row in table["rows"]]


@pytest.mark.light
def test_references(trained, tmp_path, remote_tasks):
    values = {"audit.retrainings": 3, "audit.relearning-rounds": 0}
    twin = shutil.copytree(fu_flower.forget(trained, "1").path, tmp_path / "twin")
    spread = fu_flower.audit(trained, values | APART)
    assert (remote_tasks.count(True), protocol.TRAIN.name in remote_tasks) == (3, False)
    assert len(rounds_of(trained, "reference")) == 3 * 2
    assert hashes(spread) == hashes(fu_flower.audit(twin, values))
    assert remote_tasks.count(True) == 3  # Without GPUs, `auto` works in turn.


def test_methods_with_originals_of_their_own(tmp_path, remote_tasks):
    values = SMALL | {"train.prepare-for": "retrain", "audit.relearning-rounds": 0}
    run, methods = fu_flower.train(tmp_path / "run", values), "zerofu,fedmm,fedgkt,knot,not"
    twin = shutil.copytree(run.path, tmp_path / "twin")
    remote_tasks.clear()
    spread = fu_flower.compare(run, "1", methods, APART)
    assert remote_tasks.count(True) >= 5
    assert (False in remote_tasks, protocol.QUERY.name in remote_tasks) == (False, False)
    assert hashes(spread) == hashes(fu_flower.compare(twin, "1", methods))


def test_painting(tmp_path, remote_tasks):
    run = fu_flower.train(tmp_path / "run", STYLED)
    twin, leaver = shutil.copytree(run.path, tmp_path / "twin"), next(iter(run.members))
    fu_flower.forget(run, leaver, settings=APART)
    assert remote_tasks.count(True) == 2
    assert model_hash(run) == model_hash(fu_flower.forget(twin, leaver))


def test_a_sweeps_runs(tmp_path, remote_tasks):
    grid = {"seeds": [0, 1], "leavers": [1], "methods": ["continue"]}
    (preset := tmp_path / "sweep.toml").write_text(tomli_w.dumps(LIGHT | {"sweep": grid}))
    spread = fu_flower.sweep(preset, tmp_path / "apart", APART)
    assert [kind for kind in remote_tasks if kind != "query.roster"] == [True, True]
    in_turn = fu_flower.sweep(preset, tmp_path / "in-turn")
    assert [r["means"]["retained_acc"] for r in spread] == [
        r["means"]["retained_acc"] for r in in_turn
    ]


def fail(grid):
    raise ValueError("no luck")


def test_a_failed_remote_task_is_left_to_the_caller(tmp_path, caplog):
    caplog.set_level("INFO", "fu_flower")
    settings, grid = validate(LIGHT | APART), InlineGrid(client_app.app, simulated_nodes(2))
    Workers(grid, ClientRouter(settings), settings, tmp_path).spread("tries", [fail, fail])
    assert "left to be done in turn: ValueError: no luck" in caplog.text
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("config", "token", "cause"),
    [
        ({"client": "a", "data": "digits", "state": "."}, ".", "a site runs no remote tasks"),
        (simulated_nodes(1)[0], "elsewhere", "does not see"),
    ],
)
def test_remote_tasks_are_refused_by_sites_and_away_from_the_folder(
    config, token, cause, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    grid = InlineGrid(client_app.app, [config])
    instruction = protocol.RemoteTask(settings=validate(LIGHT), token=str(tmp_path / token))
    (reply,) = stream_replies(
        grid, build_messages(protocol.REMOTE_TASK, [(instruction, *grid.get_node_ids())], 9), 9
    )
    assert cause in read_reply(protocol.REMOTE_TASK, reply).failures[""]
