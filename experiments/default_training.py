"""How well the default settings train, on four federations and three seeds.

python experiments/default_training.py OUT [KEY=VALUE...]    run or resume, and print the table
python experiments/default_training.py                       print it from results/
"""

from pathlib import Path
from statistics import fmean

from study import Row, load, print_table, run_command, save

import fu_flower
from fu_flower.settings import Flat

NAME = "default-training"
SEEDS = (0, 1, 2)
FEDERATIONS: dict[str, Flat] = {
    "Digits, Dirichlet 0.1": {"data.concentration": 0.1},
    "Digits, Dirichlet 0.01": {"data.concentration": 0.01},
    "Fashion-MNIST, 10,000 images, Dirichlet 0.1": {
        "data.source": "fashion-mnist",
        "data.limit": 10_000,
        "data.concentration": 0.1,
    },
    "MNIST, 2,000 images, IID": {
        "data.source": "mnist",
        "data.limit": 2000,
        "data.partition": "iid",
    },
}


def measure(out: Path, federation: str, seed: int, values: Flat) -> Row:
    """Train a conditioned and a plain model, and return their accuracies on the test data."""
    found = {}
    for kind in ("conditioned", "plain"):
        folder = out / f"{list(FEDERATIONS).index(federation)}-{kind}-{seed}"
        own = {"seed": seed, "model.conditioned": kind == "conditioned"}
        found[kind] = fu_flower.evaluate(
            fu_flower.train(folder, FEDERATIONS[federation] | own | values)
        )
    return {
        "federation": federation,
        "seed": seed,
        "general": found["conditioned"]["general_accuracy"],
        "personal": found["conditioned"]["accuracy"],
        "plain": found["plain"]["accuracy"],
    }


def main(words: list[str], values: Flat) -> None:
    """Run the study if a folder is given, and print each mean with its seeds' range."""
    if words:
        cases = ((federation, seed) for federation in FEDERATIONS for seed in SEEDS)
        save(NAME, [measure(Path(words[0]), *case, values) for case in cases])

    def cell(federation: str, name: str) -> str:
        own = [100 * row[name] for row in load(NAME) if row["federation"] == federation]
        return f"{fmean(own):.1f} ({min(own):.1f} to {max(own):.1f})"

    print_table(
        ["Data", "General", "Own condition", "Plain model"],
        ([f, *(cell(f, name) for name in ("general", "personal", "plain"))] for f in FEDERATIONS),
    )


if __name__ == "__main__":
    run_command(main)
