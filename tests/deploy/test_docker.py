"""The files in docker/, as far as they can be tried without an engine."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from contextlib import ExitStack
from graphlib import TopologicalSorter
from pathlib import PurePosixPath

import pytest
from support.federation import SHARED, Daemon, needs_nginx, with_scripts
from support.runs import ROOT, model_hash, pairs, wait_for

import fu_flower
from fu_flower.runtime.supervisor import free_port

DOCKERFILE = (ROOT / "docker" / "Dockerfile").read_text()
WORKDIR = re.findall(r"^WORKDIR (\S+)", DOCKERFILE, re.MULTILINE)[-1]
SITES = ["site-1", "site-2", "site-3"]

needs_compose = pytest.mark.skipif(
    not shutil.which("docker-compose"), reason="docker-compose is not installed"
)


def services(*overlays, **variables):
    """Return the services as the real docker-compose reads them."""
    files = [f"--file={name}" for name in ("compose.yaml", *overlays)]
    ended = subprocess.run(
        ["docker-compose", *files, "config", "--format=json"],
        cwd=ROOT / "docker",
        env=with_scripts() | variables,
        capture_output=True,
        text=True,
    )
    assert (ended.returncode, ended.stderr) == (0, "")
    return json.loads(ended.stdout.replace("$$", "$"))["services"]


def volumes_of(service):
    return {
        str(PurePosixPath(volume["target"]).relative_to(WORKDIR)): volume["source"]
        for volume in service["volumes"]
    }


def test_what_the_dockerfile_copies_builds_the_whole_package(tmp_path):
    allowed = re.findall(r"^!(\S+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    copies = re.findall(r"^COPY (.+) \S+$", DOCKERFILE, re.MULTILINE)
    sources = [name for line in copies for name in line.split()]
    assert sorted(sources) == sorted(allowed)
    subprocess.run(["cp", "-RP", *sources, tmp_path], cwd=ROOT, check=True)
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t=wheel"], cwd=tmp_path, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        packed = set(wheel.namelist())
    assert {"fu_flower/strategies/zerofu.py", "fu_flower/clients/zerofu.py"} <= packed


@needs_compose
def test_daemons_restart_and_a_site_has_only_its_own_folder():
    found = services()
    daemons = {name for name, service in found.items() if service.get("restart")}
    assert daemons == {name for name in found if "healthcheck" in found[name]}
    assert daemons == {"front", "superlink", *SITES}
    for site in SITES:
        assert (volumes_of(found[site]), found[site].get("network_mode")) == ({site: site}, None)
    owned = re.search(r"mkdir (.+) \\", DOCKERFILE)[1].split()
    assert {path for service in found.values() for path in volumes_of(service)} == set(owned)
    assert not any("ports" in service or "user" in service for service in found.values())
    assert re.findall(r"^USER (\S+)", DOCKERFILE, re.MULTILINE) == ["10001"]


@needs_compose
def test_the_gpu_overlay_builds_for_cuda_and_gives_a_gpu_to_all_that_train():
    found = services("compose.gpu.yaml")
    assert {service["image"] for service in found.values()} == {"fu-flower:cuda"}
    assert found["setup"]["build"]["args"] == {"FLAVOUR": "cuda"}
    assert {name for name in found if "nvidia" in str(found[name])} == {"superlink", *SITES}


@needs_compose
@needs_nginx
@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_demos_own_commands_train_and_forget(tmp_path):
    """Each service gets a folder with its own volumes alone, and waits for what it depends on."""
    settings = " ".join(pairs(SHARED | {"train.rounds": 1}))
    found = services(FU_HOST="127.0.0.1", FU_PORT=str(free_port()), FU_SETTINGS=settings)
    started = {}

    def place(name):
        return {"cwd": tmp_path / name, "env": with_scripts() | found[name].get("environment", {})}

    def is_healthy(name):
        assert started[name].is_running(), started[name].log.read_text()
        _, probe = found[name]["healthcheck"]["test"]
        return subprocess.run(probe, shell=True, capture_output=True, **place(name)).returncode == 0

    def wait_until(name, condition):
        if condition == "service_healthy":
            wait_for(lambda: is_healthy(name))
        elif condition != "service_started":
            assert started[name].process.wait(900) == 0, started[name].log.read_text()

    needs = {name: service.get("depends_on", {}) for name, service in found.items()}
    with ExitStack() as running:
        for name in TopologicalSorter(needs).static_order():
            for other, need in needs[name].items():
                wait_until(other, need["condition"])
            (tmp_path / name).mkdir()
            for path, source in volumes_of(found[name]).items():
                (volume := tmp_path / "volumes" / source).mkdir(parents=True, exist_ok=True)
                (tmp_path / name / path).symlink_to(volume)
            if name in SITES:  # Here they share one network with whatever else is running.
                (tmp_path / name / name / "port").write_text(str(free_port()))
            started[name] = Daemon(found[name]["command"], tmp_path / f"{name}.log", **place(name))
            running.callback(started[name].kill)
        wait_until("fu", "service_completed_successfully")

    key = (tmp_path / "volumes" / "site-1" / "site.key").read_bytes()
    subprocess.run(found["setup"]["command"], check=True, **place("setup"))
    assert (tmp_path / "volumes" / "site-1" / "site.key").read_bytes() == key
    assert not list((tmp_path / "volumes" / "federation").rglob("site.key"))
    results = tmp_path / "volumes" / "results"
    status = fu_flower.status(results / "run")
    assert [client["state"] for client in status["clients"]] == ["withdrawn", "member", "member"]
    assert [request["state"] for request in status["requests"]] == ["applied"]
    exported = json.loads((results / "model" / "model.json").read_text())
    assert exported["model_hash"] == model_hash(results / "run")
    assert (results / "run" / "audit.json").is_file()
