"""The program that runs one job in Flower's simulation runtime on Ray, given SCRATCH and two apps.

It does its imports first, while `fu` still checks the job, and then waits for the job's order.
"""

import gc
import json
import os
import pkgutil
import sys
import time
from pathlib import Path

from fu_flower.runtime import fork_server

ORDER = "order.json"
"""The file with the `log` to write to, the federation's `layout`, and the run's `config`."""


def main(scratch: str, server_app: str, client_app: str) -> None:
    """Simulate the order in `scratch`. On Linux, Ray's processes are forks of this one."""
    gc.disable()  # Imports make no garbage, and a collection would unshare the forks' memory.
    is_forked = sys.platform == "linux" and os.environ.get("RAY_ADDRESS") == "local"
    # An actor reads these as Ray is imported: its job, which in a new Ray is the first, and the
    # process that it must not outlive.
    for_actors = {"RAY_JOB_ID": "01000000", "RAY_RAYLET_PID": str(os.getpid())} if is_forked else {}
    os.environ.update(for_actors)
    import ray

    for name in for_actors:
        del os.environ[name]

    from fu_flower.runtime.flower_private import load_simulation

    run_simulation = load_simulation()
    server = pkgutil.resolve_name(server_app)
    pkgutil.resolve_name(client_app)
    gc.freeze()
    gc.enable()
    while not (file := Path(scratch, ORDER)).exists():
        time.sleep(0.02)
    order = json.loads(file.read_bytes())
    with open(order["log"], "ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    if is_forked:
        forks = fork_server.listen(scratch, ray.__path__[0])
        if not os.fork():
            return fork_server.serve(forks)
        forks.close()
    run_simulation(server, client_app, order["layout"], order["config"])


if __name__ == "__main__":
    main(*sys.argv[1:])
