"""The command `fu-supernode`: a SuperNode that opens no port, and keeps its worker loaded.

It takes the arguments of `flower-supernode`.
"""

import os
import signal
import sys

from fu_flower.runtime.environment import FLOWERS_OWN_SUPERNODE, QUIET, flower_home
from fu_flower.utils.errors import FuError


def main() -> None:
    """Run a SuperNode until it is stopped."""
    os.environ.update(QUIET)
    from fu_flower.supernode import flower_private as flower
    from fu_flower.supernode.worker import Executor

    if any(word.startswith(FLOWERS_OWN_SUPERNODE) for word in sys.argv):
        return flower.flower_supernode()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit())
    (alive := flower_home() / "alive").parent.mkdir(parents=True, exist_ok=True)
    alive.unlink(missing_ok=True)
    executor = Executor()
    try:
        fleet = flower.Fleet(on_contact=alive.touch)
        executor.worker.preload()
        with fleet.connected():
            executor.serve(fleet)
    except FuError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    finally:
        executor.worker.stop()
