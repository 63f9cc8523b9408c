"""Counting how a model classifies a client's samples. No single sample's result leaves the node."""

from collections import defaultdict
from dataclasses import astuple

import numpy as np
import torch
from torch import Tensor

from fu_flower.clients.node import Node
from fu_flower.clients.score import (
    client_logits,
    client_offsets,
    inputs,
    is_correct,
    received_network,
)
from fu_flower.engine import infer
from fu_flower.engine.sums import Sum
from fu_flower.federation.disclosures import Disclosure
from fu_flower.federation.protocol.evaluation import (
    VIEWS,
    ClientCounts,
    Count,
    Counts,
    View,
    ViewCounts,
    macro_average,
    recalls,
)
from fu_flower.models import Classifier
from fu_flower.models.extension import is_personalised
from fu_flower.stats.auroc import ScoreHistogram
from fu_flower.utils.errors import FuError, describe


def count(node: Node, instruction: Count) -> Counts:
    """Return each client's counts on one split, under its own condition and under none.

    Counts by class show which labels a site holds. Without masks, it sends them only with
    `share-scores`, or if the run is conditioned, so that the server has its label counts already.
    """
    network, reply, total = received_network(node, instruction), Counts(), Sum()
    is_wanted = node.cohort or node.shares_scores or node.settings.model.conditioned is True
    reply.discloses = bool(is_wanted) and node.may_sum(Disclosure.LABEL_COUNTS)
    if reply.discloses:
        node.disclose_in_sums(Disclosure.LABEL_COUNTS)
    reply.has_figures = node.discloses_if_allowed(Disclosure.FIGURES)
    histograms: dict[str, list[Tensor]] = defaultdict(list)
    for client in instruction.clients:
        try:
            counts, terms = _count_client(node, network, client, instruction)
        except FuError as error:
            reply.failures[client] = describe(error)
            continue
        reply.by_client[client] = (
            counts if reply.has_figures else ClientCounts(examples=counts.examples)
        )
        totals = counts.examples, counts.majority, counts.personal.correct, counts.general.correct
        total.add({"totals": torch.tensor(totals)})
        for view, (by_class, histogram) in terms.items() if reply.discloses else ():
            total.add({f"classes/{view}": by_class})
            if histogram and (not node.cohort or f"scores/{view}" in node.cohort.layout):
                histograms[f"scores/{view}"].append(torch.from_numpy(np.stack(astuple(histogram))))
    reply.sums = total.totals | {name: torch.hstack(rows) for name, rows in histograms.items()}
    return reply


def _count_client(
    node: Node, network: Classifier, client: str, instruction: Count
) -> tuple[ClientCounts, dict[View, tuple[Tensor, ScoreHistogram | None]]]:
    """Return a client's counts, and for each view those by class and the histogram of scores."""
    classes = instruction.architecture.classes
    samples = inputs(node, client, instruction.split, instruction.architecture)
    if not len(labels := samples["label"]):
        return ClientCounts(), {}
    personal = general = client_logits(node, network, client, samples)
    if (offsets := client_offsets(node, network, client)) is not None:
        general = personal - offsets
    elif is_personalised(instruction.architecture):
        general = infer(network.logits, samples, node.hardware.device)
    commonest, terms = node.label_distribution(client, classes).argmax(), {}
    counts = ClientCounts(examples=len(labels), majority=int((labels == commonest).sum()))
    for view, logits in zip(VIEWS, (personal, general), strict=True):
        right = labels[is_correct(logits, labels)]
        predicted = logits[logits.isfinite().all(dim=1)].argmax(dim=1)
        by_class = torch.stack([v.bincount(minlength=classes) for v in (labels, right, predicted)])
        histogram = None
        if instruction.split == "test":
            histogram = ScoreHistogram.from_logits(logits.double().numpy(), labels.numpy())
        figures = ViewCounts(
            correct=len(right),
            balanced_accuracy=macro_average(recalls(*by_class[:2].tolist())),
            auroc=macro_average(histogram.auroc(classes)) if histogram else None,
        )
        setattr(counts, view, figures)
        terms[view] = by_class, histogram
    return counts, terms
