"""ZeroFU's gaps to retraining on Fashion-MNIST, for the leavers 0, 1 and 2.

python experiments/zerofu_fashion.py OUT [KEY=VALUE...]    run or resume, and print the tables
python experiments/zerofu_fashion.py                       print them from results/
"""

import sys
from itertools import combinations
from pathlib import Path
from statistics import fmean

from study import HERE, Row, audited, load, print_table, save

import fu_flower
from fu_flower.settings import split_arguments

NAME = "zerofu-fashion"
CONCENTRATIONS = ("0.01", "0.1")
LEAVERS = ("0", "1", "2")
METRICS = ("retained_acc", "forgotten_acc_as_retained", "forgotten_acc")
HEADER = ["Retained", "Leaver, retained conditions", "Leaver, own condition"]
AUDIT: dict[str, object] = {"audit.retrainings": 2, "audit.relearning-rounds": 0}
VARIANTS: dict[str, dict[str, object]] = {
    "ZeroFU": {},
    "ZeroFU, literal": {"zerofu.recipe": "literal"},
}


def measure(out: Path, values: dict[str, object]) -> list[Row]:
    """Return the figures of every model, for each concentration and leaver."""
    results = []
    for concentration in CONCENTRATIONS:
        preset = HERE / f"{NAME}-{concentration}.toml"
        trained = fu_flower.train(out / concentration, values, preset=preset).path
        for leaver in LEAVERS:
            models = []
            for name, variant in VARIANTS.items():
                _, (original, *references, unlearned) = audited(trained, leaver, variant | AUDIT)
                models.append((name, unlearned))
            models += [("original", original), *(("retrained", row) for row in references)]
            results += [
                {
                    "concentration": concentration,
                    "leaver": leaver,
                    "model": name,
                    "verdict": row["verdict"],
                }
                | {"reason": row["reasons"]["verdict"]}
                | {metric: row["metrics"][metric] for metric in METRICS}
                for name, row in models
            ]
    return results


def print_tables(results: list[Row]) -> None:
    """Print the mean absolute gaps to the retrainings' mean, and the accuracies behind them."""

    def points(concentration: str, leaver: str, model: str, metric: str) -> list[float]:
        case = (concentration, leaver, model)
        return [
            100 * r[metric]
            for r in results
            if (r["concentration"], r["leaver"], r["model"]) == case
        ]

    def gap(concentration: str, leaver: str, model: str, metric: str) -> float:
        retrained = points(concentration, leaver, "retrained", metric)
        if model == "two retrainings, apart":
            return fmean(abs(a - b) for a, b in combinations(retrained, 2))
        return abs(points(concentration, leaver, model, metric)[0] - fmean(retrained))

    print_table(
        ["Dirichlet", "Model", *HEADER],
        (
            [c, model, *(f"{fmean(gap(c, n, model, m) for n in LEAVERS):.2f}" for m in METRICS)]
            for c in CONCENTRATIONS
            for model in (*VARIANTS, "original", "two retrainings, apart")
        ),
    )
    shown = ("original", "retrained", "ZeroFU")
    print_table(
        ["Dirichlet", "Leaver", *HEADER],
        (
            [
                c,
                n,
                *(" / ".join(f"{fmean(points(c, n, s, m)):.1f}" for s in shown) for m in METRICS),
            ]
            for c in CONCENTRATIONS
            for n in LEAVERS
        ),
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        save(NAME, measure(Path(sys.argv[1]).absolute(), split_arguments(sys.argv[2:])[1]))
    print_tables(load(NAME))
