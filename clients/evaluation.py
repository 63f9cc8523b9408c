"""Counting how a model classifies a client's samples. No single sample's result leaves the node."""

import numpy as np
import torch
from torch import Tensor

from fu_flower.clients.features import inputs
from fu_flower.clients.node import Node
from fu_flower.clients.score import client_logits, is_correct, received_network
from fu_flower.engine import infer
from fu_flower.federation.disclosures import Disclosure
from fu_flower.federation.protocol.evaluation import (
    VIEWS,
    ClassCounts,
    ClientCounts,
    Count,
    Counts,
    View,
    ViewCounts,
    macro_average,
)
from fu_flower.models import Classifier
from fu_flower.models.extension import extension_of
from fu_flower.stats.auroc import ScoreHistogram
from fu_flower.utils.errors import FuError, describe

Histograms = dict[View, ScoreHistogram]


def count(node: Node, instruction: Count) -> Counts:
    """Return each client's counts on one split, under its own condition and under none.

    Counts by class show which labels a site holds. It sends them only with `share-scores`, or if
    the run is conditioned, so that the server has its label counts already. Its policy comes first.
    """
    network, reply = received_network(node, instruction), Counts()
    is_wanted = node.shares_scores or node.settings.model.conditioned is True
    if discloses := is_wanted and Disclosure.LABEL_COUNTS in node.policy.allowed:
        node.disclose(Disclosure.LABEL_COUNTS)
    histograms: list[Histograms] = []
    for client in instruction.clients:
        try:
            counts, own = _count_client(node, network, client, instruction)
        except FuError as error:
            reply.failures[client] = describe(error)
            continue
        if not discloses:
            counts.personal.by_class = counts.general.by_class = None
        elif own:
            histograms.append(own)
        reply.by_client[client] = counts
    for view in VIEWS if histograms else ():
        pooled = ScoreHistogram.pooled([own[view] for own in histograms])
        reply.tensors[view] = torch.from_numpy(np.stack([pooled.cells, pooled.counts]))
    return reply


def _count_client(
    node: Node, network: Classifier, client: str, instruction: Count
) -> tuple[ClientCounts, Histograms]:
    architecture = instruction.architecture
    samples = inputs(node, client, instruction.split, architecture)
    if not len(labels := samples["label"]):
        return ClientCounts(), {}
    personal = general = client_logits(node, network, client, samples)
    if extension_of(architecture).is_personalised:
        general = infer(network.logits, samples, node.hardware.device)
    logits: dict[View, Tensor] = {"personal": personal, "general": general}
    histograms = {
        view: ScoreHistogram.from_logits(logits[view].double().numpy(), labels.numpy())
        for view in (VIEWS if instruction.split == "test" else ())
    }
    commonest = node.label_distribution(client, architecture.classes).argmax()
    counts = ClientCounts(
        examples=len(labels),
        majority=int((labels == commonest).sum()),
        personal=_count_view(personal, labels, histograms.get("personal")),
        general=_count_view(general, labels, histograms.get("general")),
    )
    return counts, histograms


def _count_view(logits: Tensor, labels: Tensor, histogram: ScoreHistogram | None) -> ViewCounts:
    classes, correct = logits.shape[1], is_correct(logits, labels)
    predicted = logits[logits.isfinite().all(dim=1)].argmax(dim=1)
    by_class = ClassCounts(
        examples=labels.bincount(minlength=classes).tolist(),
        correct=labels[correct].bincount(minlength=classes).tolist(),
        predicted=predicted.bincount(minlength=classes).tolist(),
    )
    return ViewCounts(
        correct=int(correct.sum()),
        balanced_accuracy=macro_average(by_class.recalls()),
        auroc=macro_average(histogram.auroc(classes)) if histogram else None,
        by_class=by_class,
    )
