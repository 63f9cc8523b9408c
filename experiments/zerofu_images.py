"""ZeroFU on CIFAR-10 and Fashion-MNIST: its gaps to retraining, a backdoor, and its cost.

python experiments/zerofu_images.py OUT    run or resume, and print the tables
python experiments/zerofu_images.py        print them from results/
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from study import HERE, ONE_CORE, Row, audited, kept, load, outcome, print_table, save

import fu_flower
from fu_flower.data.simulated import simulate
from fu_flower.settings import Flat, gather, validate

NAME = "zerofu-images"
FIRST_SEED = 310
BACKDOOR, WHOLE = "Fashion-MNIST 0.1, backdoor", "Fashion-MNIST 0.1, all images"
_CIFAR: Flat = {"data.source": "cifar10"}
CASES: dict[str, tuple[Flat, int]] = {
    "CIFAR-10 0.1": (_CIFAR, 3),
    "Fashion-MNIST 0.1": ({}, 3),
    BACKDOOR: ({"audit.backdoor": True}, 1),
    WHOLE: ({"data.limit": ""}, 1),
    "Fashion-MNIST 0.01": ({"data.concentration": 0.01}, 3),
    "CIFAR-10 0.01": (_CIFAR | {"data.concentration": 0.01}, 3),
}
"""What each case changes in the preset, and its number of leavers."""
LEAST_SHARE = 0.05
"""The leavers are the first clients with this share of the samples. Smaller ones leave no trace."""
KINDS = ("original", "retrained", "student")
SHOWN = {"retained_acc": "Retained", "forgotten_acc": "Leaver"}
SHOWN |= {"forgotten_acc_general": "Leaver, no condition"}


def leavers_of(values: Flat) -> list[str]:
    """Return the clients that hold at least `LEAST_SHARE` of the samples."""
    clients = simulate(validate(values | {"audit.backdoor": False}))
    sizes = {client: len(data.labels("train")) for client, data in clients.items()}
    return [client for client, size in sizes.items() if size >= LEAST_SHARE * sum(sizes.values())]


def measure(folder: Path, case: str, seed: int) -> Iterator[Row]:
    """Yield each leaver's outcome. On all images that is only the accuracy and the time."""
    own, count = CASES[case]
    values = gather(HERE / f"{NAME}.toml", None) | ONE_CORE | own
    values |= {"seed": seed, "audit.features": 0}
    leavers = leavers_of(values)[:count]
    run = fu_flower.train(folder / "run", values | {"forget.client": leavers[0]})
    for leaver in leavers:
        row: Row = {"case": case, "leaver": leaver}
        if case != WHOLE:
            yield row | outcome(audited(run.path, leaver, {})[1])
            continue
        for kind, method in (("student", "zerofu"), ("retrained", "retrain")):
            seconds = fu_flower.forget(run, leaver, method, force=True).model().seconds
            row[kind] = {"retained_acc": fu_flower.evaluate(run)["accuracy"], "seconds": seconds}
        yield row


def print_tables(results: list[Row]) -> None:
    """Print the original's, retraining's and the student's figures, and then each case's means."""

    def three(row: Row, metric: str) -> str:
        return " / ".join(f"{100 * row[k][metric]:.1f}" if metric in row[k] else "-" for k in KINDS)

    def means(case: str) -> list[str]:
        own = [row for row in results if row["case"] == case]
        (retrained, student), (slow, fast) = (
            [fmean(row[kind][name] for row in own) for kind in KINDS[1:]]
            for name in ("retained_acc", "seconds")
        )
        gap = f"{100 * (retrained - student):.1f}"
        return [case, f"{100 * retrained:.1f}", gap, f"{slow:.0f}", f"{fast / slow:.2f}"]

    judged = sorted((row for row in results if row["case"] != WHOLE), key=lambda row: row["case"])
    print_table(
        ["Data and Dirichlet", "Client", *SHOWN.values(), "Original caught", "Trace", "Verdict"],
        (
            [
                *(row["case"], row["leaver"], *(three(row, metric) for metric in SHOWN)),
                "yes" if row["caught"] else "no",
                "-" if row["trace"] is None else f"{row['trace']:.2f}",
                f"`{row['verdict']}`",
            ]
            for row in judged
        ),
    )
    header = ["Data and Dirichlet", "Retraining", "Gap", "Retraining's seconds", "Time ratio"]
    print_table(header, map(means, sorted({row["case"] for row in results})))
    print(*(f"ASR: {three(row, 'asr')}" for row in judged if row["case"] == BACKDOOR))


if __name__ == "__main__":
    if sys.argv[1:]:
        out = Path(sys.argv[1]).absolute()
        each = [(out / str(seed), case, seed) for seed, case in enumerate(CASES, FIRST_SEED)]
        save(NAME, [row for own in each for row in kept(own[0], measure(*own))])
    print_tables(load(NAME))
