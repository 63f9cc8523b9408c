"""Every method on Fashion-MNIST: tuned on one federation, and judged on three others.

python experiments/methods_fashion.py OUT [KEY=VALUE...]    run or resume, and print the tables
python experiments/methods_fashion.py                       print them from results/
"""

import sys
from pathlib import Path

from study import HERE, Row, cells_with_dominant_leavers, load, print_table, save

from fu_flower.ops.sweep.results import summary
from fu_flower.ops.sweep.work import work_through
from fu_flower.settings import Flat, split_arguments
from fu_flower.utils.display import showing_progress

NAME = "methods-fashion"
TUNING: Flat = {"sweep.seeds": [101], "audit.retrainings": 2}
TUNING |= {"audit.relearning-rounds": 0, "audit.features": 0}
CANDIDATES: dict[str, list[float]] = {
    "fedmm.lr": [2e-4, 6e-4, 2e-3],
    "fedgkt.threshold": [0.05, 0.2, 0.5],
    "fedbadt.lr": [1e-6, 1e-5, 1e-4],
    "fedrecovery.sigma": [0.0006, 0.002, 0.006],
    "fedkdu.lr": [0.005, 0.015, 0.05],
    "ewc-sga.lr": [0.01, 0.03, 0.1],
    "mode.momentum": [0.3, 0.5, 0.7],
    "fedosd.lr": [0.003, 0.01, 0.03],
    "fedquit.lr": [3e-4, 1e-3, 3e-3],
    "pga.lr": [0.01, 0.03, 0.1],
}
"""Each includes the default, which was tuned on the digits. Other methods keep their defaults."""


def sweep(out: Path, values: Flat) -> list[Row]:
    """Run or resume the preset, and return each model's means."""
    with showing_progress():
        return summary(
            work_through(cells_with_dominant_leavers(HERE / f"{NAME}.toml", values), out)
        )


def chosen(tuning: list[Row]) -> dict[str, str]:
    """Return each method's setting with the least distance from retraining, of those that ran."""
    best: dict[str, str] = {}
    tried = [r for r in tuning if r["model"].endswith(")") and "failed" not in r["verdicts"]]
    for row in sorted(tried, key=lambda row: row["means"]["distance"]["value"]):
        method, _, pair = row["model"].removesuffix(")").partition(" (")
        key, value = pair.split("=")
        best.setdefault(f"{method}.{key}", value)
    return best


def print_tables(tuning: list[Row], results: list[Row]) -> None:
    """Print the means over the seeds, with the settings that tuning chose."""
    tuned = {key.split(".")[0]: f"{key.split('.')[1]}={v}" for key, v in chosen(tuning).items()}
    formats = {"retained_acc": ".1%", "forgotten_acc": ".1%", "trace": ".2f"}
    print_table(
        ["Model", "Retained", "Leaver", "Trace", "Verdicts", "Tuned to"],
        (
            [
                row["model"],
                *(
                    format(row["means"][name]["value"], spec) if name in row["means"] else "-"
                    for name, spec in formats.items()
                ),
                ", ".join(f"{count} {name}" for name, count in sorted(row["verdicts"].items())),
                tuned.get(row["model"], ""),
            ]
            for row in results
        ),
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        out, values = Path(sys.argv[1]).absolute(), split_arguments(sys.argv[2:])[1]
        grid: Flat = {f"sweep.{key}": listed for key, listed in CANDIDATES.items()}
        grid["sweep.methods"] = [key.partition(".")[0] for key in CANDIDATES]
        save(f"{NAME}-tuning", sweep(out / "tuning", values | TUNING | grid))
        save(NAME, sweep(out / "final", values | chosen(load(f"{NAME}-tuning"))))
    print_tables(load(f"{NAME}-tuning"), load(NAME))
