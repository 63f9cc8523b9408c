"""Running Flower's simulation runtime without a SuperLink, which takes its private names.

`flwr run` reaches the same function through three more processes. Each simulation test runs this.
"""

import pkgutil
from collections.abc import Mapping
from threading import Event
from types import SimpleNamespace
from typing import Any

from flwr.app import Context, Message, RecordDict
from flwr.server.superlink.fleet.vce import vce_api
from flwr.server.superlink.fleet.vce.backend import raybackend  # noqa: F401  Imported early.
from flwr.serverapp import ServerApp
from flwr.simulation.run_simulation import _run_simulation
from flwr.supercore.telemetry import EventType

_POLL_SECONDS = 0.01


def run_simulation(
    server: ServerApp, client: str, layout: str, run_config: Mapping[str, str]
) -> None:
    """Run `server` with the ClientApp `module:name`. `layout` is a `--federation-config`."""
    values = {key: float(value) for key, value in (pair.split("=") for pair in layout.split())}

    def section(prefix: str) -> dict[str, float]:
        own = {k.removeprefix(prefix): v for k, v in values.items() if k.startswith(prefix)}
        return {key: int(value) if value.is_integer() else value for key, value in own.items()}

    _poll_more_often()
    backend: Any = {"client_resources": section("client-resources-")}
    backend["init_args"] = section("init-args-")
    app: Any = _ByName(client)
    _run_simulation(
        int(values["num-supernodes"]),
        EventType.PYTHON_API_RUN_SIMULATION_LEAVE,
        app,
        server,
        backend_config=backend,
        server_app_context=Context(0, 0, {}, RecordDict(), dict(run_config)),
    )


class _ByName:
    """A ClientApp that each actor imports for itself, since Ray pickles it with every message."""

    def __init__(self, reference: str) -> None:
        self._reference = reference

    def __call__(self, message: Message, context: Context) -> Message:
        reply: Message = pkgutil.resolve_name(self._reference)(message, context)
        return reply


def _poll_more_often() -> None:
    """Have the runtime look for new messages more often than every 0.1 s."""
    module: Any = vce_api
    dispatch = module.add_messages_to_queue

    def with_short_waits(state: Any, queue: Any, nodes: Any, stop: Event) -> None:
        hurried = SimpleNamespace(is_set=stop.is_set, wait=lambda _: stop.wait(_POLL_SECONDS))
        dispatch(state, queue, nodes, hurried)

    module.add_messages_to_queue = with_short_waits
