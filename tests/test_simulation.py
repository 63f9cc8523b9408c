"""The product through real Flower and Ray."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.files import some_digits, write_idx
from support.processes import Command
from support.runs import FAST, ROOT, model_hash, pairs, rounds_of, wait_for

import fu_flower
from fu_flower.runtime.environment import QUIET, flower_environment
from fu_flower.runtime.simulation import new_scratch
from fu_flower.runtime.supervisor import free_port, is_listening

SIMULATED = FAST | {"runtime": "simulation"}


def hashes(run):
    return [row["model_hash"] for row in json.loads(Path(run, "audit.json").read_text())["rows"]]


def test_the_main_job_gives_the_weights_of_inline_and_leaves_no_process(tmp_path):
    (key := tmp_path / "canary.key").write_text("any text will do as a key")
    values = {"train.fraction": 0.75, "zerofu.student": "per-client"}
    values |= {"audit.canaries": 4, "audit.canary-key": key}
    status, out, err = Command(
        "run", *pairs(SIMULATED | values), "--out", tmp_path / "ray"
    ).finish()
    assert (status, "reference-1" in out, "INFO" in out + err) == (0, True, False), err
    assert "INFO" in (tmp_path / "ray" / "logs" / "flower.log").read_text()
    assert hashes(tmp_path / "ray") == hashes(fu_flower.run(tmp_path / "inline", FAST | values))


DRAW_IN_FORKS = """
import os, ray, fu_flower.server_app, fu_flower.client_app
from fu_flower.runtime.flower_private import load_simulation

load_simulation()
for _ in range(2):
    if not os.fork():
        print(ray.ObjectRef.from_random().hex(), flush=True)
        os._exit(0)
    os.wait()
"""


def test_forked_workers_draw_different_ids():
    drawn = subprocess.check_output([sys.executable, "-c", DRAW_IN_FORKS], text=True).split()
    assert len(set(drawn)) == 2


def test_zerofu_needs_neither_the_data_nor_its_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FU_CACHE", str(tmp_path / "cache"))
    data = write_idx(tmp_path / "data", *some_digits())
    run = fu_flower.train(tmp_path / "run", FAST | {"data.source": data})
    shutil.rmtree(data)
    shutil.rmtree(tmp_path / "cache")
    status, out, err = Command("forget", run.path, "--client", 1, "runtime=simulation").finish()
    assert (status, "applied" in out) == (0, True), err


@pytest.mark.parametrize(
    ("backbone", "message"),
    [
        ("Raises", "clients 0, 1, 2, 3: ValueError: not in training mode"),
        pytest.param("Dies", "The simulated node of client", marks=pytest.mark.slow),
    ],
)
def test_a_failed_run_exits_1(tmp_path, backbone, message):
    model = f"model.name=support.backbones:{backbone}"
    status, _, err = Command(
        "train", *pairs(SIMULATED), "engine.cores=1", model, "--out", tmp_path
    ).finish()
    assert (status, message in err) == (1, True), err
    assert fu_flower.status(tmp_path)["rounds"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_command_leaves_no_process_and_resumes(tmp_path, how):
    out = tmp_path / "broken"
    command = Command("train", *pairs(SIMULATED), "train.rounds=10000", "--out", out)
    wait_for(lambda: len(rounds_of(out, "train")) >= 3)
    assert len(command.family()) > 4
    command.process.send_signal(how)
    assert command.finish()[0] == (130 if how == signal.SIGINT else -how)
    rounds = fu_flower.status(out)["rounds"] + 2
    more = FAST | {"train.rounds": rounds, "train.schedule-rounds": 10000}
    assert model_hash(fu_flower.train(out, more)) == model_hash(
        fu_flower.train(tmp_path / "whole", more)
    )


def test_plain_flwr_run_does_the_main_job(tmp_path):
    scratch, port = new_scratch(), free_port()
    env = flower_environment(scratch) | {"RAY_TMPDIR": str(scratch)}
    (scratch / "flwr").mkdir()
    connection = f'[superlink.own]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
    (scratch / "flwr" / "config.toml").write_text('[superlink]\ndefault = "own"\n' + connection)
    (preset := tmp_path / "fast.toml").write_text(
        "".join(f"{k} = {v!r}\n" for k, v in SIMULATED.items())
    )
    # A clone may have any name, and Flower demands a plain one.
    (app := tmp_path / "fu-flower").mkdir()
    shutil.copy(ROOT / "pyproject.toml", app)
    for package in ("fu_flower", "strategies", "clients"):
        shutil.copytree(ROOT / package, app / package, symlinks=True)
    link = subprocess.Popen(
        ["flower-superlink", "--insecure", "--simulation", f"--port={port}"], env=env
    )
    try:
        wait_for(lambda: is_listening(port))
        config = f'preset="{preset}" out="{tmp_path / "plain"}" forget.client=2'
        ended = subprocess.run(
            ["flwr", "run", ".", "--stream", "-c", config],
            cwd=app,
            env=env,
            capture_output=True,
            text=True,
        )
    finally:
        link.terminate()
        link.wait()
        shutil.rmtree(scratch, ignore_errors=True)
    assert "reference-1" in ended.stdout, ended.stdout + ended.stderr
    assert hashes(tmp_path / "plain") == hashes(
        fu_flower.run(tmp_path / "inline", FAST | {"forget.client": 2})
    )


def test_calls_to_the_outside_are_off_and_the_users_home_is_not_written_to(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    (home / "photos").mkdir()
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("FLWR_TELEMETRY_ENABLED", "1")
    env = flower_environment(scratch)
    assert QUIET.items() <= env.items()
    assert sorted(os.listdir(env["HOME"])) == ["photos", "ray_bootstrap_config.yaml"]
    assert os.listdir(home) == ["photos"]


@pytest.mark.slow
def test_with_its_papers_training_zerofu_closes_most_of_a_real_gap(tmp_path):
    preset = ROOT / "experiments" / "paper-training.toml"
    assert Command("run", preset, "--out", tmp_path).finish()[0] == 0
    original, *references, zerofu = json.loads((tmp_path / "audit.json").read_text())["rows"]
    retrained = sum(row["metrics"]["forgotten_acc"] for row in references) / len(references)
    before, after = (abs(row["metrics"]["forgotten_acc"] - retrained) for row in (original, zerofu))
    assert after < 0.2 * before
    assert (original["verdict"], zerofu["basis"]) == ("not-forgotten", "measured")
    assert zerofu["metrics"]["retained_acc"] > 0.85
    assert (tmp_path / "report.html").exists()


@pytest.mark.cuda
def test_the_main_job_on_a_gpu(tmp_path):
    values = SIMULATED | {
        "device": "cuda",
        "data.clients": 50,
        "data.limit": 1500,
        "train.rounds": 20,
    }
    status, _, err = Command("run", *pairs(values), "--out", tmp_path).finish()
    assert (status, "Warning" in err) == (0, False), err
