"""A network namespace for the server and one for each site, which has a link to the server only."""

import shutil
import subprocess
import uuid

import pytest


class Namespaces:
    host = "10.77.0.1"

    def __init__(self, sites):
        self._prefix, self._sites, self._made = f"fu-{uuid.uuid4().hex[:8]}", sites, []

    def __enter__(self):
        if not shutil.which("ip"):
            pytest.skip("iproute2 is not installed")
        try:
            self._connect()
        except subprocess.CalledProcessError as error:
            self.__exit__()
            pytest.skip(f"network namespaces cannot be made here: {error.stderr.strip()}")
        return self

    def __exit__(self, *error):
        for name in self._made:
            _ip(f"netns delete {name}")

    def enter(self, machine):
        """Return the words that put a command on `machine`."""
        return ["ip", "netns", "exec", f"{self._prefix}-{machine}"]

    def _connect(self):
        server = self._add("server")
        _ip(f"-n {server} address add {self.host}/32 dev lo")
        for number, site in enumerate(map(self._add, self._sites), start=1):
            link = f"link{number}"
            _ip(f"-n {server} link add {link} type veth peer name {link} netns {site}")
            for end, name in enumerate((server, site), start=1):
                _ip(f"-n {name} address add 10.77.{number}.{end}/30 dev {link}")
                _ip(f"-n {name} link set {link} up")
            _ip(f"-n {site} route add {self.host} via 10.77.{number}.1")

    def _add(self, machine):
        _ip(f"netns add {(name := f'{self._prefix}-{machine}')}")
        self._made.append(name)
        _ip(f"-n {name} link set lo up")
        return name


def _ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True, capture_output=True, text=True)
