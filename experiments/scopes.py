"""The methods for a class, and for a tenth of the samples, on Fashion-MNIST.

python experiments/scopes.py OUT    run or resume, and print the tables
python experiments/scopes.py        print them from results/
"""

import random
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from study import ONE_CORE, Row, kept, load, print_table, save

import fu_flower
from fu_flower.data.simulated import simulate
from fu_flower.settings import Flat

NAME = "scopes"
FEDERATION: Flat = {"data.source": "fashion-mnist", "data.limit": 2000, "data.public": 500}
FEDERATION |= {"data.image-size": 16, "data.concentration": 0.5, "audit.features": 0}
FEDERATION |= {"train.prepare-for": "zerofu", "audit.retrainings": 3} | ONE_CORE
CLASSES = {101: "Pullover", 0: "Dress", 1: "Sneaker", 2: "Coat"}
"""The class that each seed forgets. The first seed is for tuning."""
TUNING_SEED, *SEEDS = CLASSES
LEFT_OUT = ("fedsycle", "knot", "ridge")
"""These start afresh, and would each need references of their own."""
CANDIDATES: dict[str, list[float]] = {
    "ssd.selection": [3, 10, 30],
    "salun.lr": [0.004, 0.013, 0.04],
    "scrub.lr": [1.5e-4, 5e-4, 1.5e-3],
    "neggrad.beta": [0.5, 0.8, 0.95],
    "prune.share": [0.05, 0.15, 0.4],
}
SCOPES = ("class", "sample")
_FIGURES = ("retained_acc", "forgotten_acc", "mia_auc", "trace")


def compared(out: Path, seed: int, scope: str, methods: list[str], values: Flat) -> Iterator[Row]:
    """Yield the figures of each model, for those of `methods` that serve the scope."""
    run = fu_flower.train(out / str(seed), FEDERATION | {"seed": seed})
    ids = [name for own in simulate(run.settings).values() for name in own.ids("train")]
    targets: dict[str, Any] = {"samples": random.Random(seed).sample(ids, len(ids) // 10)}
    targets = {"classes": CLASSES[seed]} if scope == "class" else targets
    serving = [
        m["name"] for m in fu_flower.methods() if scope in m["scopes"] and m["name"] in methods
    ]
    for row in fu_flower.compare(run, None, serving, values, **targets)["rows"]:
        model = row["id"].rpartition("-")[0] if row["role"] == "reference" else row["id"]
        found = {"scope": scope, "seed": seed, "model": model, "verdict": row["verdict"]}
        yield found | {"distance": row["distance"]} | {n: row["metrics"][n] for n in _FIGURES}


def tuning(out: Path, scope: str) -> Iterator[Row]:
    """Yield the figures of each candidate setting."""
    keys = {key.partition(".")[0]: key for key in CANDIDATES}
    for number in range(3):
        given = {key: listed[number] for key, listed in CANDIDATES.items()}
        quick = {"audit.retrainings": 2, "audit.relearning-rounds": 0}
        for row in compared(out, TUNING_SEED, scope, list(keys), given | quick):
            if key := keys.get(row["model"]):
                yield row | {"key": key, "value": given[key]}


def chosen(tuned: list[Row], scope: str) -> Flat:
    """Return each method's candidate that came nearest to retraining."""
    ran = (row for row in tuned if row["scope"] == scope and row["verdict"])
    return {row["key"]: row["value"] for row in sorted(ran, key=lambda row: -row["distance"])}


def print_scope(results: list[Row], tuned: list[Row], scope: str) -> None:
    """Print each model's means over the seeds."""
    settings = {
        key.split(".")[0]: f"{key.split('.')[1]}={v}" for key, v in chosen(tuned, scope).items()
    }

    def line(model: str) -> Iterator[str]:
        own = [row for row in results if (row["scope"], row["model"]) == (scope, model)]
        yield model
        for name, spec in zip(_FIGURES, (".1%", ".1%", ".2f", ".2f"), strict=True):
            values = [row[name] for row in own if row[name] is not None]
            yield format(fmean(values), spec) if values else "-"
        counts = Counter(row["verdict"] or "failed" for row in own)
        yield ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
        yield settings.get(model, "")

    models = dict.fromkeys(row["model"] for row in results if row["scope"] == scope)
    header = ["Model", "Retained", "Erased", "MIA AUC", "Trace", "Verdicts", "Tuned to"]
    print_table(header, map(line, models))


if __name__ == "__main__":
    if sys.argv[1:]:
        out, results = Path(sys.argv[1]).absolute(), list[Row]()
        tuned = [row for scope in SCOPES for row in kept(out / scope, tuning(out, scope))]
        save(f"{NAME}-tuning", tuned)
        methods = [m["name"] for m in fu_flower.methods() if m["name"] not in LEFT_OUT]
        for seed, scope in ((seed, scope) for seed in SEEDS for scope in SCOPES):
            rows = compared(out, seed, scope, methods, chosen(tuned, scope))
            results += kept(out / f"{scope}-{seed}", rows)
            save(NAME, results)
    for scope in SCOPES:
        print_scope(load(NAME), load(f"{NAME}-tuning"), scope)
