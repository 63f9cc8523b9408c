"""The program that runs a Flower APP by `flwr run` on a SuperLink of its own, given its config."""

import os
import subprocess
import sys
import time
from pathlib import Path

from fu_flower.runtime.supervisor import free_port, is_listening


def run_app(app: str, federation_config: str) -> None:
    """Start a SuperLink and run `app` on it, until the run or the SuperLink ends."""
    port, home = free_port(), Path(os.environ["FLWR_HOME"])
    home.mkdir()
    connection = f'[superlink.fu]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
    (home / "config.toml").write_text(connection)
    link = subprocess.Popen(
        ["flower-superlink", "--insecure", "--simulation", "--host=127.0.0.1", f"--port={port}"]
    )
    while not is_listening(port):
        if link.poll() is not None:
            return
        time.sleep(0.05)
    subprocess.run(["flwr", "run", app, "fu", "--stream", "--federation-config", federation_config])


if __name__ == "__main__":
    run_app(*sys.argv[1:])
