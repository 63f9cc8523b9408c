"""A site's part in a purge."""

from contextlib import suppress

from fu_flower.clients.node import Node
from fu_flower.data.cache import erase_cached_copies
from fu_flower.federation.protocol import Erase, Erased
from fu_flower.store.artifacts import remove
from fu_flower.store.client_state import erase_at_client
from fu_flower.store.confirmations import Confirmation
from fu_flower.store.keys import IdKey
from fu_flower.utils.errors import BadInput


def erase(node: Node, instruction: Erase) -> Erased:
    """Erase what derives from the erased data in each client's state, and its ledger's entries."""
    reply, erased = Erased(), instruction.erased
    ledger = node.source.read_ledger()
    if node.site and node.site not in instruction.leavers:
        with suppress(BadInput, OSError):  # That would only have saved time.
            node.source.keep_remaining()
    for client in instruction.clients:
        state = node.state(client)
        reply.erased[client] = erase_at_client(state, client, erased, instruction.current_hash)
        if node.site in erased.clients:  # `fu data` caches outside the site's state.
            reply.erased[client] += erase_cached_copies(str(node.config["data"]))
        if node.site in instruction.leavers and node.source.ledger_path and instruction.exclusions:
            entries = ledger.entries if ledger and ledger.are_unique else ()
            reply.files = sorted({name for entry in entries for name in entry.files})
            remove(node.source.ledger_path)
            remove(IdKey.path_at(node.state(node.site), instruction.exclusions.key_id))
    if node.site is not None and node.identity.is_enrolled:
        reply.confirmation = Confirmation.signed_by(node.identity.key(), instruction.erasures)
    return reply
