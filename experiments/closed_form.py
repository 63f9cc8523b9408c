"""Closed-form training beside SGD on the same splits: accuracy, and the time to train and forget.

python experiments/closed_form.py OUT DATA [CASE...] [KEY=VALUE...]    run or resume
python experiments/closed_form.py                    print the table from results/, and draw it

DATA has UCI's folders as `heart` and `sentences`, and may have `fashion-mnist`, `cifar10` and
`pacs`, which are otherwise downloaded. A CASE such as `cifar/sgd` runs those rows alone.
"""

import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import matplotlib.pyplot as plt
import numpy as np
import torch
from own_data import as_tables, write
from study import (
    HERE,
    ONE_CORE,
    Row,
    kept,
    load,
    mean_and_range,
    node_of,
    print_table,
    run_command,
    save,
)

import fu_flower
from fu_flower.clients.score import client_logits
from fu_flower.models import restore
from fu_flower.settings import Flat, gather

NAME = "closed-form"
SEEDS = (0, 1, 2)
PICTURE = HERE.parent / "docs" / "closed-form.png"
_SKEWED: Flat = {"data.concentration": 0.1}
_PACS: Flat = {
    "data.resample": "bilinear",
    "data.source": "pacs",
    "data.partition": "domain",
    "data.limit": 5000,
}
CASES: dict[str, tuple[str, Flat]] = {
    "fashion": (
        "Fashion-MNIST, 10,000",
        {"data.source": "fashion-mnist", "data.limit": 10_000} | _SKEWED,
    ),
    "all": ("Fashion-MNIST, all", {"data.source": "fashion-mnist"} | _SKEWED),
    "cifar": ("CIFAR-10, 10,000", {"data.source": "cifar10", "data.limit": 10_000} | _SKEWED),
    "resnet": (
        "PACS, 5,000, ResNet-18",
        _PACS | {"model.name": "resnet18", "model.weights": "hf://timm/resnet18.a1_in1k"},
    ),
    "dino": (
        "PACS, 2,000, DINOv2-small",
        _PACS | {"model.name": "hf://facebook/dinov2-small", "data.limit": 2000},
    ),
    "heart": ("Heart disease", {"data.source": "heart"}),
    "sentences": ("Sentences", {"data.source": "sentences", "data.prefix": ""}),
    "xor": ("XOR", {"data.source": "xor"}),
}
WAYS = {"ridge": "closed form", "sgd": "SGD"}
_WITHOUT_SGD = ("dino",)
"""Fine-tuning this takes hours on a CPU."""
_SLOW_TO_RETRAIN = ("all", "resnet")
_BINS = 10


def write_xor(path: Path, seed: int) -> Path:
    """Write 1,200 rows of six normal columns. The label says whether two agree in their sign."""
    rows = np.random.default_rng(seed).normal(size=(1200, 6)).round(4)
    write(path, [*"abcdef", "label"], ([*row, int(row[0] * row[1] > 0)] for row in rows))
    return path


def settings_of(out: Path, data: Path, case: str, way: str, seed: int) -> Flat:
    """Return a case's settings. SGD has its defaults, but on PACS the fine-tuning preset."""
    given = CASES[case][1] | {"seed": seed}
    source = str(given["data.source"])
    if source == "xor":
        given["data.source"] = write_xor(out / "xor" / f"{seed}.csv", seed)
    elif source in ("heart", "sentences"):
        as_tables(out, data / "heart", data / "sentences")
        given["data.source"] = out / source
    elif (data / source).exists():
        given["data.source"] = data / source
    if way == "ridge":
        return given | {"train.algorithm": "ridge"}
    return gather(HERE / "finetune-pacs.toml", None) | given if source == "pacs" else given


def calibration_error(run: fu_flower.Run) -> float:
    """Return the expected calibration error of the top class on all clients' test data."""
    model, node = run.model(), node_of(run)
    network, confidences, hits = restore(model.architecture, model.weights), [], []
    for client in run.members:
        if len(labels := (samples := node.samples(client, "test"))["label"]):
            with torch.no_grad():
                confidence, top = client_logits(node, network, client, samples).softmax(1).max(1)
            confidences.append(confidence)
            hits.append(top == labels)
    confidence, is_right = torch.cat(confidences), torch.cat(hits)
    bins = (confidence * _BINS).long().clamp(max=_BINS - 1)
    gaps = torch.zeros(_BINS).index_add(0, bins, confidence - is_right.float())
    return float(gaps.abs().sum() / len(confidence))


def measure(folder: Path, given: Flat, calibrates: bool, asks: bool) -> Iterator[Row]:
    """Yield a run's figures. Times are CPU seconds, once the data is decoded."""
    fu_flower.inspect_data(given)
    began = time.process_time()
    run = fu_flower.train(folder / "run", given, progress=False)
    row: Row = {"training": time.process_time() - began}
    found = fu_flower.evaluate(run, progress=False)
    row |= {"general": found["general_accuracy"], "adapted": found["accuracy"]}
    if calibrates:
        row["calibration_error"] = calibration_error(run)
    if asks:
        holder = max(run.members, key=lambda client: run.members[client].examples)
        samples, began = node_of(run).client_data(holder).ids("train")[:10], time.process_time()
        fu_flower.forget(run, holder, samples=samples, progress=False)
        row["request"] = time.process_time() - began
    yield row


def measure_all(out: Path, data: Path, only: list[str], values: Flat) -> list[Row]:
    """Return the rows of the cases that begin like one of `only`, or of all."""
    rows = []
    for case, way, seed in ((c, w, s) for c in CASES for w in WAYS for s in SEEDS):
        is_wanted = not only or f"{case}/{way}/{seed}".startswith(tuple(only))
        if is_wanted and not (way == "sgd" and case in _WITHOUT_SGD):
            given = ONE_CORE | settings_of(out, data, case, way, seed) | values
            folder = out / f"{case}-{way}-{seed}"
            asks = seed == SEEDS[0] and not (way == "sgd" and case in _SLOW_TO_RETRAIN)
            (row,) = kept(folder, measure(folder, given, seed == SEEDS[0], asks))
            rows.append({"case": case, "way": way, "seed": seed} | row)
            print(rows[-1], flush=True)
    return rows


def figures(case: str, way: str, name: str) -> list[float]:
    """Return one figure of each stored seed that has it."""
    own = (row for row in load(NAME) if (row["case"], row["way"]) == (case, way))
    return [row[name] for row in own if name in row]


def draw() -> None:
    """Draw each case's mean accuracy and times."""
    panels = {"general": "General accuracy (%)", "training": "Training (CPU seconds)"}
    panels |= {"request": "A request (CPU seconds)"}
    figure, axes = plt.subplots(1, 3, figsize=(10, 3.6), sharey=True, layout="constrained")
    for axis, (name, title) in zip(axes, panels.items(), strict=True):
        for place, case in enumerate(CASES):
            means = {
                way: fmean(own) * (100 if name == "general" else 1)
                for way in WAYS
                if (own := figures(case, way, name))
            }
            axis.plot(list(means.values()), [place] * len(means), color="#bbbbbb", zorder=1)
            for way, mean in means.items():
                style = ("o", "#0072b2", 30, 3) if way == "ridge" else ("s", "#e69f00", 55, 2)
                label = WAYS[way] if not place else None
                look = dict(zip(("marker", "color", "s", "zorder"), style, strict=True))
                axis.scatter(mean, place, label=label, **look)
        axis.set(title=title, xscale="linear" if name == "general" else "log")
        axis.grid(axis="x", color="#eeeeee")
        axis.set_axisbelow(True)
        axis.spines[["top", "right"]].set_visible(False)
    axes[0].set_yticks(range(len(CASES)), [title for title, _ in CASES.values()])
    axes[0].invert_yaxis()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(PICTURE, dpi=110)


def main(words: list[str], values: Flat) -> None:
    """Measure if folders are named. After a whole study, or none, print the table and draw it."""
    if words:
        out, data, *only = words
        rows = measure_all(Path(out).absolute(), Path(data).absolute(), only, values)
        if only:
            return
        save(NAME, rows)
    header = ["Data", "Training", "General", "Adapted", "Calibration error"]
    print_table(
        [*header, "Seconds to train", "Seconds to forget"],
        (
            [
                *(title, WAYS[way]),
                *(
                    mean_and_range([100 * value for value in figures(case, way, name)])
                    for name in ("general", "adapted")
                ),
                f"{100 * fmean(figures(case, way, 'calibration_error')):.1f}",
                *(
                    f"{fmean(own):.1f}" if (own := figures(case, way, name)) else ""
                    for name in ("training", "request")
                ),
            ]
            for case, (title, _) in CASES.items()
            for way in WAYS
            if figures(case, way, "general")
        ),
    )
    draw()


if __name__ == "__main__":
    run_command(main)
