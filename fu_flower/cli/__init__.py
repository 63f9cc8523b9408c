"""The command `fu`. It exits with 0 on success, 1 if the work failed, and 2 on bad input."""

import atexit
import gc
import os
import sys

from fu_flower.utils.errors import FuError, describe
from fu_flower.utils.terminal import as_message

_GC_THRESHOLD = 10_000


def main(arguments: list[str] | None = None) -> None:
    """Run `fu`. An error that is written for users is printed as one line, with its exit status.

    Args:
        arguments: The words after `fu`. The default is this process's command line.

    Raises:
        SystemExit: Always, with the command's exit status.
    """
    if arguments is None:  # Run as a program: collect rarely, as imports make no garbage.
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(gc.freeze)
    from fu_flower.cli.commands import app

    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        app(arguments, prog_name="fu")
    except (FuError, OSError) as error:
        print(f"Error: {as_message(describe(error))}", file=sys.stderr)
        sys.exit(error.exit_status if isinstance(error, FuError) else 1)
