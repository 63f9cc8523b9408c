"""Has the clients count how a model classifies their samples, and pools their counts."""

from collections.abc import Collection

import numpy as np
import torch

from fu_flower.engine.sums import Sum
from fu_flower.federation import Federation, Outcome, protocol
from fu_flower.federation.protocol.evaluation import (
    VIEWS,
    ClientCounts,
    Count,
    Counts,
    Split,
    View,
    macro_average,
    recalls,
)
from fu_flower.models.extension import is_personalised
from fu_flower.stats.auroc import ScoreHistogram
from fu_flower.store.evaluations import ClassFigures, Evaluation, Figures
from fu_flower.store.model import Model
from fu_flower.utils.names import sort_names

_MOST_MASKED_CLASSES = 256
"""Under masks a histogram travels whole, with 170 kB a class. More classes get no AUROC."""


def evaluate_model(
    federation: Federation, model: Model, clients: Collection[str], split: Split
) -> Evaluation:
    """Return how `model` does on one split of `clients`. Those that fail count as absent."""
    outcome, names = _ask(federation, model, clients, split), federation.run.record.classes
    replies = outcome.by_client
    counts = {client: replies[client].by_client[client] for client in sort_names(replies)}
    examples, correct, predicted = _by_class(outcome.total, "personal")
    personal, general = (
        recalls(examples, correct),
        recalls(*_by_class(outcome.total, "general")[:2]),
    )
    aurocs = {view: _histogram(outcome.total, view).auroc(len(names)) for view in VIEWS}
    total, majority, right, right_in_general = outcome.total["totals"].tolist()
    per_class = {
        name: ClassFigures(
            examples=examples[n],
            accuracy=personal[n],
            general_accuracy=general[n],
            precision=_rate(correct[n], predicted[n]),
            auroc=aurocs["personal"][n],
        )
        for n, name in enumerate(names)
    }
    return Evaluation(
        examples=total,
        accuracy=_rate(right, total),
        general_accuracy=_rate(right_in_general, total),
        balanced_accuracy=macro_average(personal),
        general_balanced_accuracy=macro_average(general),
        auroc=macro_average(aurocs["personal"]),
        general_auroc=macro_average(aurocs["general"]),
        majority_rate=_rate(majority, total),
        general_majority_rate=_rate(max(examples), sum(examples)),
        model_hash=model.hash,
        rounds=model.rounds,
        personalised=is_personalised(model.architecture),
        split=split,
        per_class=per_class if any(examples) else {},
        per_client={
            c: _client_figures(count, replies[c].has_figures) for c, count in counts.items()
        },
        absent={client: outcome.failures[client] for client in sort_names(outcome.failures)},
        limits=_limits(model, outcome, examples, split),
    )


def _ask(
    federation: Federation, model: Model, clients: Collection[str], split: Split
) -> Outcome[Counts]:
    """Send each client the weights that it would use, and no other client's student."""
    is_shared, members = None in model.networks, federation.run.members
    work = {c: members[c].examples for c in clients if is_shared or c in model.networks}
    classes, settings = model.architecture.classes, federation.settings
    zeros = {
        "totals": torch.zeros(4, dtype=torch.int64),
        "classes/": torch.zeros(3, classes, dtype=torch.int64),
        "scores/": torch.empty(
            ScoreHistogram.size(classes), dtype=torch.int64, layout=torch.sparse_coo
        ),
    }

    def instruction(asked: list[str]) -> Count:
        weights = model.weights_for(asked[0])
        return Count(
            settings=settings, architecture=model.architecture, tensors=weights, split=split
        )

    def fits(asked: list[str], reply: Counts) -> bool:
        return reply.by_client.keys() >= set(asked)

    families = ["classes", *["scores"] * (split == "test" and classes <= _MOST_MASKED_CLASSES)]
    names, at_most = (
        [f"{family}/{v}" for family in families for v in VIEWS],
        None if is_shared else 1,
    )
    outcome = federation.router.sum(
        federation.grid, protocol.COUNT, instruction, work, zeros, fits, at_most, names
    )
    outcome.failures |= {c: "the model has no student for it" for c in clients if c not in work}
    return outcome


def _by_class(total: Sum, view: View) -> list[list[int]]:
    return total[f"classes/{view}"].tolist()


def _histogram(total: Sum, view: View) -> ScoreHistogram:
    cells = total[f"scores/{view}"].coalesce()
    return ScoreHistogram(cells.indices()[0].numpy(), cells.values().numpy())


def _rate(count: int, total: int) -> float | None:
    return count / total if total else None


def _client_figures(counts: ClientCounts, is_disclosed: bool) -> Figures:
    if not is_disclosed:
        return Figures.model_validate(
            dict.fromkeys(Figures.model_fields) | {"examples": counts.examples}
        )
    return Figures(
        examples=counts.examples,
        accuracy=_rate(counts.personal.correct, counts.examples),
        general_accuracy=_rate(counts.general.correct, counts.examples),
        balanced_accuracy=counts.personal.balanced_accuracy,
        general_balanced_accuracy=counts.general.balanced_accuracy,
        auroc=counts.personal.auroc,
        general_auroc=counts.general.auroc,
        majority_rate=_rate(counts.majority, counts.examples),
    )


def _limits(model: Model, outcome: Outcome[Counts], examples: list[int], split: Split) -> list[str]:
    """Return a sentence for each thing that the figures leave out."""
    limits, replies = (
        [f"No answer from {outcome.explain()}."] * bool(outcome.failures),
        outcome.by_client,
    )
    sizes = {client: replies[client].by_client[client].examples for client in sort_names(replies)}
    if empty := [client for client, size in sizes.items() if not size]:
        limits.append(f"These clients have no {split} data: {', '.join(empty)}.")
    if private := [c for c, size in sizes.items() if size and not replies[c].discloses]:
        limits.append(
            "The figures by class, and the overall balanced accuracy and AUROC, leave out the "
            f"sites that do not disclose their label counts: {', '.join(private)}. `share-scores` "
            "in a site's node config allows that."
        )
    if masked := [client for client in sizes if not replies[client].has_figures]:
        limits.append(
            f"These sites count only in the totals: {', '.join(masked)}. `share-figures` in a "
            "site's node config allows its own figures."
        )
    present, classes = np.count_nonzero(examples), len(examples)
    if present == 1:
        limits.append(f"The {split} data holds one class only, so it gives no AUROC.")
    elif 0 < present < classes:
        limits.append(
            f"The {split} data holds {present} of the {classes} classes. Balanced accuracy and "
            "AUROC are means over those."
        )
    if None not in model.networks:
        limits.append("Each client has a student of its own, which the general figures use too.")
    return limits
