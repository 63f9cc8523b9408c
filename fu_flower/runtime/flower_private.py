"""Every use of Flower's private names. A contract test holds them to the pinned release."""

from flwr.app import Message
from flwr.supercore.task_identity import TaskIdentity

SERVER_NODE = 1


def pose_as_server(run_id: int) -> None:
    """Let this process make messages, which Flower allows only inside its own runtimes."""
    TaskIdentity.run_id = run_id
    TaskIdentity.task_id = 1
    TaskIdentity.node_id = SERVER_NODE


def with_id(message: Message, message_id: str) -> Message:
    """Give a message the id that a SuperLink would, which its reply then names."""
    message.metadata.__dict__["_message_id"] = message_id
    return message
