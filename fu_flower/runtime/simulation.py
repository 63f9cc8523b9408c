"""Running a job as a Flower simulation on Ray, from start to clean-up."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from joblib import cpu_count

from fu_flower.engine import choose_device
from fu_flower.progress import log
from fu_flower.runtime.environment import flower_environment
from fu_flower.runtime.events import follow
from fu_flower.runtime.handover import CONFIG_KEY, Handover
from fu_flower.runtime.staging import stage_app
from fu_flower.settings import Settings

_LONGEST_TEMP_PATH = 24
"""Ray's sockets lie below the scratch folder, and a socket's path has at most 107 bytes."""


def simulate(job: str, settings: Settings, clients: int, log_file: Path) -> None:
    """Run the JSON `job`, and show its progress. Flower's and Ray's output goes to `log_file`."""
    log.info("Starting Flower")
    scratch = new_scratch()
    handover = Handover.of(job, scratch / "job")
    app = stage_app(scratch, {CONFIG_KEY: str(handover.folder)})
    layout = federation_config(settings, clients)
    with (
        handover.events.open("rb") as reader,
        running(app, layout, scratch, log_file) as supervisor,
    ):
        follow(reader, lambda: supervisor.poll() is None, log_file)


def new_scratch() -> Path:
    """Make the folder for one simulation's own files."""
    short = len(tempfile.gettempdir()) <= _LONGEST_TEMP_PATH
    return Path(tempfile.mkdtemp(prefix="fu-", dir=None if short else "/tmp"))


@contextmanager
def running(
    app: Path, layout: str, scratch: Path, log_file: Path
) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a Flower app on a private SuperLink. Afterwards its processes and `scratch` are gone."""
    log_file.parent.mkdir(parents=True, exist_ok=True)
    with log_file.open("ab") as output:
        supervisor = subprocess.Popen(
            [sys.executable, "-P", "-m", "fu_flower.runtime.supervisor", scratch, app, layout],
            env=flower_environment(scratch) | {"RAY_TMPDIR": str(scratch), "RAY_ADDRESS": "local"},
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield supervisor
    finally:
        supervisor.communicate()


def federation_config(settings: Settings, clients: int) -> str:
    """Lay out the nodes: one for each GPU, or else one for each core."""
    cores = settings.engine.cores or cpu_count()
    gpus = torch.cuda.device_count() if choose_device(settings.device).type == "cuda" else 0
    nodes = min(gpus or cores, clients)
    share = max(1, cores // nodes) if gpus else 1
    return (
        f"num-supernodes={nodes} client-resources-num-cpus={share} "
        f"client-resources-num-gpus={float(gpus > 0)} init-args-num-cpus={nodes * share}"
    )
