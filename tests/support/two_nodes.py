"""A Ray cluster of two nodes on the loopback address. As a program, this is the second node."""

import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

from fu_flower.runtime.environment import flower_environment
from fu_flower.runtime.simulation import new_scratch
from fu_flower.runtime.supervisor import free_port
from support.runs import wait_for

_SMALL = ["--block", "--num-cpus=1", "--object-store-memory=100000000"]
_SMALL += [
    "--include-dashboard=false",
    "--min-worker-port=0",
    "--max-worker-port=0",
    "--dashboard-agent-listen-port=0",
]
_MOUNT = 'mount -t tmpfs none "$1" && mount --bind "$2" "$3" && shift 3 && exec "$@"'


@contextmanager
def two_nodes(hidden, variables):
    """Yield the head's address, and the folder that the second node has in place of `hidden`.

    That node does not see the head's temporary folder either.
    """
    if subprocess.run("unshare -rm true", shell=True, capture_output=True).returncode:
        pytest.skip("mount namespaces cannot be made here")
    with ExitStack() as held:
        temporary, own, disk = (new_scratch() for _ in range(3))
        for folder in (temporary, own, disk):
            held.callback(shutil.rmtree, folder, ignore_errors=True)
        environment = flower_environment(own) | variables | {"RAY_TMPDIR": str(temporary)}

        def start(name, *command):
            with (log := own / name).open("w") as output:
                node = subprocess.Popen(
                    command,
                    env=environment | {"PYTHONUNBUFFERED": "1"},
                    stdout=output,
                    stderr=output,
                )
            held.callback(node.wait)
            held.callback(_end, node)
            wait_for(lambda: node.poll() is not None or "block forever" in log.read_text())
            assert node.poll() is None, log.read_text()

        address = f"127.0.0.1:{(port := free_port())}"
        start("head", "ray", "start", "--head", f"--port={port}", *_SMALL)
        apart = ["unshare", "-rm", "sh", "-c", _MOUNT, "sh", temporary, disk, hidden]
        start("second", *apart, sys.executable, "-m", __name__, address)
        yield address, disk


def _end(node):
    """Kill a node with its workers, of which each is in a process group of its own."""
    with suppress(psutil.Error):
        for process in (*(root := psutil.Process(node.pid)).children(recursive=True), root):
            with suppress(psutil.Error):
                process.kill()


if __name__ == "__main__":  # `ray start --address` refuses to join while Ray keeps to loopback.
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    small = {"num_cpus": 1, "object_store_memory": 100_000_000, "dashboard_agent_listen_port": 0}
    Node(RayParams(gcs_address=sys.argv[1], min_worker_port=0, max_worker_port=0, **small))
    print("This will block forever.")
    signal.pause()
