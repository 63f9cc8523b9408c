"""Has the clients count how a model classifies their samples, and pools their counts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from flwr.serverapp import Grid

from fu_flower.federation import ClientRouter, Outcome, protocol, stream_replies
from fu_flower.federation.protocol.evaluation import (
    VIEWS,
    ClassCounts,
    ClientCounts,
    Count,
    Counts,
    Split,
    View,
    macro_average,
)
from fu_flower.models.extension import extension_of
from fu_flower.settings import Settings
from fu_flower.stats.auroc import ScoreHistogram
from fu_flower.store.evaluations import ClassFigures, Evaluation, Figures
from fu_flower.store.model import Model
from fu_flower.store.run import Run
from fu_flower.utils.names import sort_names


@dataclass
class _Replies:
    by_client: dict[str, ClientCounts] = field(default_factory=dict)
    histograms: dict[View, ScoreHistogram] = field(
        default_factory=lambda: dict.fromkeys(VIEWS, ScoreHistogram.pooled([]))
    )
    absent: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelEvaluator:
    """Evaluates models on the data of a run's clients."""

    run: Run
    settings: Settings
    grid: Grid
    router: ClientRouter

    def evaluate(self, model: Model, clients: Collection[str], split: Split) -> Evaluation:
        """Return how `model` does on one split of `clients`. Those that fail count as absent."""
        replies, names = self._ask(model, clients, split), self.run.record.classes
        by_client = {client: replies.by_client[client] for client in sort_names(replies.by_client)}
        counts = list(by_client.values())
        personal = _sum([own.personal.by_class for own in counts], len(names))
        general = _sum([own.general.by_class for own in counts], len(names))
        aurocs = {view: replies.histograms[view].auroc(len(names)) for view in VIEWS}
        recalls, general_recalls = personal.recalls(), general.recalls()
        examples = sum(own.examples for own in counts)
        per_class = {
            name: ClassFigures(
                examples=personal.examples[n],
                accuracy=recalls[n],
                general_accuracy=general_recalls[n],
                precision=_rate(personal.correct[n], personal.predicted[n]),
                auroc=aurocs["personal"][n],
            )
            for n, name in enumerate(names)
        }
        return Evaluation(
            examples=examples,
            accuracy=_rate(sum(own.personal.correct for own in counts), examples),
            general_accuracy=_rate(sum(own.general.correct for own in counts), examples),
            balanced_accuracy=macro_average(recalls),
            general_balanced_accuracy=macro_average(general_recalls),
            auroc=macro_average(aurocs["personal"]),
            general_auroc=macro_average(aurocs["general"]),
            majority_rate=_rate(sum(own.majority for own in counts), examples),
            general_majority_rate=_rate(max(personal.examples), sum(personal.examples)),
            model_hash=model.hash,
            rounds=model.rounds,
            personalised=extension_of(model.architecture).is_personalised,
            split=split,
            per_class=per_class if any(personal.examples) else {},
            per_client={client: _client_figures(own) for client, own in by_client.items()},
            absent={client: replies.absent[client] for client in sort_names(replies.absent)},
            limits=_limits(model, by_client, replies.absent, personal, split),
        )

    def _ask(self, model: Model, clients: Collection[str], split: Split) -> _Replies:
        """Send each client the weights that it would use, and no other client's student."""
        replies, classes = _Replies(), model.architecture.classes
        if model.students:
            lacking = (client for client in clients if client not in model.students)
            replies.absent |= dict.fromkeys(lacking, "the model has no student for it")
        work = {c: self.run.members[c].examples for c in clients if c not in replies.absent}

        def instruction(own: list[str]) -> Count:
            weights = model.weights_for(own[0])
            return Count(
                settings=self.settings,
                architecture=model.architecture,
                tensors=weights,
                split=split,
            )

        def add(own: list[str], reply: Counts) -> None:
            if not _fits(reply, own, classes):
                return replies.absent.update(dict.fromkeys(own, "its counts do not fit this model"))
            replies.by_client |= {client: reply.by_client[client] for client in own}
            for view in (view for view in VIEWS if view in reply.tensors):
                parts = replies.histograms[view], ScoreHistogram(*reply.tensors[view].numpy())
                replies.histograms[view] = ScoreHistogram.pooled(parts)

        at_most = 1 if model.students else None
        sent = self.router.dispatch(self.grid, protocol.COUNT, instruction, work, at_most)
        received = stream_replies(self.grid, sent.messages, self.settings.train.deadline)
        failures = self.router.collect(sent, received, add).failures
        replies.absent |= failures
        return replies


def _fits(reply: Counts, clients: list[str], classes: int) -> bool:
    """Return whether a reply has counts of `classes` classes for `clients`, and histograms."""
    if not reply.by_client.keys() >= set(clients):
        return False
    views = (view for own in reply.by_client.values() for view in (own.personal, own.general))
    lengths = {len(row) for view in views if view.by_class for _, row in view.by_class}
    return lengths <= {classes} and all(
        rows.dtype == torch.int64 and rows.ndim == 2 and len(rows) == 2 and bool((rows >= 0).all())
        for rows in reply.tensors.values()
    )


def _sum(parts: Sequence[ClassCounts | None], classes: int) -> ClassCounts:
    total = np.zeros((3, classes), np.int64)
    for part in filter(None, parts):
        total += np.array([part.examples, part.correct, part.predicted])
    examples, correct, predicted = total.tolist()
    return ClassCounts(examples=examples, correct=correct, predicted=predicted)


def _rate(count: int, total: int) -> float | None:
    return count / total if total else None


def _client_figures(own: ClientCounts) -> Figures:
    return Figures(
        examples=own.examples,
        accuracy=_rate(own.personal.correct, own.examples),
        general_accuracy=_rate(own.general.correct, own.examples),
        balanced_accuracy=own.personal.balanced_accuracy,
        general_balanced_accuracy=own.general.balanced_accuracy,
        auroc=own.personal.auroc,
        general_auroc=own.general.auroc,
        majority_rate=_rate(own.majority, own.examples),
    )


def _limits(
    model: Model,
    by_client: dict[str, ClientCounts],
    absent: dict[str, str],
    pooled: ClassCounts,
    split: Split,
) -> list[str]:
    """Return a sentence for each thing that the figures leave out."""
    limits = [f"No answer from {Outcome(failures=absent).explain()}."] if absent else []
    if empty := [client for client, own in by_client.items() if not own.examples]:
        limits.append(f"These clients have no {split} data: {', '.join(empty)}.")
    if private := [c for c, own in by_client.items() if own.examples and not own.personal.by_class]:
        limits.append(
            "The figures by class, and the overall balanced accuracy and AUROC, leave out the "
            f"sites that do not disclose their label counts: {', '.join(private)}. `share-scores` "
            "in a site's node config allows that."
        )
    present, classes = np.count_nonzero(pooled.examples), len(pooled.examples)
    if present == 1:
        limits.append(f"The {split} data holds one class only, so it gives no AUROC.")
    elif 0 < present < classes:
        limits.append(
            f"The {split} data holds {present} of the {classes} classes. Balanced accuracy and "
            "AUROC are means over those."
        )
    if model.students:
        limits.append("Each client has a student of its own, which the general figures use too.")
    return limits
