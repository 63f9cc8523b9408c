"""Building Flower's messages without frozen tensors, sending them, and reading the replies."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping

from flwr.app import Error, Message, RecordDict
from flwr.serverapp import Grid

from fu_flower.engine.weights import Weights, hash_of
from fu_flower.federation.protocol import (
    BASE,
    BaseReference,
    Instruction,
    InstructionT,
    MessageSpec,
    ReplyT,
)
from fu_flower.models.networks import frozen_names
from fu_flower.store.keys import IdKey
from fu_flower.utils.errors import RunFailed, describe
from fu_flower.utils.progress import log

POLL_SECONDS = 0.02
NODE_UNAVAILABLE, _LOST = 5, (3, 4)
"""Flower's error codes, which have no public names."""
_MOST_LOSSES = 3
_IN_FLIGHT = 2
_AT_ONCE = 8


def build_messages(
    spec: MessageSpec[InstructionT, ReplyT],
    instructions: Iterable[tuple[InstructionT, int]],
    seconds: float,
) -> list[Message]:
    """Return a message for each instruction and its node, numbered in its `group_id`.

    They expire after `seconds`, so a node that returns gets no stale model.
    """
    messages: list[Message] = []
    previous: InstructionT | None = None
    for instruction, node in instructions:
        if previous is not None and instruction.has_tensors_of(previous):
            content = instruction.model_copy(update={"tensors": {}, "extras": {}}).pack()
            content.update(messages[-1].content.array_records)
        else:
            content = instruction.pack()
        previous, number = instruction, str(len(messages))
        messages.append(Message(content, node, spec.name, ttl=seconds, group_id=number))
    return messages


def copy_of(message: Message, content: RecordDict | None = None) -> Message:
    """Return a message that can be sent anew, with the same content unless another is given."""
    to = message.metadata
    content = content or message.content
    return Message(content, to.dst_node_id, to.message_type, ttl=to.ttl, group_id=to.group_id)


def stream_replies(
    grid: Grid,
    messages: Iterable[Message],
    seconds: float,
    while_waiting: Callable[[], None] | None = None,
    patience: float = 0,
) -> Iterator[Message]:
    """Send `messages`, call `while_waiting`, and yield the replies that come in time.

    Replies are fetched a few at a time, and more messages go out only as they come in. A node
    that goes offline has `patience` seconds to return, and then gets its message once more.
    So does one whose message or reply the SuperLink has lost.
    """
    began, unsent = time.monotonic(), deque(messages)
    window = _IN_FLIGHT * len({message.metadata.dst_node_id for message in unsent})
    waiting: dict[str, Message] = {}
    repeated, losses = set[int](), Counter[int]()
    while unsent or waiting:
        if outgoing := [unsent.popleft() for _ in range(min(len(unsent), window - len(waiting)))]:
            ids = grid.push_messages(outgoing)
            waiting |= {sent: message for sent, message in zip(ids, outgoing, strict=False) if sent}
        if while_waiting:
            while_waiting()
            while_waiting = None
        before, awaited, asked = len(waiting), list(waiting), time.monotonic()
        for first in range(0, before, _AT_ONCE):
            replies = grid.pull_messages(awaited[first : first + _AT_ONCE])
            for sent, reply in _awaited(replies, waiting):
                node = sent.metadata.dst_node_id
                may_return = patience and _is_offline(reply) and node not in repeated
                if may_return and _returns(grid, node, patience):
                    repeated.add(node)
                    began = time.monotonic()
                    unsent.append(copy_of(sent))
                elif _is_lost(reply) and losses[node] < _MOST_LOSSES:
                    losses[node] += 1
                    unsent.append(copy_of(sent))
                else:
                    yield reply
        if (waited := time.monotonic() - began) > seconds:
            return
        if waiting and len(waiting) == before:
            # A poll costs a real SuperLink some 20 ms of work, which the transfers need more.
            pause = max(POLL_SECONDS, waited / 200, 6 * (time.monotonic() - asked))
            time.sleep(min(pause, 10 * POLL_SECONDS))


def _awaited(
    replies: Iterable[Message], waiting: dict[str, Message]
) -> Iterator[tuple[Message, Message]]:
    """Yield each reply that is awaited, after the message that it answers."""
    for reply in replies:
        sent = waiting.pop(reply.metadata.reply_to_message_id, None)
        if sent and reply.metadata.src_node_id == sent.metadata.dst_node_id:
            yield sent, reply
        elif sent and _is_offline(reply):
            # The SuperLink answers for a node that is gone, but in its own name.
            yield sent, Message(Error(NODE_UNAVAILABLE, "it went offline"), reply_to=sent)
        elif (
            sent and _is_lost(reply) and time.time() < sent.metadata.created_at + sent.metadata.ttl
        ):
            yield sent, Message(Error(_LOST[0], "its messages keep getting lost"), reply_to=sent)


def _is_offline(reply: Message) -> bool:
    return reply.has_error() and reply.error.code == NODE_UNAVAILABLE


def _is_lost(reply: Message) -> bool:
    return reply.has_error() and reply.error.code in _LOST


def _returns(grid: Grid, node: int, patience: float) -> bool:
    log.info("A site went offline. It has %.0f s to return.", patience)
    deadline = time.monotonic() + patience
    while not (is_back := node in grid.get_node_ids()) and time.monotonic() < deadline:
        time.sleep(1)
    return is_back


def read_reply(spec: MessageSpec[InstructionT, ReplyT], message: Message | None) -> ReplyT:
    """Return the reply in `message`, or raise RunFailed with the reason that there is none."""
    if message is None:
        raise RunFailed("no answer came within train.deadline")
    if message.has_error():
        raise RunFailed((message.error.reason or "an unknown error").strip().splitlines()[-1])
    try:
        reply = spec.reply.unpack(message.content)
    except Exception as error:
        raise RunFailed(f"its answer cannot be read ({describe(error).splitlines()[0]})") from error
    for warning in reply.warnings:
        log.warning("%s", warning)
    return reply


class SharedBases:
    """The bases that the instructions of one dispatch name by their hashes."""

    def __init__(self) -> None:
        self.by_hash: dict[str, Weights] = {}
        self._hashed: dict[tuple[int, ...], tuple[str, Weights]] = {}

    def taken_from(self, instruction: InstructionT) -> InstructionT:
        """Return a copy of `instruction` that names the base of each network in its place."""
        groups = {"tensors": dict(instruction.tensors), "extras": dict(instruction.extras)}
        references = []
        for group, prefix, architecture in instruction.networks():
            names = frozen_names(architecture)
            if names and all(prefix + name in groups[group] for name in names):
                base = {name: groups[group].pop(prefix + name) for name in names}
                references.append(BaseReference(group=group, prefix=prefix, hash=self._keep(base)))
        return instruction.model_copy(update={**groups, "bases": references})

    def _keep(self, base: Weights) -> str:
        """Return the hash of `base`. The same tensors are hashed once, for all nodes."""
        if (identity := tuple(map(id, base.values()))) not in self._hashed:
            self._hashed[identity] = hash_of(base), base
        self.by_hash.setdefault(base_hash := self._hashed[identity][0], base)
        return base_hash


def supply_messages(
    lacking: Mapping[tuple[str, int], Message], bases: SharedBases, key: IdKey | None
) -> list[Message]:
    """Return a message with the base or the key of each name, for the node that lacks it.

    Each is given with the message for which the node needs it.
    """
    messages = []
    for (name, node), message in lacking.items():
        sent = Instruction.unpack(RecordDict(dict(message.content.config_records)))
        sent.tensors, sent.bases = bases.by_hash.get(name, {}), []
        if key and name == key.id and sent.exclusions:
            sent.exclusions = sent.exclusions.model_copy(update={"key": key.secret})
        messages += build_messages(BASE, [(sent, node)], message.metadata.ttl)
    return messages
