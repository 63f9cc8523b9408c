"""A site's worker: when it stays, when it is replaced, and what a crash costs."""

import os

import psutil
import pytest
from flwr.app import Context, Message, RecordDict
from support.own_task import OwnTask

from fu_flower.runtime.flower_private import set_message_id, set_server_identity
from fu_flower.supernode import worker
from fu_flower.supernode.worker import Executor, Polling


class Replies(list):
    def keep(self):
        pass

    def finish(self, reply, context):
        self.append(reply.error.reason if reply.has_error() else reply.content["own"]["pid"])


@pytest.fixture
def executor(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "_PRELOADED", ["support.own_task", "fu_flower.client_app"])
    yield (executor := Executor("", Polling(tmp_path / "alive")))
    executor.worker.stop()


@pytest.fixture
def ask(executor):
    replies = Replies()

    def answer(action="ask", run=1, **config):
        set_server_identity(run)
        message = set_message_id(Message(RecordDict(), 2, f"query.{action}"), "1")
        context = Context(run, 2, config, RecordDict(), {})
        executor._carry_out(OwnTask(1, message, context, "someone/app", "1", "", b""), replies)
        return replies[-1]

    return answer


def test_an_idle_worker_ends(executor, ask, monkeypatch):
    first = ask()
    executor.stop_if_idle()
    assert psutil.pid_exists(first)
    monkeypatch.setattr("fu_flower.supernode.worker.IDLE_SECONDS", 0)
    executor.stop_if_idle()
    assert not psutil.pid_exists(first)
    assert ask() != first


def test_a_worker_lasts_until_a_purge_a_crash_or_the_next_run(ask):
    first = ask()
    assert ask() == ask("erase") == first != os.getpid()
    assert not psutil.pid_exists(first)

    second = ask()
    assert "crashed (status -9)" in ask("crash")
    third = ask()
    assert len({first, second, third, ask(run=2)}) == 4
    assert not psutil.pid_exists(third)
    assert "runs only installed code, and not someone/app" in ask(run=3, modules="")
