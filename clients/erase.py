"""A site's part in a purge."""

from fu_flower.clients.node import Node
from fu_flower.federation.protocol import Erase, Erased
from fu_flower.store.traces import find_traces, remove


def erase(node: Node, question: Erase) -> Erased:
    """Erase what a client keeps of the leavers: for a leaver its caches, for others old models."""
    answer = Erased()
    for client in question.clients:
        paths = [
            t.path for t in find_traces(node.state(client), question.leavers, question.current_hash)
        ]
        if client in question.leavers:
            paths += [path for path in node.caches(client) if path.exists()]
        for path in paths:
            remove(path)
        answer.erased[client] = len(paths)
    return answer
