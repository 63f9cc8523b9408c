"""Every method on Fashion-MNIST: four candidates each on one federation, and the best on another.

python experiments/methods_fashion.py OUT [KEY=VALUE...]    run or resume, and print the tables
python experiments/methods_fashion.py                       print them from results/
"""

import sys
from pathlib import Path

from study import HERE, Row, load, print_table, save

import fu_flower
from fu_flower.settings import split_arguments

NAME = "methods-fashion"
TUNING = {"sweep.seeds": [1], "sweep.leavers": ["4"], "audit.retrainings": 2}
TUNING |= {"audit.relearning-rounds": 0, "audit.features": 0}
"""That leaver holds most of two classes. For one that changes nothing, doing nothing would win."""
CANDIDATES: dict[str, list[float]] = {
    "zerofu.damping": [0.5, 1],
    "zerofu.leaver-damping": [1, 3],
    "fedsycle.alpha": [0.3, 0.5, 0.7, 0.9],
    "continue.rounds": [2, 5, 10, 20],
    "fedmm.lr": [2e-5, 2e-4, 2e-3, 2e-2],
    "fedgkt.threshold": [0.01, 0.05, 0.2, 0.5],
    "fedbadt.lr": [1e-6, 1e-5, 1e-4, 1e-3],
    "federaser.interval": [1, 2, 3, 5],
    "fedrecovery.sigma": [0, 0.002, 0.006, 0.02],
    "knot.clusters": [2, 3, 4, 5],
    "fedkdu.temperature": [1, 3],
    "fedkdu.lr": [0.001, 0.01],
    "ewc-sga.lr": [0.01, 0.1],
    "ewc-sga.recovery-rounds": [10, 20],
    "mode.momentum": [0.3, 0.5, 0.7, 0.95],
    "fedosd.lr": [4e-4, 4e-3],
    "fedosd.recovery-lr": [1e-6, 1e-3],
    "not.recovery-rounds": [2, 5, 10, 20],
    "fedquit.lr": [1e-4, 1e-3],
    "fedquit.recovery-rounds": [10, 20],
    "pga.lr": [3e-4, 1e-3, 3e-3, 1e-2],
}
OWN_REFERENCES = ("fedsycle", "knot")


def chosen(tuning: list[Row]) -> dict[str, str]:
    """Return each method's settings with the least distance from retraining.

    A method with references of its own is near them by construction, so it gets those with the
    best retained accuracy. A candidate that failed is out.
    """

    def badness(row: Row) -> float:
        means = row["means"]
        if row["model"].startswith(OWN_REFERENCES):
            return -float(means["retained_acc"]["value"])
        return float(means["distance"]["value"])

    best: dict[str, str] = {}
    tried = [r for r in tuning if r["model"].endswith(")") and "failed" not in r["verdicts"]]
    for row in sorted((r for r in tried if r["role"] == "unlearned"), key=badness):
        method, _, values = row["model"].removesuffix(")").partition(" (")
        best.setdefault(method, values)
    pairs = ((m, *pair.split("=")) for m, values in best.items() for pair in values.split(", "))
    return {f"{method}.{key}": value for method, key, value in sorted(pairs)}


def print_tables(tuning: list[Row], results: list[Row]) -> None:
    """Print the means over the three leavers, with the settings that tuning chose."""
    settings = chosen(tuning)

    def cell(row: Row, name: str) -> str:
        mean = row["means"].get(name)
        return f"{100 * mean['value']:.1f}" if mean else "-"

    def tuned(row: Row) -> str:
        own = (key for key in settings if key.startswith(f"{row['model']}."))
        return ", ".join(f"{key.partition('.')[2]}={settings[key]}" for key in own)

    print_table(
        ["Model", "Retained", "Leaver", "MIA AUC", "Distance", "Verdicts", "Tuned to"],
        (
            [
                row["model"],
                *(cell(row, n) for n in ("retained_acc", "forgotten_acc", "mia_auc", "distance")),
                ", ".join(f"{count} {name}" for name, count in sorted(row["verdicts"].items())),
                tuned(row),
            ]
            for row in results
        ),
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        out, values = Path(sys.argv[1]), split_arguments(sys.argv[2:])[1]
        preset, grid = HERE / f"{NAME}.toml", {f"sweep.{k}": v for k, v in CANDIDATES.items()}
        save(f"{NAME}-tuning", fu_flower.sweep(preset, out / "tuning", values | TUNING | grid))
        best = chosen(load(f"{NAME}-tuning"))
        save(NAME, fu_flower.sweep(preset, out / "final", values | best))
    print_tables(load(f"{NAME}-tuning"), load(NAME))
