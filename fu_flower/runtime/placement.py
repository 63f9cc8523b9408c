"""Choosing the number and resources of a simulation's nodes, here or on a Ray cluster."""

import json
import math
import socket
import subprocess
import sys
from collections.abc import Mapping

from fu_flower.settings import Settings
from fu_flower.utils import cluster
from fu_flower.utils.errors import BadInput
from fu_flower.utils.machine import free_memory
from fu_flower.utils.progress import log

_BYTES_PER_ACTOR = 1 << 30
_SECONDS_TO_JOIN = 60


def federation_config(settings: Settings, clients: int) -> str:
    """Return Flower's `--federation-config` for a simulation on this machine.

    There is a node for each GPU, or else one for each core that there is memory for.
    """
    import torch  # Late, as a simulator starts before this process has loaded these.
    from joblib import cpu_count

    from fu_flower.engine import choose_device

    cores = settings.engine.cores or cpu_count()
    if choose_device(settings.device).type == "cuda":
        nodes = torch.cuda.device_count()
        share, gpus = max(1, cores // nodes), 1
    else:
        most = max(1, min(cluster.most_actors(), free_memory() // _BYTES_PER_ACTOR))
        share, gpus = math.ceil(cores / most), 0
        nodes = cores // share
        nodes = nodes if settings.engine.side_by_side is True else min(nodes, clients)
    # Ray would count the GPUs through NVML, which may see others than CUDA does.
    own = f"init-args-num-cpus={nodes * share} init-args-num-gpus={nodes * gpus}"
    return f"{_config_text(nodes, share, gpus)} {own}"


def cluster_config(settings: Settings, environment: Mapping[str, str]) -> str:
    """Return Flower's `--federation-config` for the Ray cluster at `engine.ray-address`."""
    address = str(settings.engine.ray_address)
    machines = _machines(address, environment)
    has_gpus = any(machine.get("GPU") for machine in machines)
    gpus = int(settings.device == "cuda" or (settings.device == "auto" and has_gpus))
    cores, most = [int(machine.get("CPU", 0)) for machine in machines], cluster.most_actors()
    share = 1 if gpus else max(1, min(math.ceil(sum(cores) / most), max(cores)))
    if not (nodes := cluster.actors(machines, {"CPU": share, "GPU": gpus})):
        raise BadInput(
            f"The Ray cluster at {address} has no machine with {'a GPU' if gpus else 'a CPU'} to "
            "give. Add one with `ray start --address`, or change `device`."
        )
    if nodes > most:
        log.warning(
            "Flower serves %d of the cluster's %d workers at once: four more than this machine has "
            "cores, and 32 at most.",
            most,
            nodes,
        )
    return _config_text(nodes, share, gpus)


def check_address(address: str) -> None:
    """Raise BadInput if nothing listens at `address`. Ray itself would retry for minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, OverflowError, UnicodeError) as error:
        raise _no_cluster(address, str(error)) from error


def _machines(address: str, environment: Mapping[str, str]) -> list[dict[str, float]]:
    """Return the resources of each machine in the cluster, as a subprocess finds them."""
    command = [sys.executable, "-P", "-m", cluster.__name__, address]
    try:
        ended = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=_SECONDS_TO_JOIN
        )
    except subprocess.TimeoutExpired:
        raise _no_cluster(address, f"no answer in {_SECONDS_TO_JOIN} s") from None
    if ended.returncode:
        raise _no_cluster(address, ended.stderr.strip().rpartition("\n")[2])
    machines: list[dict[str, float]] = json.loads(ended.stdout.splitlines()[-1])
    return machines


def _no_cluster(address: str, cause: str) -> BadInput:
    return BadInput(
        f"Cannot join a Ray cluster at {address} ({cause}). Run `fu` on one of its machines, and "
        "set engine.ray-address to what `ray start --head` printed, or to nothing."
    )


def _config_text(nodes: int, cpus: int, gpus: int) -> str:
    resources = f"client-resources-num-cpus={cpus} client-resources-num-gpus={float(gpus)}"
    return f"num-supernodes={nodes} {resources}"
