"""Scoring a model on a client's held-out data. Only counts leave the node."""

import torch
from torch import Tensor

from fu_flower.clients.features import inputs
from fu_flower.clients.node import Node
from fu_flower.engine import Batch, infer
from fu_flower.models import Classifier, Conditioned, build, to_input
from fu_flower.protocol import ModelQuestion, Score, Scorecard, Scores, Tally


def score(node: Node, question: Score) -> Scores:
    """Return each client's scorecard."""
    network = received(node, question)
    return Scores(
        cards={client: _card(node, network, client, question) for client in question.clients}
    )


def _card(node: Node, network: Classifier, client: str, question: Score) -> Scorecard:
    holding = node.holding(client)
    if question.split not in holding.rows:
        return Scorecard()
    samples = inputs(node, client, question.split, question.architecture)
    own = hits(node, network, client, samples)
    card = Scorecard(
        own=tally(own), conditions=_under_conditions(node, network, samples, question.conditions)
    )
    if domains := holding.dataset.domains:
        domains = domains.take(holding.rows[question.split])
        for name in domains.present():
            card.domains[name] = tally(own[domains.codes == domains.names.index(name)])
    return card


def received(node: Node, question: ModelQuestion) -> Classifier:
    """Return the question's model, ready to be scored on this node's device."""
    architecture = question.architecture
    network = node.keep(("scored", architecture), lambda: node.hardware.place(build(architecture)))
    network.load_state_dict(question.tensors)
    return network.eval()


def hits(node: Node, network: Classifier, client: str, samples: Batch) -> Tensor:
    """Return whether `network`, as `client` would use it, is right about each sample."""
    if not len(samples["label"]):
        return torch.zeros(0, dtype=torch.bool)
    device = node.hardware.device
    own = {"shares": node.label_shares(client, network.head.out_features).to(device)}
    return infer(lambda batch: _right(network.logits({**batch, **own}), batch), samples, device)


def tally(right: Tensor) -> Tally:
    """Count the correct answers."""
    return Tally(correct=int(right.sum()), total=len(right))


def _under_conditions(
    node: Node, network: Classifier, samples: Batch, conditions: list[list[float]]
) -> list[Tally]:
    if not (conditions and len(samples["label"]) and isinstance(network, Conditioned)):
        return []
    shares = torch.tensor(conditions, device=node.hardware.device)

    def under_each(batch: Batch) -> Tensor:
        each = network.under_each(to_input(batch["image"]), shares)
        return torch.stack([_right(logits, batch) for logits in each], dim=1)

    return [tally(right) for right in infer(under_each, samples, node.hardware.device).T]


def _right(logits: Tensor, batch: Batch) -> Tensor:
    return (logits.argmax(dim=1) == batch["label"]) & logits.isfinite().all(dim=1)
