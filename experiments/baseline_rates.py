"""The baselines' default rates: candidates on two federations, and a check on others.

python experiments/baseline_rates.py OUT tune [KEY=VALUE...]     try the candidates
python experiments/baseline_rates.py OUT check [KEY=VALUE...]    run the defaults
python experiments/baseline_rates.py                             print both from results/
"""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import numpy as np
from study import Row, load, print_table, run_command, save

import fu_flower
from fu_flower.settings import Flat

NAME = "baseline-rates"
SEEDS = {"tune": (101, 102), "check": (0, 1)}
CANDIDATES: dict[str, list[float]] = {
    "fedmm.lr": [2e-5, 2e-4, 2e-3, 2e-2, 6e-5, 6e-4],
    "fedgkt.threshold": [0.01, 0.05, 0.2, 0.5],
    "fedbadt.lr": [1e-6, 1e-5, 1e-4, 1e-3],
    "federaser.interval": [1, 2, 3, 5],
    "fedrecovery.sigma": [0, 0.002, 0.006, 0.02],
    "fedkdu.lr": [0.0005, 0.002, 0.01, 0.05],
    "ewc-sga.lr": [0.0005, 0.002, 0.01, 0.05, 0.02, 0.03],
    "mode.momentum": [0.5, 0.7, 0.85, 0.95],
    "fedosd.lr": [4e-4, 2e-3, 1e-2, 5e-2],
    "fedquit.lr": [1e-4, 3e-4, 1e-3, 3e-3],
    "pga.lr": [3e-4, 2e-3, 1e-2, 5e-2, 2e-2, 3e-2],
}
"""Four for each method, and two more where the best of those left the model unmoved."""
METHODS = [key.partition(".")[0] for key in CANDIDATES]
CONTROLS = ("retrain", "continue", "not")
"""These have no rate of their own."""
FEDERATION: Flat = {"data.concentration": 0.1, "data.public": 200}
FEDERATION |= {"train.prepare-for": METHODS, "audit.retrainings": 2}
FEDERATION |= {"audit.relearning-rounds": 0, "audit.features": 0}


def leaver_of(run: fu_flower.Run) -> str:
    """Return the client with the largest share of any class, whose absence should show most."""
    counts = run.label_counts()
    shares = np.array(list(counts.values())) / np.sum(list(counts.values()), axis=0)
    return list(counts)[shares.max(axis=1).argmax()]


def candidates() -> list[Flat]:
    """Return every method's first candidate as one set of settings, then the second, and so on."""
    most = max(map(len, CANDIDATES.values()))
    return [{key: own[n] for key, own in CANDIDATES.items() if n < len(own)} for n in range(most)]


def trials(out: Path, stage: str, values: Flat) -> Iterator[Row]:
    """Yield the figures of each model: of every candidate, or of the defaults and the controls."""
    for seed in SEEDS[stage]:
        run = fu_flower.train(out / str(seed), FEDERATION | {"seed": seed} | values)
        for number, given in enumerate(candidates() if stage == "tune" else [{}]):
            methods = [key.partition(".")[0] for key in given] or [*CONTROLS, *METHODS]
            for row in fu_flower.compare(run, leaver_of(run), methods, given)["rows"]:
                key = next((key for key in given if key.startswith(f"{row['id']}.")), None)
                if key or not number:
                    yield {
                        "model": "reference" if row["role"] == "reference" else row["id"],
                        "setting": f"{key}={given[key]}" if key else "",
                        "seed": seed,
                        "distance": row["distance"],
                        **{n: row["metrics"].get(n) for n in ("retained_acc", "forgotten_acc")},
                    }


def print_means(rows: list[Row]) -> None:
    """Print each model's figures, as means over the seeds."""

    def mean(model: tuple[str, str], name: str) -> str:
        own = [row[name] for row in rows if (row["model"], row["setting"]) == model]
        return "failed" if None in own else f"{100 * fmean(own):.1f}"

    order = list(dict.fromkeys(row["model"] for row in rows))
    models = dict.fromkeys((row["model"], row["setting"]) for row in rows)
    print_table(
        ["Model", "Retained", "Leaver", "Distance"],
        (
            [m[1] or m[0], *(mean(m, n) for n in ("retained_acc", "forgotten_acc", "distance"))]
            for m in sorted(models, key=lambda model: order.index(model[0]))
        ),
    )


def main(words: list[str], values: Flat) -> None:
    """Run one stage and print its table, or print both stages' saved results."""
    if words:
        save(f"{NAME}-{words[1]}", list(trials(Path(words[0]), words[1], values)))
    for stage in words[1:] or SEEDS:
        print_means(load(f"{NAME}-{stage}"))


if __name__ == "__main__":
    run_command(main)
