"""Every use of Flower's private names. A test checks them against the pinned release."""

from flwr.app import Message
from flwr.supercore.task_identity import TaskIdentity

SERVER_NODE = 1


def set_server_identity(run_id: int) -> None:
    """Let this process create messages, which Flower allows only inside its own runtimes."""
    TaskIdentity.run_id = run_id
    TaskIdentity.task_id = 1
    TaskIdentity.node_id = SERVER_NODE


def set_message_id(message: Message, message_id: str) -> Message:
    """Give `message` an id, as a SuperLink would, and return it. Its reply refers to that id."""
    message.metadata.__dict__["_message_id"] = message_id
    return message
