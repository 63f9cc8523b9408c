"""The command `fu`. Exit status: 0 done, 1 failed, 2 bad input."""

import atexit
import gc
import os
import sys

from fu_flower.utils.errors import FuError, describe

_ALLOCATIONS_A_COLLECTION = 10_000


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and turn the errors that are meant for users into a line and a status."""
    if arguments is None:  # The process is ours. Imports make many objects, and no garbage.
        gc.set_threshold(_ALLOCATIONS_A_COLLECTION)
        atexit.register(gc.freeze)
    from fu_flower.cli.commands import app

    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        app(arguments, prog_name="fu")
    except (FuError, OSError) as error:
        print(f"Error: {describe(error)}", file=sys.stderr)
        sys.exit(error.exit_status if isinstance(error, FuError) else 1)
