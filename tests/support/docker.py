"""A Docker engine for the tests: the user's, or a private one in a network namespace of its own."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from support.federation import Daemon
from support.runs import ROOT, wait_for

TOOLS = Path(os.environ.get("FU_TEST_CONTAINERS", ROOT / ".tools" / "containers"))
BASE, GATEWAY = "fu-test-base:bookworm", "172.17.0.1"


class Engine:
    """Runs `docker` with the variables that select the engine and the image's sources."""

    def __init__(self, variables):
        self.env = os.environ | variables
        self.env["PATH"] += f":{ROOT / '.tools' / 'bin'}"
        has_plugin = self.run("docker", "compose", "version", check=False).returncode == 0
        self.compose = ["docker", "compose"] if has_plugin else ["docker-compose"]

    def run(self, *command, check=True, cwd=None, env=None):
        ended = subprocess.run(
            list(map(str, command)),
            env=self.env | (env or {}),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert not (check and ended.returncode), (ended.stdout + ended.stderr)[-5000:]
        return ended

    def answers(self):
        return self.run("docker", "info", check=False).returncode == 0


@contextmanager
def docker_engine():
    if not shutil.which("docker"):
        pytest.skip("the command docker is not installed")
    if (installed := Engine({})).answers():
        yield installed
        return
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        pytest.skip("no Docker engine runs, and a private one needs root on Debian")
    subprocess.run([ROOT / ".ci" / "container-tools", sys.executable, TOOLS], check=True)
    with _private_engine() as private:
        yield private


@contextmanager
def _private_engine():
    """The namespace has no link to any other, so the wheels are served inside it."""
    with tempfile.TemporaryDirectory(prefix="fu-", dir="/tmp") as name, ExitStack() as running:
        folder, programs = Path(name), TOOLS / "engine" / "usr"
        (folder / "daemon.json").write_text("{}")
        (folder / "docker-init").symlink_to(programs / "bin" / "tini-static")
        host = f"unix://{folder}/docker.sock"
        path = f"{folder}:{programs}/bin:{programs}/sbin:{os.environ['PATH']}:/usr/sbin"
        dockerd = ["dockerd", "-H", host, f"--config-file={folder}/daemon.json"]
        dockerd += [f"--data-root={TOOLS}/data", f"--exec-root={folder}/exec"]
        dockerd += [f"--pidfile={folder}/pid", f"--bip={GATEWAY}/16", f"--dns={GATEWAY}"]
        isolated = [
            "unshare",
            "--net",
            "--mount",
            "sh",
            "-c",
            'ip link set lo up && exec "$@"',
            "-",
        ]
        daemon = Daemon([*isolated, *dockerd], TOOLS / "dockerd.log", os.environ | {"PATH": path})
        running.callback(daemon.stop)
        wheels = f"--no-index --find-links=http://{GATEWAY}:8000 --trusted-host={GATEWAY}"
        engine = Engine({"DOCKER_HOST": host, "FU_BASE": BASE, "FU_WHEELS": wheels})
        wait_for(lambda: engine.answers() or not daemon.is_running())
        assert daemon.is_running(), daemon.log.read_text()

        serve = [sys.executable, "-m", "http.server", "-b", GATEWAY, "-d", TOOLS / "wheels", "8000"]
        inside = ["nsenter", f"--net=/proc/{daemon.process.pid}/ns/net"]
        running.callback(Daemon([*inside, *serve], folder / "wheels.log", os.environ).kill)
        if engine.run("docker", "image", "inspect", BASE, check=False).returncode:
            path = "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin"
            engine.run("docker", "import", "--change", path, TOOLS / "base.tar", BASE)
        yield engine
