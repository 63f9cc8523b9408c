"""A retained client's part in an audit: what each model is still worth to it."""

import numpy as np

from fu_flower.clients.audit.evaluator import Bench, Scores, answer, estimates
from fu_flower.clients.node import Node
from fu_flower.engine import Weights
from fu_flower.engine.weights import below
from fu_flower.federation.protocol import Candidate, Examine, Sheet, Sheets
from fu_flower.stats import likeness
from fu_flower.stats.estimate import Estimate

_PAIRS = 100


def examine(node: Node, question: Examine) -> Sheets:
    """Score every candidate on each client's test split."""
    return answer(node, question, _sheet)


def _sheet(bench: Bench) -> Sheet:
    candidates = bench.question.candidates
    sheet = Sheet(estimates=estimates(_likeness(bench)))
    if not len(bench.whole("test")):
        return sheet
    scores = [_accuracy(bench, candidate) for candidate in candidates]
    right, test = np.stack([own["retained_acc"] for own in scores]), bench.holding.read("test")
    labels = test.labels.codes
    by_class = [Estimate.of_means(right[:, labels == label]) for label in np.unique(labels)]
    sheet.estimates |= estimates(scores)
    sheet.estimates["retained_balanced_acc"] = Estimate.pooled(by_class, equally=True)
    if domains := test.domains or (test.labels if test.frames else None):  # As FedSycle's B.13.
        for name in domains.present():
            held = domains.codes == domains.names.index(name)
            sheet.domains[name] = Estimate.of_means(right[:, held])
    return sheet


def _accuracy(bench: Bench, candidate: Candidate) -> Scores:
    network = bench.load(candidate, bench.own_network(candidate))
    seen = bench.look(network, bench.samples(candidate, {"test": bench.whole("test")}))
    return {
        "retained_acc": seen.right(),
        "retained_acc_old_head": bench.with_old_head(candidate, seen).right(),
        "majority_rate": (seen.labels == bench.shares.argmax()).double().numpy(),
    }


def _likeness(bench: Bench) -> list[Scores]:
    """Set real images beside a generated one of their class, and beside another real one.

    Every candidate with generated images gets the same real ones.
    """
    tensors, candidates = bench.question.tensors, bench.question.candidates
    generated = {c.generated: below(tensors, c.generated) for c in candidates if c.generated}
    if not generated:
        return [{} for _ in candidates]
    real = bench.holding.read("train")
    pixels = real.pixels[:, real.frames // 2] if real.frames else real.pixels
    labels, pairs = real.labels.codes, []
    for row in bench.rng.permutation(len(real))[:_PAIRS]:
        others = np.setdiff1d(np.flatnonzero(labels == labels[row]), [row])
        if len(others) and all(labels[row] in own["label"].numpy() for own in generated.values()):
            pairs.append((row, bench.rng.choice(others)))

    def scores(own: Weights) -> Scores:
        found = []
        for row, other in pairs:
            painted = bench.rng.choice(np.flatnonzero(own["label"].numpy() == labels[row]))
            images = own["image"][painted].numpy(), pixels[other]
            found.append([x for image in images for x in likeness.likeness(pixels[row], image)])
        names = [f"{kind}_{name}" for kind in ("image", "real") for name in likeness.NAMES]
        return dict(zip(names, np.array(found).reshape(-1, len(names)).T, strict=True))

    return [scores(generated[c.generated]) if c.generated else {} for c in candidates]
