"""The command `fu-supernode`: Flower's SuperNode, with a worker that stays alive between messages.

It takes the arguments of `flower-supernode`. The SuperNode runs in Flower's process isolation, in
which another program fetches the messages from it. That program is the executor of this package.
"""

import os
import sys
import threading

from fu_flower.runtime.environment import QUIET, flower_home

_FOR_FLOWERS_EXECUTOR = ("--isolation", "--ssl-", "--appio-ssl-", "--superexec-auth")
"""With any of these arguments, the SuperNode is Flower's own, unchanged."""


def main() -> None:
    """Run a SuperNode until it is stopped."""
    os.environ.update(QUIET)
    from fu_flower.supernode import flower_private as flower
    from fu_flower.supernode.worker import Executor, Polling

    if not any(word.startswith(_FOR_FLOWERS_EXECUTOR) for word in sys.argv):
        sys.argv += ["--isolation", "process"]
        polling = Polling(flower_home() / "alive")
        executor = Executor(flower.runtime_address(), polling)
        flower.replace_sleeps(polling.after_empty_poll, polling.while_awaiting_reply)
        flower.add_exit_handler(executor.worker.stop)
        threading.Thread(target=executor.serve, daemon=True).start()
    flower.flower_supernode()
