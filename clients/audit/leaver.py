"""The leaver's part in an audit, which measures what each model still knows of its data."""

import numpy as np
import torch
from torch import Tensor

from fu_flower.clients.audit.evaluator import (
    ClientMetrics,
    Evaluator,
    Outputs,
    Rows,
    Scores,
    collect_metrics,
    estimates,
)
from fu_flower.clients.node import Node
from fu_flower.clients.score import is_correct
from fu_flower.data.source import Index
from fu_flower.engine import Batch, infer
from fu_flower.engine.weights import strip_prefix
from fu_flower.federation.protocol import Candidate, Evaluate, MetricsReply, Network
from fu_flower.models import Classifier
from fu_flower.models.extension import extension_of
from fu_flower.stats import membership
from fu_flower.stats.distances import Distances
from fu_flower.stats.estimate import Estimate, Floats
from fu_flower.store.audit_metrics import METRICS, STATISTICS

_MAX_MEMBERS = 5000
_MAX_LOG_ODDS = 100.0
_SPREAD = 4.0
_PATTERN_SAMPLES = 500


def evaluate(node: Node, instruction: Evaluate) -> MetricsReply:
    """Score every candidate on each leaver's training and held-out samples."""
    return collect_metrics(node, instruction, _client_metrics)


def _client_metrics(evaluator: Evaluator) -> ClientMetrics:
    rows = {
        "train": np.sort(evaluator.rng.permutation(evaluator.clean_train_rows())[:_MAX_MEMBERS]),
        "validation": evaluator.all_rows("validation"),
        "test": evaluator.all_rows("test"),
    }
    if not any(map(len, rows.values())):
        return ClientMetrics()
    candidates, scores, predictions = evaluator.instruction.candidates, [], []
    for candidate in candidates:
        network_scores, by_network = zip(
            *(_score(evaluator, candidate, n, rows) for n in candidate.networks), strict=True
        )
        names = {name for by_metric in network_scores for name in by_metric}
        scores.append(
            {
                n: np.mean([by_metric[n] for by_metric in network_scores if n in by_metric], axis=0)
                for n in names
            }
        )
        predictions.append(np.stack(by_network))
        if candidate.relearned:
            network = evaluator.load(candidate, candidate.relearned)
            relearned = evaluator.run(network, evaluator.samples(candidate, rows))
            scores[-1]["relearned_acc"] = relearned.correct()
            scores[-1]["relearned"] = _scaled_log_odds(relearned)
    for candidate, by_metric, predicted in zip(candidates, scores, predictions, strict=True):
        if others := [predictions[reference][0] for reference in candidate.references]:
            by_metric["agreement"] = np.mean([predicted == other for other in others], axis=(0, 1))
    metrics = [
        {name: by_metric[name] for name in by_metric if name in METRICS} for by_metric in scores
    ]
    client_metrics = ClientMetrics(estimates=estimates(metrics), distances=_distances(scores))
    log_odds = np.stack([by_metric["confidence"] for by_metric in scores])
    if len(unseen := evaluator.all_rows("unseen")):
        rows["unseen"] = unseen
        log_odds = np.hstack([log_odds, [_unseen_log_odds(evaluator, c) for c in candidates]])
    _add_membership_attack(evaluator, rows, log_odds, client_metrics)
    return client_metrics


def _unseen_log_odds(evaluator: Evaluator, candidate: Candidate) -> Floats:
    """Return the log-odds of what a part's client holds out, which are its non-members."""
    samples = evaluator.samples(candidate, {"unseen": evaluator.all_rows("unseen")})
    outputs = (evaluator.run(evaluator.load(candidate, n), samples) for n in candidate.networks)
    return np.asarray(
        np.mean([_log_odds(output.logits, output.labels) for output in outputs], axis=0)
    )


def _score(
    evaluator: Evaluator, candidate: Candidate, part: Network, rows: Rows
) -> tuple[Scores, Index]:
    """Return one network's scores, and its predictions under the leaver's own condition."""
    network, samples = evaluator.load(candidate, part), evaluator.samples(candidate, rows)
    outputs = evaluator.run(network, samples)
    scores = {
        "forgotten_train_acc": outputs.correct()[: len(rows["train"])],
        "confidence": _log_odds(outputs.logits, outputs.labels),
        "restored_acc": evaluator.with_old_head(candidate, outputs).correct(),
    }
    general = outputs
    if extension_of(candidate.architecture).is_personalised:
        general = evaluator.run_general(network, samples)
        scores["forgotten_acc_general"] = general.correct()
        scores["confidence_general"] = _log_odds(general.logits, general.labels)
        scores["general"] = _scaled_log_odds(general)
    scores |= _statistics(outputs, general) | {"pattern": _pattern(general)}
    if part.refitted:
        refitted = outputs.with_head(strip_prefix(evaluator.instruction.tensors, part.refitted))
        scores["refitted"] = _log_odds(refitted.logits, refitted.labels)
    forgotten = "train" if "unseen" in evaluator.client_data.rows else "test"
    for name, split in (("forgotten_acc", forgotten), ("asr", "triggered")):
        if len(chosen := evaluator.all_rows(split)):
            held_out = evaluator.samples(candidate, {split: chosen})
            held_outputs = evaluator.run(network, held_out)
            scores[name] = held_outputs.correct()
            if split == "triggered":
                scores["backdoor"] = _probability(
                    _log_odds(held_outputs.logits, held_outputs.labels)
                )
                scores["backdoor_log_odds"] = _scaled_log_odds(held_outputs)
            if part.conditions:
                scores[f"{name}_as_retained"] = _as_retained(evaluator, network, held_out, part)
    return scores, outputs.logits.argmax(dim=1).numpy()


def _distances(scores: list[Scores]) -> dict[str, Distances]:
    """Return the distances between the candidates, for each statistic that any of them has."""
    likes = {
        name: by_metric[name] for by_metric in scores for name in by_metric if name in STATISTICS
    }
    return {
        name: Distances.between(
            np.stack([by_metric.get(name, like * np.nan) for by_metric in scores])
        )
        for name, like in likes.items()
    }


def _statistics(personal: Outputs, general: Outputs) -> Scores:
    """Return the scores of the statistics that take each sample under both conditions."""
    odds = np.stack(
        [_log_odds(outputs.logits, outputs.labels) for outputs in (personal, general)], 1
    )
    scaled = np.stack([_scaled_log_odds(personal), _scaled_log_odds(general)], 1)
    return {"probability": _probability(odds), "log_odds": scaled, "raw_log_odds": odds}


def _as_retained(
    evaluator: Evaluator, network: Classifier, samples: Batch, part: Network
) -> Floats:
    """Return each sample's accuracy, averaged over the retained clients' conditions.

    Swapping the condition alone looks like forgetting, so this is scored apart.
    """
    device = evaluator.node.hardware.device
    label_distributions = torch.tensor(part.conditions, device=device)

    def mean_over_conditions(batch: Batch) -> Tensor:
        by_condition = network.logits_under_each(batch, label_distributions)
        return (
            torch.stack([is_correct(logits, batch["label"]) for logits in by_condition])
            .double()
            .mean(0)
        )

    return infer(mean_over_conditions, samples, device).numpy()


def _log_odds(logits: Tensor, labels: Tensor) -> Floats:
    """Return log p - log(1 - p) of the true class, from logits, so that it does not saturate."""
    logits, true = logits.double(), labels[:, None]
    rest = logits.scatter(1, true, -torch.inf).logsumexp(dim=1)
    odds = logits.gather(1, true)[:, 0] - rest
    return odds.nan_to_num(-_MAX_LOG_ODDS).clamp(-_MAX_LOG_ODDS, _MAX_LOG_ODDS).numpy()


def _probability(log_odds: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-log_odds)))


def _scaled_log_odds(outputs: Outputs) -> Floats:
    """Return the log-odds after the logits are brought to a common spread.

    Retrainings differ much in that spread, and it says little about whose data they had.
    """
    centred = outputs.logits.double() - outputs.logits.mean(dim=1, keepdim=True)
    spread = float(centred.nan_to_num(0, 0, 0).square().mean().sqrt()) or 1.0
    return _log_odds(centred * _SPREAD / spread, outputs.labels)


def _pattern(outputs: Outputs) -> Floats:
    """Return each class's logits, standardised over the samples.

    Holding a class down, by a bias or a factor, leaves this as it was.
    """
    logits = outputs.logits[:_PATTERN_SAMPLES].double()
    standardised = (logits - logits.mean(dim=0)) / logits.std(dim=0, correction=0)
    return standardised.nan_to_num(0, 0, 0).numpy()


def _add_membership_attack(
    evaluator: Evaluator, rows: Rows, log_odds: Floats, client_metrics: ClientMetrics
) -> None:
    """Add the RMIA attack's metrics, for non-members that match the members in label and domain."""
    data, trained = evaluator.client_data.dataset, len(rows["train"])
    chosen = np.concatenate(
        [evaluator.client_data.rows[part][picked] for part, picked in rows.items()]
    )
    strata = data.labels.codes[chosen]
    if data.domains:
        strata = strata + evaluator.classes * data.domains.codes[chosen]
    inside, outside = membership.match_strata(strata[:trained], strata[trained:], evaluator.rng)
    if not len(inside):
        return
    scores = np.stack(
        [
            membership.rmia_scores(model_odds, log_odds[candidate.references])
            for model_odds, candidate in zip(
                log_odds, evaluator.instruction.candidates, strict=True
            )
        ]
    )
    members, others = scores[:, inside], scores[:, trained + outside]
    curves = [
        membership.true_positives(m, o, fpr=0.01) for m, o in zip(members, others, strict=True)
    ]
    client_metrics.estimates["mia_auc"] = membership.auc(members, others)
    client_metrics.estimates["mia_tpr"] = Estimate.of_means(np.stack(curves))
    client_metrics.roc = [membership.roc(m, o) for m, o in zip(members, others, strict=True)]
