"""A retained client's part in an audit, which measures how well each model still serves it."""

import numpy as np
import torch
from torch import Tensor

from fu_flower.clients.audit.evaluator import (
    ClientMetrics,
    Evaluator,
    Outputs,
    Scores,
    collect_metrics,
    estimates,
)
from fu_flower.clients.masks import is_hidden_among
from fu_flower.clients.node import Node
from fu_flower.engine import Weights
from fu_flower.engine.weights import strip_prefix
from fu_flower.federation.protocol import Candidate, Evaluate, MetricsReply
from fu_flower.stats import similarity
from fu_flower.stats.estimate import Estimate

_MOST_SAMPLES = 128
_RIDGE = 0.3
"""The penalty on the change of the weights, relative to the features' mean variance."""


def refitted_heads(evaluator: Evaluator) -> dict[tuple[int, str], Weights]:
    """Return a last layer that imitates the original, by each candidate's position and network.

    If a method only changed what the last layer makes of the features, this brings the leaver back.
    """
    rows = {"train": evaluator.rng.permutation(evaluator.clean_train_rows())[:_MOST_SAMPLES]}
    if not len(rows["train"]):
        return {}
    heads, target = {}, None
    for position, candidate in enumerate(evaluator.instruction.candidates):
        network = evaluator.load(candidate, used := evaluator.own_network(candidate))
        outputs = evaluator.run(network, evaluator.samples(candidate, rows))
        target = outputs.logits if target is None else target
        starts = [{name: value.cpu() for name, value in network.head.state_dict().items()}]
        starts += [evaluator.old_head()] * candidate.takes_old_head
        heads[position, used.key] = refit(outputs, target, starts)
    return heads


def refit(outputs: Outputs, target: Tensor, starts: list[Weights]) -> Weights:
    """Return a last layer whose logits for the features of `outputs` come near `target`.

    It is the best of `starts`, plus a ridge regression of what that misses. The bias is free.
    """
    missed = [(target.double() - outputs.with_head(h).logits).nan_to_num(0, 0, 0) for h in starts]
    best = int(torch.stack([errors.var(dim=0, correction=0).sum() for errors in missed]).argmin())
    head, residuals = starts[best], missed[best]
    features = outputs.features.double().nan_to_num(0, 0, 0)
    centred = features - features.mean(dim=0)
    kernel = centred @ centred.T
    penalty = float(_RIDGE * kernel.trace() / features.shape[1]) or 1.0
    kernel += penalty * torch.eye(len(kernel))
    change = torch.linalg.solve(kernel, residuals - residuals.mean(dim=0)).T @ centred
    shift = residuals.mean(dim=0) - change @ features.mean(dim=0)
    return {"weight": (head["weight"] + change).float(), "bias": (head["bias"] + shift).float()}


_PAIRS = 100


def evaluate(node: Node, instruction: Evaluate) -> MetricsReply:
    """Score every candidate on each client's test split, and refit its last layer if asked to."""
    return collect_metrics(node, instruction, _client_metrics)


def _client_metrics(evaluator: Evaluator) -> ClientMetrics:
    candidates = evaluator.instruction.candidates
    client_metrics = ClientMetrics(estimates=estimates(_likeness(evaluator)))
    shares = evaluator.instruction.refitting
    if evaluator.client in shares and is_hidden_among(evaluator.node, shares):
        # It draws its own random numbers.
        refitter = Evaluator(evaluator.node, evaluator.instruction, evaluator.client)
        client_metrics.heads = refitted_heads(refitter)
    if not len(evaluator.all_rows("test")):
        return client_metrics
    scores = [_accuracy(evaluator, candidate) for candidate in candidates]
    correct, test = (
        np.stack([by_metric["retained_acc"] for by_metric in scores]),
        evaluator.client_data.read("test"),
    )
    labels = test.labels.codes
    by_class = [Estimate.of_means(correct[:, labels == label]) for label in np.unique(labels)]
    client_metrics.estimates |= estimates(scores)
    client_metrics.estimates["retained_balanced_acc"] = Estimate.mean_of(by_class)
    if domains := test.domains or (test.labels if test.task.reports_by_class else None):
        for name in domains.present():
            held = domains.codes == domains.names.index(name)
            client_metrics.domains[name] = Estimate.of_means(correct[:, held])
    return client_metrics


def _accuracy(evaluator: Evaluator, candidate: Candidate) -> Scores:
    network = evaluator.load(candidate, evaluator.own_network(candidate))
    outputs = evaluator.run(
        network, evaluator.samples(candidate, {"test": evaluator.all_rows("test")})
    )
    return {
        "retained_acc": outputs.correct(),
        "retained_acc_old_head": evaluator.with_old_head(candidate, outputs).correct(),
        "majority_rate": (outputs.labels == evaluator.label_distribution.argmax()).double().numpy(),
    }


def _likeness(evaluator: Evaluator) -> list[Scores]:
    """Return how alike real images are to a generated one of their class, and to a real one.

    Every candidate with generated images gets the same real ones.
    """
    tensors, candidates = evaluator.instruction.tensors, evaluator.instruction.candidates
    generated = {c.generated: strip_prefix(tensors, c.generated) for c in candidates if c.generated}
    if not generated:
        return [{} for _ in candidates]
    real = evaluator.client_data.read("train")
    if (pixels := real.task.still_images(real.inputs)) is None:
        return [{} for _ in candidates]
    labels, pairs = real.labels.codes, []
    for row in evaluator.rng.permutation(len(real))[:_PAIRS]:
        others = np.setdiff1d(np.flatnonzero(labels == labels[row]), [row])
        if len(others) and all(
            labels[row] in batch["label"].numpy() for batch in generated.values()
        ):
            pairs.append((row, evaluator.rng.choice(others)))

    def scores(weights: Weights) -> Scores:
        results = []
        for row, other in pairs:
            generated = evaluator.rng.choice(
                np.flatnonzero(weights["label"].numpy() == labels[row])
            )
            images = weights["image"][generated].numpy(), pixels[other]
            results.append(
                [x for image in images for x in similarity.image_similarity(pixels[row], image)]
            )
        names = [f"{kind}_{name}" for kind in ("image", "real") for name in similarity.NAMES]
        return dict(zip(names, np.array(results).reshape(-1, len(names)).T, strict=True))

    return [scores(generated[c.generated]) if c.generated else {} for c in candidates]
