"""Giving each client the subkey of its canaries, in the messages of ordinary training."""

from collections.abc import Iterable, Iterator

from flwr.app import ConfigRecord, Message, RecordDict

from fu_flower.federation.protocol import TRAIN, Train
from fu_flower.federation.protocol.payloads import SUBKEYS_RECORD
from fu_flower.settings import Settings
from fu_flower.store.canary_key import key_of
from fu_flower.store.folder import RunFolder


def with_subkeys(
    messages: Iterable[Message], run: RunFolder, settings: Settings
) -> Iterator[Message]:
    """Yield the messages to send. One for ordinary training is copied, and gets its subkeys.

    `messages` stay as they are, since a method's trainer keeps them.

    Raises:
        BadInput: The run plants canaries, and its key cannot be read or has changed.
    """
    for message in messages:
        metadata = message.metadata
        if not (settings.audit.canaries and (clients := _training_as_usual(message))):
            yield message
            continue
        key, content = key_of(run, settings), RecordDict(dict(message.content))
        content[SUBKEYS_RECORD] = ConfigRecord({client: key.subkey(client) for client in clients})
        yield Message(
            content, metadata.dst_node_id, TRAIN.name, ttl=metadata.ttl, group_id=metadata.group_id
        )


def _training_as_usual(message: Message) -> list[str]:
    """Return the clients that a message asks to train without a method's handler."""
    if message.metadata.message_type != TRAIN.name:
        return []
    instruction = Train.unpack(RecordDict(dict(message.content.config_records)))
    return [] if instruction.handler else instruction.clients
