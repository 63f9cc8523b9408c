"""ZeroFU's verdicts in the default job over many seeds, and in the hard cases.

python experiments/zerofu_digits.py OUT    run or resume, and print the table
python experiments/zerofu_digits.py        print it from results/
"""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from study import ONE_CORE, Row, dominant_client, kept, load, outcome, print_table, save
from torch import nn

import fu_flower
from fu_flower.models.backbones import cnn
from fu_flower.settings import Flat, validate

NAME = "zerofu-digits"
FIRST_SEED = 500
_SKEWED: Flat = {"data.concentration": 0.1}
SECOND = "A second request, after a purge"
CASES: dict[str, tuple[int, Flat]] = {
    "Dirichlet 0.01": (5, {}),
    "Dirichlet 0.1": (5, _SKEWED),
    "Two classes a client": (1, {"data.partition": "pathological"}),
    "A backdoor": (1, _SKEWED | {"audit.backdoor": True}),
    "BatchNorm": (1, _SKEWED | {"model.name": "zerofu_digits:normed"}),
    SECOND: (1, _SKEWED),
}
"""The number of seeds of each case, and its settings."""
VERDICTS = ("forgotten", "inconclusive", "not-forgotten", "damaged")


def normed(channels: int, size: int) -> nn.Module:
    """Return the default network with BatchNorm after each convolution."""
    layers: list[nn.Module] = []
    for layer in cnn(channels, size).children():
        layers.append(layer)
        if isinstance(layer, nn.Conv2d):
            layers.append(nn.BatchNorm2d(layer.out_channels))
    return nn.Sequential(*layers)


def measure(folder: Path, case: str, seed: int) -> Iterator[Row]:
    """Yield the outcome of forgetting the client whose samples make up most of their classes."""
    values = (
        ONE_CORE | CASES[case][1] | {"seed": seed, "forget.method": "zerofu", "audit.features": 0}
    )
    settings = validate(values | {"audit.backdoor": False})
    leaver = dominant_client(settings)
    run = fu_flower.train(folder, values | {"forget.client": leaver}, progress=False)
    if case == SECOND:
        if len(run.record.requests) < 2:
            fu_flower.purge(
                fu_flower.forget(run, leaver, force=True, progress=False), progress=False
            )
        leaver = dominant_client(settings, [leaver])
    rows = fu_flower.audit(
        fu_flower.forget(run, leaver, force=True, progress=False), progress=False
    )["rows"]
    yield {"case": case, "seed": seed, "leaver": leaver} | outcome(rows)


def federations(out: Path) -> list[tuple[Path, str, int]]:
    """Return the folder, the case and the seed of each federation. No two share a seed."""
    cases = [case for case, (count, _) in CASES.items() for _ in range(count)]
    return [(out / str(seed), case, seed) for seed, case in enumerate(cases, FIRST_SEED)]


def print_tables(results: list[Row]) -> None:
    """Print each case's verdicts where the original is caught, and the retained accuracy."""

    def line(case: str) -> list[object]:
        own = [row for row in results if row["case"] == case]
        verdicts = Counter(row["verdict"] for row in own if row["caught"])
        kinds = ("original", "retrained", "student")
        retained = (100 * fmean(row[kind]["retained_acc"] for row in own) for kind in kinds)
        caught = f"{verdicts.total()} of {len(own)}"
        shown = " / ".join(f"{accuracy:.1f}" for accuracy in retained)
        return [case, caught, *(verdicts[verdict] for verdict in VERDICTS), shown]

    header = ["Case", "Original caught", *(f"`{verdict}`" for verdict in VERDICTS), "Retained"]
    print_table(header, map(line, CASES))


if __name__ == "__main__":
    if sys.argv[1:]:
        each = federations(Path(sys.argv[1]).absolute())
        save(NAME, [row for own in each for row in kept(own[0], measure(*own))])
    print_tables(load(NAME))
