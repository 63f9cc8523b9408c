"""A site's part in a purge."""

from fu_flower.clients.node import Node
from fu_flower.data.load import decoded_folder
from fu_flower.federation.protocol import Erase, Erased
from fu_flower.store import migrate
from fu_flower.store.artifacts import Inventory, Store, remove


def erase(node: Node, instruction: Erase) -> Erased:
    """Erase what derives from the erased data in each client's state, and its ledger's entries."""
    reply, erased = Erased(), instruction.erased
    node.source.read_ledger()
    for client in instruction.clients:
        reply.erased[client] = 0
        for source in (node.settings.data.source, *instruction.other_sources):
            store = Store(node.state(client, source))
            migrate.convert_site(store.root, client)
            for artifact in Inventory(store).derived(erased, instruction.current_hash):
                store.erase(artifact.path)
                reply.erased[client] += 1
            shared = None if node.site else decoded_folder(source)  # All simulated clients' copy.
            if shared and client in erased.clients and shared.exists():
                remove(shared.resolve())
                reply.erased[client] += 1
        if node.site in instruction.leavers and node.source.ledger_path:
            remove(node.source.ledger_path)
    return reply
