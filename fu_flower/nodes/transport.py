"""Getting a question to a node, and its answer back."""

import time
from collections.abc import Callable, Iterable

from flwr.app import Error, Message
from flwr.serverapp import Grid

from fu_flower.errors import RunFailed, describe
from fu_flower.progress import log
from fu_flower.protocol import A, Kind, Q

POLL_SECONDS = 0.02
NODE_UNAVAILABLE = 5
"""Flower's error code, which has no public name."""


def letter(kind: Kind[Q, A], question: Q, node: int) -> Message:
    """Return a message that expires at the deadline, so a node that returns gets no stale model."""
    lifetime = question.settings.train.deadline
    return Message(question.pack(), dst_node_id=node, message_type=kind.name, ttl=lifetime)


def exchange(
    grid: Grid,
    messages: Iterable[Message],
    seconds: float,
    meanwhile: Callable[[], None] | None = None,
) -> list[Message]:
    """Send `messages`, do the server's own work, and return the replies that come in time."""
    began, outgoing = time.monotonic(), list(messages)
    ids = grid.push_messages(outgoing) if outgoing else ()
    waiting = {sent: message for sent, message in zip(ids, outgoing, strict=False) if sent}
    if meanwhile:
        meanwhile()
    replies: list[Message] = []
    while waiting:
        for reply in grid.pull_messages(list(waiting)):
            sent = waiting.pop(reply.metadata.reply_to_message_id, None)
            if sent and reply.metadata.src_node_id == sent.metadata.dst_node_id:
                replies.append(reply)
            elif sent and reply.has_error() and reply.error.code == NODE_UNAVAILABLE:
                # The SuperLink answers for a node that is gone, but in its own name.
                replies.append(Message(Error(NODE_UNAVAILABLE, "it went offline"), reply_to=sent))
        waited = time.monotonic() - began
        if not waiting or waited > seconds:
            break
        time.sleep(POLL_SECONDS if waited < 2 else 10 * POLL_SECONDS)
    return replies


def open_reply(kind: Kind[Q, A], reply: Message | None) -> A:
    """Return the answer in `reply`, or raise RunFailed with the reason that there is none."""
    if reply is None:
        raise RunFailed("no answer came within train.deadline")
    if reply.has_error():
        raise RunFailed((reply.error.reason or "an unknown error").strip().splitlines()[-1])
    try:
        answer = kind.answer.unpack(reply.content)
    except Exception as error:
        raise RunFailed(f"its answer cannot be read ({describe(error).splitlines()[0]})") from error
    for warning in answer.warnings:
        log.warning("%s", warning)
    return answer
