"""A site's worker: when it stays, when it is replaced, and what a crash costs."""

import itertools
import os

import psutil
import pytest
from flwr.app import Context, Message, RecordDict
from support.own_task import OwnTask

from fu_flower.runtime.flower_private import set_message_id, set_server_identity
from fu_flower.supernode import worker
from fu_flower.supernode.worker import Executor


@pytest.fixture
def executor(monkeypatch):
    monkeypatch.setattr(worker, "_PRELOADED", ["support.own_task", "fu_flower.client_app"])
    yield (executor := Executor())
    executor.worker.stop()


@pytest.fixture
def ask(executor):
    numbers = itertools.count()

    def answer(action="ask", run=1, number=None, **config):
        set_server_identity(run)
        message = set_message_id(
            Message(RecordDict(), 2, f"query.{action}"), number or str(next(numbers))
        )
        context = Context(run, 2, {"modules": "*"} | config, RecordDict(), {})
        reply, _ = executor.answer(OwnTask(1, message, context, "someone/app", "1", "", b""))
        return reply.error.reason if reply.has_error() else reply.content["own"]["pid"]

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


def test_a_site_refuses_the_servers_app_and_logs_that(ask, tmp_path):
    assert "runs only installed code, and not someone/app" in ask(modules="", state=str(tmp_path))
    assert '"in_clear": ["error"]' in (tmp_path / "sent.jsonl").read_text()


def test_a_message_that_comes_again_is_not_worked_on_again(ask):
    assert ask(number="lost") == ask("crash", number="lost") == ask()
