"""Scoring a model on a client's held-out data. Only counts leave the node."""

import torch
from torch import Tensor

from fu_flower.clients.node import Node
from fu_flower.engine import Batch, infer
from fu_flower.models import Classifier, Conditioned, build, to_input
from fu_flower.protocol import ModelQuestion, Score, Scorecard, Scores, Tally


def score(node: Node, question: Score) -> Scores:
    """Return each client's scorecard."""
    network = received(node, question)
    cards = {}
    for client in question.clients:
        samples = node.samples(client, question.split)
        cards[client] = Scorecard(
            own=tally(node, network, client, samples),
            conditions=_under_conditions(node, network, samples, question.conditions),
        )
    return Scores(cards=cards)


def received(node: Node, question: ModelQuestion) -> Classifier:
    """Return the question's model, ready to be scored on this node's device."""
    architecture = question.architecture
    network = node.keep(("scored", architecture), lambda: node.hardware.place(build(architecture)))
    network.load_state_dict(question.tensors)
    return network.eval()


def tally(node: Node, network: Classifier, client: str, samples: Batch) -> Tally:
    """Count the correct answers of `network`, as `client` would use it."""
    device = node.hardware.device
    own = {"shares": node.label_shares(client, network.head.out_features).to(device)}
    if not len(samples["label"]):
        return Tally()
    hits = infer(lambda batch: _hits(network.logits({**batch, **own}), batch), samples, device)
    return Tally(correct=int(hits.sum()), total=len(hits))


def _under_conditions(
    node: Node, network: Classifier, samples: Batch, conditions: list[list[float]]
) -> list[Tally]:
    if not (conditions and len(samples["label"]) and isinstance(network, Conditioned)):
        return []
    shares = torch.tensor(conditions, device=node.hardware.device)

    def hits(batch: Batch) -> Tensor:
        each = network.under_each(to_input(batch["image"]), shares)
        return torch.stack([_hits(logits, batch) for logits in each], dim=1)

    found = infer(hits, samples, node.hardware.device)
    return [Tally(correct=correct, total=len(found)) for correct in found.sum(dim=0).tolist()]


def _hits(logits: Tensor, batch: Batch) -> Tensor:
    return (logits.argmax(dim=1) == batch["label"]) & logits.isfinite().all(dim=1)
