"""What canaries catch and cost, and whether the p-values of retrained models are uniform.

python experiments/canaries.py OUT [KEY=VALUE...]    run or resume, and print the tables
python experiments/canaries.py                       print them from results/
"""

import time
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from scipy import stats
from study import Row, load, print_table, run_command, save
from torch import nn

import fu_flower
from fu_flower.audits.canaries import record_canaries
from fu_flower.audits.model_set import AuditedModel, ModelSet
from fu_flower.settings import Flat
from fu_flower.store.audit_metrics import CANARY_LEVEL
from fu_flower.store.layout import FORMAT
from fu_flower.store.model import Model
from fu_flower.store.records import read_json
from fu_flower.utils.files import write_bytes, write_json

NAME = "canaries"


class Federation(NamedTuple):
    """A federation's settings, and the counts of canaries and the seeds that it is run with."""

    values: Flat
    counts: tuple[int, ...]
    seeds: range


IID = {"data.partition": "iid"}
FEDERATIONS = {
    "Digits, IID": Federation(IID, (32, 48), range(5)),
    "Digits, IID, plain model": Federation(IID | {"model.conditioned": False}, (32, 48), range(5)),
    "Digits, Dirichlet 0.1": Federation({"data.concentration": 0.1}, (32,), range(2)),
    "Digits, Dirichlet 0.01": Federation({"data.concentration": 0.01}, (32,), range(2)),
    "Fashion-MNIST, 3,000 images, IID": Federation(
        IID | {"data.source": "fashion-mnist", "data.limit": 3000}, (32,), range(3)
    ),
}
RETRAININGS = range(60)
LEAVERS = ("0", "1", "2", "3", "4")
SMALL = IID | {
    "model.name": "canaries:perceptron",
    "forget.method": "retrain",
    "data.clients": 8,
    "train.rounds": 8,
    "audit.canaries": 32,
}


def perceptron(channels: int, size: int) -> nn.Module:
    """Return a backbone of one layer, which is quick enough to be retrained many times."""
    return nn.Sequential(nn.Flatten(), nn.Linear(channels * size * size, 64), nn.ReLU())


def trained(folder: Path, values: Flat) -> fu_flower.Run:
    """Train a run whose key is its folder's name, so that the study repeats. That is no secret."""
    write_bytes(key := folder.with_suffix(".key"), folder.name.encode())
    named = {"audit.canary-key": key} if values["audit.canaries"] else {}
    return fu_flower.train(folder, values | named, progress=False)


def p_value(run: fu_flower.Run, model: Model, leaver: str) -> float | None:
    """Return the `canary_p` that an audit gives `model` if `leaver` leaves alone."""
    audited = AuditedModel("model", "external", None, model)
    record_canaries(run, run.settings, ModelSet([audited]), [leaver])
    return audited.measurements.metrics["canary_p"]


def original(out: Path, federation: str, count: int, seed: int, values: Flat) -> Row:
    """Train with `count` canaries, and return the accuracy, the CPU time and each client's p."""
    folder = out / f"{list(FEDERATIONS).index(federation)}-{count}-{seed}"
    if not (result := folder.with_suffix(".json")).exists():
        own, began = {"seed": seed, "audit.canaries": count}, time.process_time()
        run = trained(folder, FEDERATIONS[federation].values | own | values)
        seconds, evaluation = time.process_time() - began, fu_flower.evaluate(run, progress=False)
        row = {"federation": federation, "canaries": count, "seed": seed, "seconds": seconds}
        row |= {name: evaluation[name] for name in ("accuracy", "general_accuracy")}
        row["original"] = [p_value(run, run.model(), client) for client in run.members if count]
        write_json(result, {"format": FORMAT, "row": row})
    return dict(read_json(result)["row"])


def retraining(out: Path, seed: int, values: Flat) -> Row:
    """Retrain a small network without five clients, and return their p before and afterwards."""
    folder = out / f"retraining-{seed}"
    if not (result := folder.with_suffix(".json")).exists():
        run = trained(folder, SMALL | {"seed": seed} | values)
        models = {"original": run.model()}
        models["retrained"] = fu_flower.forget(run, LEAVERS, progress=False).model()
        row = {name: [p_value(run, model, c) for c in LEAVERS] for name, model in models.items()}
        write_json(result, {"format": FORMAT, "row": {"seed": seed, **row}})
    return dict(read_json(result)["row"])


def below(p_values: list[float], level: float) -> str:
    """Return how many p-values are below `level`, with the share's exact 95% interval."""
    count = sum(p < level for p in p_values)
    low, high = stats.binomtest(count, len(p_values)).proportion_ci()
    return f"{count} of {len(p_values)} ({100 * low:.1f} to {100 * high:.1f}%)"


def change(planted: list[Row], without: list[Row], name: str) -> str:
    """Return the mean accuracy without canaries, and the mean and range of its changes by seed."""
    changes = [100 * (a[name] - b[name]) for a, b in zip(planted, without, strict=True)]
    spread = f" ({min(changes):+.1f} to {max(changes):+.1f})" if len(changes) > 1 else ""
    return f"{100 * fmean(row[name] for row in without):.1f}, {fmean(changes):+.1f}{spread}"


def summary(results: list[Row], federation: str, count: int) -> list[object]:
    """Return the first table's line for one federation and count."""
    planted, without = (
        [row for row in results if (row.get("federation"), row.get("canaries")) == (federation, n)]
        for n in (count, 0)
    )
    p_values = [p for row in planted for p in row["original"]]
    slower = sum(row["seconds"] for row in planted) / sum(row["seconds"] for row in without) - 1
    changes = (change(planted, without, name) for name in ("accuracy", "general_accuracy"))
    caught = below(p_values, CANARY_LEVEL)
    return [federation, count, caught, f"{max(p_values):.4f}", *changes, f"{slower:+.0%}"]


def main(words: list[str], values: Flat) -> None:
    """Run the study if a folder is given, and print its tables."""
    if words:
        out = Path(words[0]).absolute()
        rows = [retraining(out, seed, values) for seed in RETRAININGS]
        for name, federation in FEDERATIONS.items():
            cases = (
                (count, seed) for seed in federation.seeds for count in (0, *federation.counts)
            )
            rows += [original(out, name, *case, values) for case in cases]
        save(NAME, rows)
    results = load(NAME)
    print_table(
        ["Data", "Canaries", "Caught", "Largest p", "Accuracy", "General accuracy", "CPU time"],
        (summary(results, name, count) for name, f in FEDERATIONS.items() for count in f.counts),
    )
    levels, lines = (CANARY_LEVEL, 0.05, 0.5), []
    for name in ("original", "retrained"):
        p_values = [p for row in results if "retrained" in row for p in row[name]]
        fit = stats.kstest(p_values, "uniform").pvalue
        lines.append([name.title(), *(below(p_values, level) for level in levels), f"{fit:.2f}"])
    print_table(["Model", *(f"p < {level}" for level in levels), "Kolmogorov-Smirnov p"], lines)


if __name__ == "__main__":
    run_command(main)
