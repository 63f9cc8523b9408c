"""The server's processes are killed in mid-work, and the same command ends as an unbroken one."""

import os
import signal
from contextlib import suppress

import psutil
import pytest
from support.federation import needs_nginx
from support.rig import Rig
from support.runs import is_locked, model_hash, rounds_of, wait_for

import fu_flower
from fu_flower import Run

pytestmark = [needs_nginx, pytest.mark.slow]


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("server-faults"), ["brick", "chalk"]) as rig:
        rig.start_server()
        yield rig


def test_training_outlives_fu_the_superlink_and_a_cut_checkpoint(rig, tmp_path, fu):
    run, twin = rig.new_run(tmp_path, rounds=1)
    train = ("train", "train.rounds=3", "--out", run)
    rig.plan("brick", "hold hold")
    killed = rig.begin(*train)
    rig.wait_until_held("brick")
    killed.kill()

    status, _, err = fu("forget", run, "--client", "brick")
    assert (status, "Another command is working" in err) == (2, True), err
    attached = rig.begin(*train)
    wait_for(lambda: attached.says("attaches"))
    rig.release("brick")
    rig.wait_until_held("brick")
    rig.parts["link"].kill()
    status, output = attached.finish()
    assert (status, "Repeat the command to resume" in output) == (1, True), output
    assert "See that it runs" in rig.fu(*train, status=1)[1]

    checkpoint = Run.open(run).model_path()
    assert checkpoint.name == "round-000002.safetensors"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    rig.release("brick")
    rig.start_link()
    assert "is cut short" in rig.fu(*train)[1]
    assert model_hash(run) == model_hash(fu_flower.train(twin, {"train.rounds": 3}))
    assert [line["round"] for line in rounds_of(run, "train")] == [1, 2, 3]
    assert not list(run.glob("logs/job*"))


def test_forgetting_outlives_ctrl_c_a_killed_serverapp_and_a_full_disk(rig, tmp_path):
    run, twin = rig.new_run(tmp_path, rounds=2)
    forget, before = ("forget", run, "--client", "brick", "--method", "retrain"), model_hash(run)
    rig.plan("chalk", "none hold hold hold")

    def serverapps():
        return rig.parts["link"].server_apps()

    def broken_by(fault):
        command = rig.begin(*forget)
        rig.wait_until_held("chalk")
        (serverapp,) = serverapps()
        fault(command, serverapp)
        ending = command.finish()
        assert not is_locked(run)
        wait_for(lambda: not serverapps())
        (request,) = fu_flower.status(run)["requests"]
        assert (request["state"], model_hash(run)) == ("received", before)
        return ending

    def fill_disk(command, serverapp):
        serverapp.rlimit(psutil.RLIMIT_FSIZE, (10_000, 10_000))
        rig.release("chalk")

    assert broken_by(lambda command, _: os.killpg(command.process.pid, signal.SIGINT))[0] == 130
    rig.release("chalk")
    status, output = broken_by(lambda _, serverapp: serverapp.kill())
    assert (status, "Repeat the command to resume" in output) == (1, True), output
    rig.release("chalk")
    status, output = broken_by(fill_disk)
    assert (status, "The disk is full" in output) == (1, True), output

    rig.fu(*forget)
    assert model_hash(run) == model_hash(fu_flower.forget(twin, "brick", "retrain")) != before


def test_a_serverapp_that_waits_when_the_superlink_dies_lets_go_of_the_run(rig, tmp_path):
    run, _ = rig.new_run(tmp_path, rounds=1)
    command = rig.begin("forget", run, "--client", "brick", "--method", "support.stuck:Stuck")
    wait_for(lambda: (run / "logs" / "stuck").exists() or not command.is_running())
    assert command.is_running(), command.log.read_text()
    (serverapp,) = rig.parts["link"].server_apps()
    rig.parts["link"].kill()
    try:
        wait_for(lambda: not is_locked(run), seconds=60)
    finally:
        with suppress(psutil.NoSuchProcess):
            serverapp.kill()
        rig.start_link()
    status, output = command.finish()
    assert (status, "Repeat the command to resume" in output) == (1, True), output
