"""Running each ServerApp in a fork of a process that has done its imports.

Flower's own executor would put the app's token on a command line, which every user can read.
"""

import multiprocessing
import os
import threading
import time

from fu_flower.deploy.federation import LOOPBACK, Federation
from fu_flower.superlink.flower_private import LinkState, run_server_app

_PRELOADED = [__name__, "fu_flower.server_app", "fu_flower.ops.erase", "fu_flower.ops.train"]


class Executor:
    """Starts the apps that the operator submits."""

    def __init__(self, federation: Federation, state: LinkState) -> None:
        self._state, self._address = state, f"{LOOPBACK}:{federation.link_port}"
        self._authority = (federation.server / "ca.crt").read_bytes()
        self._forks = multiprocessing.get_context("forkserver")
        self._forks.set_forkserver_preload(_PRELOADED)

    def serve(self) -> None:
        """Start apps for ever."""
        self._forks.Process().start()  # So that the first does not wait for the imports.
        while True:
            for token in self._state.claim_server_apps():
                arguments = self._address, token, self._authority
                self._forks.Process(target=_run, args=arguments, name="ServerApp").start()
            multiprocessing.active_children()  # This collects those that have ended.
            time.sleep(0.1)


def _run(address: str, token: str, authority: bytes) -> None:
    threading.Thread(target=_end_with_superlink, daemon=True).start()
    run_server_app(address, token, authority)


def _end_with_superlink() -> None:
    """End this process when the SuperLink does, which frees the run's lock."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
