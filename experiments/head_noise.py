"""What two closed-form heads, from before and after a request, give away of the erased sample.

python experiments/head_noise.py OUT DATA [CASE...] [KEY=VALUE...]    run or resume
python experiments/head_noise.py                                      print the table from results/

DATA is as for closed_form.py. The reader has the best case: the head from before is a run's first,
and so has no noise. They know the features' covariance, and one sample alone is erased. Their guess
is the leading singular vector of the heads' whitened difference.
"""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from closed_form import CASES, settings_of
from scipy import linalg
from study import ONE_CORE, Row, kept, load, node_of, print_table, run_command, save
from torch import Tensor

import fu_flower
from fu_flower.engine import infer
from fu_flower.engine.hardware import CPU
from fu_flower.models import restore
from fu_flower.ridge import solve
from fu_flower.ridge.options import ridge_options
from fu_flower.ridge.sums import LEVELS, FeatureSums, rounded, zeros
from fu_flower.settings import Flat

NAME = "head-noise"
SIZES = {"fashion": (500, 5000), "cifar": (500, 5000), "resnet": (500, 3000), "heart": (500,)}
ERASED, LATER = 30, 20


def pooled(run: fu_flower.Run, part: str) -> tuple[Tensor, Tensor]:
    """Return the rounded features and the labels of all clients' samples, in a random order."""
    model, node = run.model(), node_of(run)
    network = restore(model.architecture, model.weights)
    own = [s for client in run.members if len((s := node.samples(client, part))["label"])]
    rows = [infer(lambda b: network.features(network.prepare(b)), s, CPU, 32) for s in own]
    labels = torch.cat([samples["label"] for samples in own])
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    return rounded(torch.cat(rows))[order], labels[order]


def measure(folder: Path, given: Flat, sizes: tuple[int, ...]) -> Iterator[Row]:
    """Yield the figures for each number of training samples."""
    run = fu_flower.train(folder / "run", given, progress=False)
    (rows, labels), (test, truth) = pooled(run, "train"), pooled(run, "test")
    tested, chosen = test.double().numpy() / LEVELS, ridge_options(run.settings).noise

    def accuracy(head: np.ndarray) -> float:
        return float(((tested @ head).argmax(1) == truth.numpy()).mean())

    for size in sizes:
        sums = FeatureSums(zeros(rows.shape[1], len(run.record.classes)))
        sums.add(rows[:size], labels[:size])
        fit = solve.fit(moments := solve.Moments.of(sums.total()), None)
        before, noise = fit.head(0), fit.default_noise if chosen is None else chosen
        centred = rows[:size, :-1].double().numpy() / LEVELS - moments.mean
        white = linalg.solve_triangular(fit.root, centred.T, lower=True)
        white /= np.linalg.norm(white, axis=0)
        found: dict[str, list[tuple[float, bool]]] = {"exact": [], "one": [], "many": []}
        accuracies = []
        for erased in range(ERASED):
            sums.add(rows[erased, None], labels[erased, None], -1)
            after = solve.Fit(solve.Moments.of(sums.total()), fit.penalty)
            sums.add(rows[erased, None], labels[erased, None])
            heads = [after.head(noise) for _ in range(LATER)]
            accuracies.append(accuracy(heads[0]))
            seen = {"exact": after.head(0), "one": heads[0], "many": np.mean(heads, axis=0)}
            for name, head in seen.items():
                change = np.tril(fit.root).T @ (before - head)[:-1]
                likeness = np.abs(np.linalg.svd(change, full_matrices=False).U[:, 0] @ white)
                found[name].append((float(likeness[erased]), bool(likeness.argmax() == erased)))
        row = {"samples": size, "noise": noise, "accuracy": accuracy(before)}
        row["cost"] = accuracy(before) - fmean(accuracies)
        for name, pairs in found.items():
            row |= {name: fmean(p[0] for p in pairs), f"{name}_picked": sum(p[1] for p in pairs)}
        yield row


def main(words: list[str], values: Flat) -> None:
    """Measure if folders are named, and print the table. Only a whole study is saved."""
    rows = []
    for case in (words[2:] or SIZES) if words else ():
        out, data = (Path(word).absolute() for word in words[:2])
        seed = int(str(values.get("seed", 0)))
        given = ONE_CORE | settings_of(out, data, case, "ridge", seed)
        given |= ({"data.image-size": 112} if case == "resnet" else {}) | values
        folder = out / f"{case}-noise"
        own = kept(folder, measure(folder, given, SIZES[case]))
        rows += [{"case": case} | row for row in own]
    if len(words) == 2:
        save(NAME, rows)
    header = ["Data", "Samples", "Noise", "Accuracy", "Its cost", "No noise", "One later head"]
    print_table(
        [*header, f"{LATER} later heads"],
        (
            [
                *(
                    CASES[row["case"]][0].replace(", 10,000", "").replace(" 5,000,", ""),
                    f"{row['samples']:,}",
                ),
                *(f"{row['noise']:.2f}", *(f"{100 * row[n]:.1f}" for n in ("accuracy", "cost"))),
                *(f"{row[n]:.2f}, {row[f'{n}_picked']}" for n in ("exact", "one", "many")),
            ]
            for row in rows or load(NAME)
        ),
    )


if __name__ == "__main__":
    run_command(main)
