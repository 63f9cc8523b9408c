"""`ridge` on PACS: its accuracy beside a central probe's, and its time beside retraining's.

python experiments/ridge_pacs.py OUT [KEY=VALUE...]    run or resume, and print the table
python experiments/ridge_pacs.py                       print it from results/
"""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from study import HERE, ONE_CORE, Row, kept, load, print_table, run_command, save

import fu_flower
from fu_flower.clients.node import Node
from fu_flower.engine import infer
from fu_flower.federation import ClientRouter
from fu_flower.models import restore
from fu_flower.settings import Flat

NAME = "ridge-pacs"
HOLDER = "cartoon"


def node_of(run: fu_flower.Run) -> Node:
    """Return a simulated node with the run's data, less what its requests exclude."""
    exclusions = ClientRouter.of(run, run.settings).exclusions
    return Node({"num-partitions": 1}, run.settings, run.record.input_spec, exclusions)


def probe_accuracy(run: fu_flower.Run) -> float:
    """Return the test accuracy of a logistic regression on all members' features together.

    Its penalty is chosen on the validation split.
    """
    model, node = run.model(), node_of(run)
    network = restore(model.architecture, model.weights)

    def pooled(part: str) -> tuple[np.ndarray, np.ndarray]:
        each = [node.samples(client, part) for client in run.members]
        features = [infer(network.embed, own, torch.device("cpu")) for own in each]
        return torch.cat(features).numpy(), torch.cat([own["label"] for own in each]).numpy()

    (features, labels), validation, test = map(pooled, ("train", "validation", "test"))
    scale = StandardScaler().fit(features).transform
    probes = [
        LogisticRegression(C=c, max_iter=1000).fit(scale(features), labels)
        for c in (0.001, 0.003, 0.01, 0.03, 0.1, 1)
    ]
    best = max(probes, key=lambda probe: probe.score(scale(validation[0]), validation[1]))
    return float(best.score(scale(test[0]), test[1]))


def measure(out: Path, values: Flat) -> Iterator[Row]:
    """Yield a row for each request, on copies of one trained run. Its time is the whole call's."""
    values = ONE_CORE | {"train.prepare-for": "ridge"} | values
    trained = fu_flower.train(out / "trained", values, preset=HERE / "finetune-pacs.toml")
    samples = {"samples": node_of(trained).client_data(HOLDER).ids("train")[:20]}
    requests: list[tuple[str, str, dict[str, Any]]] = [
        ("20 samples", "retrain", samples),
        ("20 samples", "ridge", samples),
        ("a class", "ridge", {"classes": "giraffe"}),
        ("a client", "ridge", {"clients": HOLDER}),
    ]
    for number, (request, method, targets) in enumerate(requests):
        copy = shutil.copytree(trained, out / str(number), dirs_exist_ok=True)
        began = time.perf_counter()
        run = fu_flower.forget(copy, method=method, force=True, **targets)
        row = {"request": request, "method": method, "seconds": time.perf_counter() - began}
        row["accuracy"] = fu_flower.evaluate(run)["accuracy"]
        yield row | {
            "probe": probe_accuracy(run) if method == "ridge" and request == "20 samples" else None
        }


def main(words: list[str], values: Flat) -> None:
    """Measure if a folder is named, and print the table."""
    if words:
        save(NAME, kept(Path(words[0]), measure(Path(words[0]), values)))
    rows = load(NAME)
    print_table(
        ["Request", "Method", "Seconds", "Times faster", "Accuracy", "Central probe"],
        (
            [
                *(row["request"], row["method"], f"{row['seconds']:.1f}"),
                f"{rows[0]['seconds'] / row['seconds']:.0f}",
                *(f"{row[name]:.1%}" if row[name] else "" for name in ("accuracy", "probe")),
            ]
            for row in rows
        ),
    )


if __name__ == "__main__":
    run_command(main)
