"""The program that supervises one simulation, given SCRATCH, APP and a federation config.

It starts a private SuperLink and runs the app on it. When the run ends, or when its standard input
closes because `fu` has ended, it kills all its descendants and removes SCRATCH.
"""

import ctypes
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def supervise(app: str, federation_config: str) -> None:
    """Start a SuperLink and run `app` on it, until the run, the SuperLink or the parent ends."""
    port = free_port()
    home = Path(os.environ["FLWR_HOME"])
    home.mkdir()
    connection = f'[superlink.fu]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
    (home / "config.toml").write_text(connection)
    link = _start(
        "flower-superlink", "--insecure", "--simulation", "--host=127.0.0.1", f"--port={port}"
    )
    while not is_listening(port):
        if _parent_ended() or link.poll() is not None:
            return
    run = _start("flwr", "run", app, "fu", "--stream", "--federation-config", federation_config)
    while not _parent_ended() and link.poll() is None and run.poll() is None:
        pass


def free_port() -> int:
    """Return a loopback port that nothing listens on."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    """Return whether a loopback port accepts connections."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _start(*command: str) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(command, stdin=subprocess.DEVNULL)


def _parent_ended() -> bool:
    return bool(select.select([sys.stdin], [], [], 0.05)[0])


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
        supervise(*sys.argv[2:])
    finally:
        _kill_descendants()
        shutil.rmtree(sys.argv[1], ignore_errors=True)
