"""The private names of Flower that the server uses. Tests run them with the pinned release."""

from pathlib import Path

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import Message
from flwr.supercore.inflatable import inflatable_utils
from flwr.supercore.task_identity import TaskIdentity

SERVER_NODE = 1


def set_server_identity(run_id: int) -> None:
    """Let this process create messages, which Flower allows only inside its own runtimes."""
    TaskIdentity.run_id = run_id
    TaskIdentity.task_id = 1
    TaskIdentity.node_id = SERVER_NODE


def shorten_backoff() -> None:
    """Ask again after 0.1 s, and not after a second, for an array that is still being uploaded."""
    for pull in (inflatable_utils.pull_objects, inflatable_utils.pull_and_inflate_object_from_tree):
        pull.__kwdefaults__ = (pull.__kwdefaults__ or {}) | {"initial_backoff": 0.1}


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


def set_message_id(message: Message, message_id: str) -> Message:
    """Give `message` an id, as a SuperLink would, and return it. Its reply refers to that id."""
    message.metadata.__dict__["_message_id"] = message_id
    return message
