"""A site's part in a purge."""

from fu_flower.clients.node import Node
from fu_flower.federation.protocol import Erase, Erased
from fu_flower.store.derived import find_derived, remove


def erase(node: Node, instruction: Erase) -> Erased:
    """Erase what a client keeps of the leavers: for a leaver its caches, for others old models."""
    reply = Erased()
    for client in instruction.clients:
        paths = [
            t.path
            for t in find_derived(node.state(client), instruction.leavers, instruction.current_hash)
        ]
        if client in instruction.leavers:
            paths += [path for path in node.caches(client) if path.exists()]
        for path in paths:
            remove(path)
        reply.erased[client] = len(paths)
    return reply
