"""Running a job as a Flower simulation on Ray, from start to clean-up."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO, NamedTuple

from fu_flower.runtime.control import APPS
from fu_flower.runtime.environment import LOOPBACK_SWITCH, flower_environment
from fu_flower.runtime.job_folder import CONFIG_KEY, JobFolder, follow
from fu_flower.runtime.placement import cluster_config, federation_config
from fu_flower.runtime.simulator import ORDER
from fu_flower.settings import Settings
from fu_flower.utils.files import private_file, write_json
from fu_flower.utils.progress import log

_LONGEST_TEMP_PATH = 24
"""The longest temporary folder that leaves room for Ray's socket paths, of at most 107 bytes."""
_NO_SPARE_WORKERS = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
"""Flower's actors cannot use them, and Ray waits for ever for one that dies as it starts."""


class _Simulator(NamedTuple):
    """A simulator that waits for its order, by its folder and the process that supervises it."""

    scratch: Path
    supervisor: subprocess.Popen[bytes]


_early: ContextVar[_Simulator | None] = ContextVar("early", default=None)


@contextmanager
def starting_early() -> Iterator[None]:
    """Start a simulator now, for a `simulate` in the block to use. It takes seconds to load."""
    with _simulator(None) as simulator:
        token = _early.set(simulator)
        try:
            yield
        finally:
            _early.reset(token)


def simulate(job: str, settings: Settings, clients: int, log_file: Path) -> None:
    """Run the JSON `job`, and show its progress. Flower's and Ray's output goes to `log_file`."""
    log.info("Starting Flower")
    if address := settings.engine.ray_address:
        with tempfile.TemporaryDirectory() as folder:
            layout = cluster_config(settings, _environment(Path(folder), address))
    else:
        layout = federation_config(settings, clients)
    with ExitStack() as held:
        early = None if address else _early.get()
        scratch, supervisor = early or held.enter_context(_simulator(address))
        job_folder = JobFolder.create(job, scratch / "job")
        reader = held.enter_context(job_folder.events.open("rb"))
        private_file(log_file)
        config = {CONFIG_KEY: str(job_folder.path)}
        write_json(scratch / ORDER, {"log": str(log_file), "layout": layout, "config": config})
        held.callback(_stop, supervisor)
        follow(reader, lambda: supervisor.poll() is None, log_file)


def new_scratch() -> Path:
    """Create and return a temporary folder for one simulation's files."""
    short = len(tempfile.gettempdir()) <= _LONGEST_TEMP_PATH
    return Path(tempfile.mkdtemp(prefix="fu-", dir=None if short else "/tmp"))


@contextmanager
def running(
    app: Path, config: str, scratch: Path, log_file: Path
) -> Iterator[subprocess.Popen[bytes]]:
    """Run any Flower app by `flwr run` on a private SuperLink, and yield its supervisor.

    `config` is the federation config. After the block, all the processes and `scratch` are gone.
    """
    private_file(log_file)
    command = ["fu_flower.runtime.private_link", str(app), config]
    with log_file.open("ab") as output, _supervised(command, scratch, None, output) as supervisor:
        yield supervisor


@contextmanager
def _simulator(ray_address: str | None) -> Iterator[_Simulator]:
    """Start a simulator. Until it has an order, its errors go to our standard error."""
    scratch = new_scratch()
    command = ["fu_flower.runtime.simulator", str(scratch), *APPS.values()]
    with _supervised(command, scratch, ray_address, None) as supervisor:
        yield _Simulator(scratch, supervisor)


@contextmanager
def _supervised(
    command: list[str], scratch: Path, ray_address: str | None, output: IO[bytes] | None
) -> Iterator[subprocess.Popen[bytes]]:
    python = [sys.executable, "-P", "-m"]
    supervisor = subprocess.Popen(
        [*python, "fu_flower.runtime.supervisor", scratch, *python, *command],
        env=_environment(scratch, ray_address),
        stdin=subprocess.PIPE,
        stdout=output or subprocess.DEVNULL,
        stderr=output,
        start_new_session=True,
    )
    try:
        yield supervisor
    finally:
        _stop(supervisor)


def _stop(supervisor: subprocess.Popen[bytes]) -> None:
    if supervisor.stdin:
        supervisor.stdin.close()
    supervisor.wait()


def _environment(scratch: Path, ray_address: str | None) -> dict[str, str]:
    variables = flower_environment(scratch) | {"RAY_ADDRESS": ray_address or "local"}
    if not ray_address:
        return variables | {"RAY_TMPDIR": str(scratch)} | _NO_SPARE_WORKERS
    return variables | {LOOPBACK_SWITCH: os.environ.get(LOOPBACK_SWITCH, "1")}
