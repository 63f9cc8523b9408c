"""Tables and text: accuracy on two public federations, and how reading grows with the data.

python experiments/own_data.py OUT HEART SENTENCES    run or resume, and print the tables
python experiments/own_data.py                        print them from results/

HEART is the folder of UCI's Heart Disease, and SENTENCES that of its Sentiment Labelled Sentences.
"""

import csv
import os
import time
import tracemalloc
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from study import ONE_CORE, Row, kept, load, mean_and_range, print_table, run_command, save

import fu_flower
from fu_flower.settings import Flat

NAME = "own-data"
HEART = [
    "age",
    "sex",
    "cp",
    "trestbps",
    "chol",
    "fbs",
    "restecg",
    "thalach",
    "exang",
    "oldpeak",
    "slope",
    "ca",
    "thal",
    "label",
]
SIZES = {"rows": 5000, "texts": 30, "files": 300}


def write(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def as_tables(out: Path, heart: Path, sentences: Path) -> None:
    """Write each federation as a user would keep it, with a file for each site."""
    for file in heart.glob("processed.*.data"):
        rows = (
            [*row[:-1], "disease" if int(row[-1]) else "healthy"] for row in csv.reader(file.open())
        )
        write(out / "heart" / f"{file.stem.partition('.')[2]}.csv", HEART, rows)
    for file in sentences.glob("*_labelled.txt"):
        lines = file.read_text("utf-8").strip().split("\n")
        write(
            out / "sentences" / f"{file.stem.partition('_')[0]}.csv",
            ["sentence", "label"],
            (line.split("\t") for line in lines),
        )


def accuracies(out: Path, values: Flat) -> Iterator[Row]:
    """Yield the test accuracy of each default job, and the verdicts on its first client."""
    for data, network in (("heart", "mlp"), ("heart", "linear"), ("sentences", "mlp")):
        for seed in range(3):
            given = (
                ONE_CORE | {"data.source": out / data, "model.name": network, "seed": seed} | values
            )
            given |= {"data.seed": 0} if data == "sentences" else {}  # They are then encoded once.
            given |= {"forget.method": "zerofu" if network == "mlp" else "retrain"}
            run = fu_flower.train(out / f"{data}-{network}-{seed}", given)
            found = fu_flower.evaluate(run)
            original, *_, result = fu_flower.audit(
                fu_flower.forget(run, next(iter(run.members)), force=True)
            )["rows"]
            row = {"data": data, "network": network, "method": run.settings.forget.method}
            row |= {name: found[name] for name in ("accuracy", "general_accuracy")}
            yield row | {"original": original["verdict"], "result": result["verdict"]}


def made_up(folder: Path, kind: str, count: int) -> Path:
    """Write a source of `count` rows, texts or image files."""
    rng = np.random.default_rng(0)
    if kind == "files":
        for n in range(count):
            (folder / str(n % 2)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(0, 255, (32, 32, 3), np.uint8)).save(
                folder / f"{n % 2}/{n}.png"
            )
    elif kind == "texts":
        write(
            folder / "t.csv",
            ["text", "label"],
            ([f"The meal on day {n} was good", n % 2] for n in range(count)),
        )
    else:
        rows = ([*rng.normal(size=8).round(3), f"ward {n % 9}", n % 2] for n in range(count))
        write(folder / "t.csv", [*"abcdefgh", "ward", "label"], rows)
    return folder


def growth(out: Path) -> Iterator[Row]:
    """Yield the factors on CPU time and on the peak of allocations, for ten times the data."""
    for kind, size in SIZES.items():
        costs = []
        for count in (size // 2, size, 10 * size):  # The first only loads the libraries.
            given = {
                "data.source": made_up(out / f"{kind}-{count}", kind, count),
                "data.clients": 2,
            }
            os.environ["FU_CACHE"], began = str(out / "timed"), time.process_time()
            fu_flower.inspect_data(given)
            seconds, os.environ["FU_CACHE"] = time.process_time() - began, str(out / "traced")
            tracemalloc.start()
            fu_flower.inspect_data(given)
            costs.append((seconds, tracemalloc.get_traced_memory()[1]))
            tracemalloc.stop()
        times, memory = np.divide(costs[2], costs[1]).tolist()
        yield {"kind": kind, "size": size, "time": times, "memory": memory}


def main(words: list[str], values: Flat) -> None:
    """Measure if folders are named, and print the tables."""
    if words:
        out, heart, sentences = (Path(word).absolute() for word in words)
        as_tables(out, heart, sentences)
        save(NAME, kept(out / "accuracies", accuracies(out, values)))
        save(f"{NAME}-growth", kept(out / "growth", growth(out / "growth")))
    lines = []
    for key in dict.fromkeys((row["data"], row["network"], row["method"]) for row in load(NAME)):
        own = [row for row in load(NAME) if (row["data"], row["network"]) == key[:2]]
        scores = (
            mean_and_range([100 * row[name] for row in own])
            for name in ("accuracy", "general_accuracy")
        )
        counts = (Counter(row[name] for row in own).items() for name in ("original", "result"))
        lines.append(
            [*key[:2], *scores, key[2], *(", ".join(f"{n} {v}" for v, n in c) for c in counts)]
        )
    print_table(["Data", "Network", "Accuracy", "General", "Method", "Original", "Result"], lines)
    print_table(
        ["Data", "From", "Time", "Memory"],
        (
            [r["kind"], f"{r['size']:,}", f"{r['time']:.1f}", f"{r['memory']:.1f}"]
            for r in load(f"{NAME}-growth")
        ),
    )


if __name__ == "__main__":
    run_command(main)
