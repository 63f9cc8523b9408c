"""A site's part in a purge."""

from fu_flower.clients.node import Node
from fu_flower.federation.protocol import Erase, Erased
from fu_flower.store.derived import Inventory, remove


def erase(node: Node, instruction: Erase) -> Erased:
    """Erase each client's old models and, if it held the erased data, its caches and entries."""
    reply = Erased()
    node.source.read_ledger()
    for client in instruction.clients:
        count = 0
        for source in (None, *instruction.other_sources):
            inventory = Inventory(node.state(client, source))
            paths = [
                f.path for f in inventory.derived(instruction.erased, instruction.current_hash)
            ]
            if client in instruction.erased.clients:
                paths += [path.resolve() for path in node.caches(client, source) if path.exists()]
            for path in paths:
                remove(path)
            count += len(paths)
        if node.site in instruction.leavers and node.source.ledger_path:
            remove(node.source.ledger_path)
        reply.erased[client] = count
    return reply
