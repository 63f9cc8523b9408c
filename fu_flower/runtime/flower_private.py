"""The private names of Flower that the server uses. Tests run them with the pinned release.

What only a simulation or a site's check needs is imported late, since it brings in Ray and more.
"""

import pkgutil
from base64 import b64encode
from collections.abc import Callable, Mapping
from pathlib import Path
from threading import Event
from types import SimpleNamespace
from typing import Any, cast

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.supercore.task_identity import TaskIdentity

SERVER_NODE = 1
_POLL_SECONDS = 0.01


def set_server_identity(run_id: int) -> None:
    """Let this process create messages, which Flower allows only inside its own runtimes."""
    TaskIdentity.run_id = run_id
    TaskIdentity.task_id = 1
    TaskIdentity.node_id = SERVER_NODE


def set_message_id(message: Message, message_id: str) -> Message:
    """Give `message` an id, as a SuperLink would, and return it. Its reply refers to that id."""
    message.metadata.__dict__["_message_id"] = message_id
    return message


def mod_names(app: ClientApp) -> list[str]:
    """Return the names of the mods through which all of an app's messages pass."""
    return [getattr(mod, "__name__", "") for mod in app._mods]


def credentials(address: str, token: str) -> dict[str, str]:
    """Return a `credentials.yaml` with which `flwr` sends `token` to the SuperLink at `address`."""
    from flwr.cli import constant

    values = {
        constant.AUTHN_TYPE_STORE_KEY: "oidc",
        constant.ACCESS_TOKEN_STORE_KEY: token,
        constant.REFRESH_TOKEN_STORE_KEY: "none",
    }
    return {key % address: b64encode(value.encode()).decode() for key, value in values.items()}


def is_registered(address: str, authority: Path, key: ec.EllipticCurvePrivateKey) -> bool | None:
    """Return whether the SuperLink knows a site's key, or None if the SuperLink is down.

    It asks to activate the node with a heartbeat that is invalid. The SuperLink looks the key up
    before it refuses that, so its error tells the answer, and the node's state does not change.
    """
    from flwr.proto.fleet_pb2 import ActivateNodeRequest
    from flwr.supercore.error import ApiErrorCode, FlowerError
    from flwr.supercore.primitives.asymmetric import public_key_to_bytes
    from flwr.supernode.fleet_http_client import FleetHttpClient
    from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

    signing = NodeAuthHttpInterceptor(key, key.public_key())
    request = ActivateNodeRequest(public_key=public_key_to_bytes(key.public_key()))
    with FleetHttpClient.from_server_address(address, False, str(authority), [signing]) as client:
        try:
            client.ActivateNode(request)
        except httpx.HTTPStatusError as error:
            if error.response.status_code == httpx.codes.SERVICE_UNAVAILABLE:
                return None
            refusal = FlowerError.from_json(error.response.text)
            return bool(refusal and refusal.code == ApiErrorCode.FLEET_INVALID_HEARTBEAT_INTERVAL)
    return True


def load_simulation() -> Callable[[ServerApp, str, str, Mapping[str, str]], None]:
    """Import Flower's simulation runtime, and return a function that runs it without a SuperLink.

    That takes the ServerApp, the ClientApp's `module:name`, a `--federation-config` and the run
    config. `flwr run` reaches the same runtime through three more processes.

    Flower's Ray back end must not be imported here. That seeds Ray's generator of ids, and later
    forks would all draw the same.
    """
    from flwr.server.superlink.fleet.vce import vce_api
    from flwr.simulation.run_simulation import _run_simulation
    from flwr.supercore.telemetry import EventType

    def run(server: ServerApp, client: str, layout: str, run_config: Mapping[str, str]) -> None:
        values = {key: float(value) for key, value in (pair.split("=") for pair in layout.split())}
        backend: Any = {"client_resources": _section(values, "client-resources-")}
        backend["init_args"] = _section(values, "init-args-")
        nodes, event = int(values["num-supernodes"]), EventType.PYTHON_API_RUN_SIMULATION_LEAVE
        context, app = Context(0, 0, {}, RecordDict(), dict(run_config)), cast(Any, _ByName(client))
        _poll_more_often(vce_api)
        _run_simulation(
            nodes, event, app, server, backend_config=backend, server_app_context=context
        )

    return run


def _section(values: Mapping[str, float], prefix: str) -> dict[str, float]:
    return {
        key.removeprefix(prefix): int(value) if value.is_integer() else value
        for key, value in values.items()
        if key.startswith(prefix)
    }


def _poll_more_often(runtime: Any) -> None:
    """Have the simulation runtime look for new messages more often than every 0.1 s."""
    dispatch = runtime.add_messages_to_queue

    def with_short_waits(state: Any, queue: Any, nodes: Any, stop: Event) -> None:
        hurried = SimpleNamespace(is_set=stop.is_set, wait=lambda _: stop.wait(_POLL_SECONDS))
        dispatch(state, queue, nodes, hurried)

    runtime.add_messages_to_queue = with_short_waits


class _ByName:
    """A ClientApp that each actor imports for itself, since Ray pickles it with every message."""

    def __init__(self, reference: str) -> None:
        self._reference = reference

    def __call__(self, message: Message, context: Context) -> Message:
        reply: Message = pkgutil.resolve_name(self._reference)(message, context)
        return reply
