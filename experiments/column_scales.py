"""How many rows of a table change any column's scale by leaving, and how good the scales are.

python experiments/column_scales.py HEART    HEART is the folder of UCI's Heart Disease
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_breast_cancer, load_wine
from study import print_table
from torch import Tensor

from fu_flower.models.scaling import Scaling, coarse_scales, fitted, scale_terms

SEEDS = range(301, 306)


def federations(heart: Path, rng: np.random.Generator) -> Iterator[tuple[str, list[Tensor]]]:
    """Yield each table's name, and nine in ten of each of its clients' rows."""
    cancer, wine = load_breast_cancer().data, load_wine().data
    wide = rng.normal(size=(800, 300)) * rng.lognormal(size=300)
    files = sorted(heart.glob("processed.*.data"))
    tables = [("Heart disease", [np.genfromtxt(file, delimiter=",")[:, :-1] for file in files])]
    for name, table, count in (
        *(("Breast cancer", cancer, count) for count in (1, 4, 10)),
        ("Wine", wine, 4),
        ("Random, 300 columns", wide, 4),
    ):
        tables.append((name, np.array_split(rng.permutation(table), count)))
    for name, clients in tables:
        yield name, [torch.tensor(rng.permutation(c)[: len(c) * 9 // 10]).float() for c in clients]


def measure(clients: list[Tensor]) -> list[float]:
    """Return the shares of rows that change a client's or the model's scales, and good columns'."""
    scales, changes = torch.stack([*map(coarse_scales, clients)]), []
    whole = fitted(scale_terms(scales, scales.shape[2]))
    for place, rows in enumerate(clients):
        for row in range(len(rows)):
            without = scales.clone()
            without[place] = coarse_scales(torch.cat([rows[:row], rows[row + 1 :]]))
            layer = fitted(scale_terms(without, scales.shape[2]))
            is_same = all(value.equal(whole[name]) for name, value in layer.items())
            changes.append([not without.equal(scales), not is_same])
    layer, table = Scaling(scales.shape[2]), torch.cat(clients)
    layer.load_state_dict({name.removeprefix("scaling."): v for name, v in whole.items()})
    spreads = np.nanstd(layer(table).where(~table.isnan(), torch.nan).numpy(), axis=0)
    return [*np.mean(changes, axis=0), float(np.mean((spreads > 0.5) & (spreads < 2)))]


def main(heart: Path) -> None:
    """Print the means over the seeds."""
    figures: dict[tuple[str, int, int], list[list[float]]] = {}
    for seed in SEEDS:
        for name, clients in federations(heart, np.random.default_rng(seed)):
            key = name, len(clients), sum(map(len, clients)) // len(clients)
            figures.setdefault(key, []).append(measure(clients))
    print_table(
        ["Table", "Clients", "Rows each", "A client's scales", "The model's", "Spread of 0.5 to 2"],
        ([*map(str, key), *(f"{x:.1%}" for x in np.mean(v, axis=0))] for key, v in figures.items()),
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
