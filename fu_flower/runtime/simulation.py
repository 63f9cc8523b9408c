"""Running a job as a Flower simulation on Ray, from start to clean-up."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fu_flower.runtime.environment import LOOPBACK_SWITCH, flower_environment
from fu_flower.runtime.job_folder import CONFIG_KEY, JobFolder, follow
from fu_flower.runtime.placement import cluster_config, federation_config
from fu_flower.runtime.staging import stage_app
from fu_flower.settings import Settings
from fu_flower.utils.progress import log

_LONGEST_TEMP_PATH = 24
"""The longest temporary folder that leaves room for Ray's socket paths, of at most 107 bytes."""
_QUICK_START = {
    "RAY_enable_worker_prestart": "0",  # Flower's actors cannot use Ray's spare workers.
    "RAY_prestart_worker_first_driver": "0",
}


def simulate(job: str, settings: Settings, clients: int, log_file: Path) -> None:
    """Run the JSON `job`, and show its progress. Flower's and Ray's output goes to `log_file`."""
    log.info("Starting Flower")
    if address := settings.engine.ray_address:
        with tempfile.TemporaryDirectory() as folder:
            config = cluster_config(settings, _environment(Path(folder), address))
    else:
        config = federation_config(settings, clients)
    scratch = new_scratch()
    job_folder = JobFolder.create(job, scratch / "job")
    app = stage_app(scratch, {CONFIG_KEY: str(job_folder.path)}, with_source=False)
    with (
        job_folder.events.open("rb") as reader,
        running(app, config, scratch, log_file, address) as supervisor,
    ):
        follow(reader, lambda: supervisor.poll() is None, log_file)


def new_scratch() -> Path:
    """Create and return a temporary folder for one simulation's files."""
    short = len(tempfile.gettempdir()) <= _LONGEST_TEMP_PATH
    return Path(tempfile.mkdtemp(prefix="fu-", dir=None if short else "/tmp"))


@contextmanager
def running(
    app: Path, config: str, scratch: Path, log_file: Path, ray_address: str | None = None
) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a Flower app on a private SuperLink, and yield the process that supervises it.

    `config` is the federation config. After the block, all the processes and `scratch` are gone.
    """
    log_file.parent.mkdir(parents=True, exist_ok=True)
    with log_file.open("ab") as output:
        supervisor = subprocess.Popen(
            [sys.executable, "-P", "-m", "fu_flower.runtime.supervisor", scratch, app, config],
            env=_environment(scratch, ray_address),
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield supervisor
    finally:
        supervisor.communicate()


def _environment(scratch: Path, ray_address: str | None) -> dict[str, str]:
    variables = flower_environment(scratch) | {"RAY_ADDRESS": ray_address or "local"}
    if not ray_address:
        return variables | {"RAY_TMPDIR": str(scratch)} | _QUICK_START
    return variables | {LOOPBACK_SWITCH: os.environ.get(LOOPBACK_SWITCH, "1")}
