"""The command `fu`. Exit status: 0 done, 1 failed, 2 bad input."""

import os
import sys

from fu_flower.errors import FuError, describe


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and turn the errors that are meant for users into a line and a status."""
    from fu_flower.cli.commands import app

    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        app(arguments, prog_name="fu")
    except (FuError, OSError) as error:
        print(f"Error: {describe(error)}", file=sys.stderr)
        sys.exit(error.exit_status if isinstance(error, FuError) else 1)
