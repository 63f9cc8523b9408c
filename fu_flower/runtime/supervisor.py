"""The program that supervises one simulation, given SCRATCH and the command that runs it.

When that command ends, or when its standard input closes because `fu` has ended, it kills all its
descendants and removes SCRATCH.
"""

import ctypes
import select
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def free_port() -> int:
    """Return a loopback port that nothing listens on."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    """Return whether a loopback port accepts connections."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _kill_descendants() -> None:
    """Kill every process below this one.

    The run folder stays consistent after a kill, and Ray takes 20 s to shut down by itself.
    """
    while processes := psutil.Process().children(recursive=True):
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=0.5)


if __name__ == "__main__":
    if sys.platform == "linux":  # Adopt descendants whose parent ends, so that they are found.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        child = subprocess.Popen(sys.argv[2:], stdin=subprocess.DEVNULL)
        while not select.select([sys.stdin], [], [], 0.05)[0] and child.poll() is None:
            pass
    finally:
        _kill_descendants()
        shutil.rmtree(sys.argv[1], ignore_errors=True)
