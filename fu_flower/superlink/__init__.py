"""The command `fu-superlink`: Flower's SuperLink, closed to strangers and with nothing on disk.

It takes a federation's folder, and then any of `flower-superlink`'s arguments.
"""

import os
import sys
import threading
from pathlib import Path

from fu_flower.runtime.environment import IN_MEMORY, QUIET
from fu_flower.utils.errors import BadInput

_OLD_DATABASE = "state/superlink.db*"
"""Where earlier releases had Flower write every message."""


def main() -> None:
    """Run a SuperLink until it is stopped."""
    os.environ.update(QUIET | {IN_MEMORY: "1"})
    try:
        _serve(sys.argv[1:])
    except BadInput as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)


def _serve(arguments: list[str]) -> None:
    import uvicorn

    from fu_flower.deploy.federation import LOOPBACK, Federation
    from fu_flower.superlink.executor import Executor
    from fu_flower.superlink.flower_private import create_link
    from fu_flower.superlink.gate import Gate

    if not arguments or arguments[0].startswith("-"):
        raise BadInput("Give the folder of `fu deploy init` first, or run its start-superlink.")
    if any(word.startswith(("--database", "--isolation")) for word in arguments):
        raise BadInput("fu-superlink keeps no database, and runs apps itself. Leave that out.")
    server = (federation := Federation.open(Path(arguments[0]))).server
    for path in server.glob(_OLD_DATABASE):
        _scrub(path)
    host = LOOPBACK if federation.link_host == LOOPBACK else "0.0.0.0"
    app, state = create_link(server, host, federation.link_port, arguments[1:])
    gate, executor = Gate(app, federation, state), Executor(federation, state)
    threading.Thread(target=executor.serve, daemon=True).start()
    uvicorn.run(
        gate,
        host=host,
        port=federation.link_port,
        access_log=False,
        ssl_certfile=server / "server.crt",
        ssl_keyfile=server / "server.key",
        timeout_graceful_shutdown=1,
    )


def _scrub(path: Path) -> None:
    """Overwrite a file with zeros, and delete it."""
    with path.open("rb+") as file:
        for _ in range(0, path.stat().st_size, 1 << 20):
            file.write(bytes(1 << 20))
        file.flush()
        os.fsync(file.fileno())
    path.unlink()
