"""A federation from `fu deploy init`, run by its own scripts as real processes."""

import os
import shutil
import signal
import subprocess
import sysconfig
import tomllib
from contextlib import suppress

import numpy as np
import psutil
import pytest
import tomli_w

from fu_flower.data.styled_digits import styled_digits
from fu_flower.deploy.federation import LINK_NAME, Federation
from fu_flower.deploy.provision import create
from fu_flower.runtime.supervisor import free_port
from support.files import write_folders
from support.runs import FAST, FU, wait_for

SHARED = {k: v for k, v in FAST.items() if not k.startswith(("data.", "audit.", "runtime"))}
"""Settings for both a federation and its simulated twin."""

needs_nginx = pytest.mark.skipif(
    not shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin"),
    reason="nginx is not installed",
)


def with_scripts():
    """Return the environment with this Python's commands first on the path."""
    return os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}


class Daemon:
    """A command in a process group of its own, with its output in a file."""

    def __init__(self, command, log, env, cwd=None):
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                command,
                env=env,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                # A shell makes its background jobs ignore Ctrl-C, and they pass that on.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def says(self, text):
        return text in self.log.read_text()

    def is_running(self):
        return self.process.poll() is None

    def descendants(self, name):
        """Return the live processes below this one whose command line has `name`."""
        matching = []
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                matching += [process] * any(name in word for word in process.cmdline())
        return matching

    def server_apps(self):
        """Return the ServerApps of a SuperLink, which are the forks of its fork server."""
        return [fork for server in self.descendants("forkserver") for fork in server.children()]

    def finish(self):
        """Return the exit status and the output, and see that the group is empty."""
        status, output = self.process.wait(900), self.log.read_text()
        assert "Traceback" not in output
        with pytest.raises(ProcessLookupError):
            os.killpg(self.process.pid, 0)
        return status, output

    def stop(self):
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(60)
        self.kill()

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class Loopback:
    """Every part on this machine's own network."""

    host = "127.0.0.1"

    def enter(self, machine):
        return []


class Deployment:
    """A SuperLink, its front and `sites`, each of which has one domain of the styled digits.

    `pool` holds a copy of all their data, for a simulated twin.
    """

    def __init__(self, folder, sites, network=None, policy=None):
        self.network, self.sites, self.parts = network or Loopback(), sites, {}
        self.folder, self.pool = folder, folder / "pool"
        path = folder / "it's $ours"
        self.federation = Federation(path, [self.network.host], free_port(), free_port())
        create(self.federation, sites)
        self.env = {"FLWR_HOME": str(self.federation.connection)}
        self.settings = SHARED | {"runtime": LINK_NAME, "sites.expected": len(sites)}
        self.twin_settings = SHARED | {"data.source": self.pool, "data.partition": "domain"}
        images, labels, domains = styled_digits()
        for position, site in enumerate(sites):
            rows = np.flatnonzero(np.array(domains) == site)[: 60 + 10 * position]
            write_folders(self.pool / site, images[rows], labels[rows])
            shutil.copytree(self.pool / site, self.federation.site(site) / "data")
            self.configure(site, {"device": "cpu"} | (policy or {}))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for part in self.parts.values():
            part.kill()

    def start_server(self):
        self.start_link()
        self._start("front", "server", self.federation.server / "start-front")
        self.enrol(*self.sites)

    def enrol(self, *sites):
        """Have `sites` make their keys and approve the roster, and the operator admit them."""
        command = [FU, "deploy", "enrol", "--yes"]
        waiting = [self._start(f"enrol {s}", s, *command, self.federation.site(s)) for s in sites]
        self.fu("deploy", "admit", self.federation.path, "--wait", "--yes")
        for status, output in map(Daemon.finish, waiting):
            assert status == 0, output

    def start_link(self):
        link = self._start("link", "server", self.federation.server / "start-superlink")
        wait_for(lambda: link.says("Uvicorn running") or not link.is_running())
        assert link.is_running(), link.log.read_text()

    def restart(self, part):
        """Kill a part, and start it again."""
        self.parts[part].kill()
        if part == "link":
            self.start_link()
        elif part == "front":
            self._start("front", "server", self.federation.server / "start-front")
        else:
            self.start_sites(part)

    def launch_site(self, site):
        return self._start(site, site, self.federation.site(site) / "start")

    def start_sites(self, *sites):
        """Start the sites that do not run, and like a restart policy, repeat if one is refused."""

        def is_connected(site):
            if site not in self.parts or not self.parts[site].is_running():
                self.launch_site(site)
            return self.parts[site].says("SuperNode ID")

        wanted = sites or self.sites
        wait_for(lambda: sum(map(is_connected, wanted)) == len(wanted))

    def configure(self, site, values):
        config = self.federation.site(site) / "node.toml"
        config.write_text(tomli_w.dumps(tomllib.loads(config.read_text()) | values))

    def run(self, machine, *command, env=None):
        return subprocess.run(
            [*self.network.enter(machine), *map(str, command)],
            env=with_scripts() | self.env | (env or {}),
            capture_output=True,
            text=True,
            timeout=900,
        )

    def fu(self, *arguments, status=0):
        """Run `fu` on the server, and return its output and its error output."""
        ended = self.run("server", FU, *arguments)
        assert (ended.returncode, "Traceback" in ended.stderr) == (status, False), ended.stderr
        return ended.stdout, ended.stderr

    def begin(self, *arguments):
        """Start `fu` on the server, and do not wait for it."""
        return self._start("fu", "server", FU, *map(str, arguments))

    def _start(self, part, machine, *words):
        if part in self.parts:
            self.parts[part].kill()
        env = with_scripts() | (self.env if machine == "server" else {})
        command = [*self.network.enter(machine), *words]
        self.parts[part] = Daemon(command, self.folder / f"{part}.log", env=env)
        return self.parts[part]
