"""ZeroFU on Fashion-MNIST: its gaps to retraining, a backdoor, and its cost on all the images.

python experiments/zerofu_fashion.py OUT    run or resume, and print the tables
python experiments/zerofu_fashion.py        print them from results/
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from study import HERE, ONE_CORE, Row, audited, kept, load, outcome, print_table, save

import fu_flower
from fu_flower.settings import Flat

NAME = "zerofu-fashion"
BACKDOOR, WHOLE = "0.1, backdoor", "0.1, all images"
CASES: dict[str, tuple[Flat, str]] = {
    "0.01": ({}, "012"),
    "0.1": ({}, "012"),
    BACKDOOR: (
        {"audit.backdoor": True, "forget.client": "1"},
        "1",
    ),  # Client 0 is too small for one.
    WHOLE: ({"data.limit": ""}, "0"),
}
"""What each case changes in the preset of its concentration, and its leavers."""
KINDS = ("original", "retrained", "student")
SHOWN = {
    "retained_acc": "Retained",
    "forgotten_acc": "Leaver",
    "forgotten_acc_as_retained": "Leaver as retained",
    "forgotten_acc_general": "Leaver, no condition",
}


def measure(folder: Path, case: str) -> Iterator[Row]:
    """Yield each leaver's outcome. On all images that is only the accuracy and the time."""
    (values, leavers), preset = CASES[case], HERE / f"{NAME}-{case.partition(',')[0]}.toml"
    run = fu_flower.train(folder / "run", ONE_CORE | values, preset=preset)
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
    """Print the original's, retraining's and the student's figures, and then the mean gaps."""

    def three(row: Row, metric: str) -> str:
        return " / ".join(f"{100 * row[k][metric]:.1f}" if metric in row[k] else "-" for k in KINDS)

    judged = [row for row in results if row["case"] != WHOLE]
    print_table(
        ["Dirichlet", "Client", *SHOWN.values(), "Original caught", "Verdict"],
        (
            [
                *(row["case"], row["leaver"], *(three(row, metric) for metric in SHOWN)),
                *("yes" if row["caught"] else "no", f"`{row['verdict']}`"),
            ]
            for row in judged
        ),
    )
    for case in CASES:
        own = [row for row in results if row["case"] == case]
        gap, seconds = (
            [fmean(row[kind][name] for row in own) for kind in KINDS[1:]]
            for name in ("retained_acc", "seconds")
        )
        print(
            f"{case}: retraining {gap[0]:.2%} in {seconds[0]:.0f} s, "
            f"ZeroFU {gap[1]:.2%} in {seconds[1]:.0f} s"
        )
    print(*(f"ASR: {three(row, 'asr')}" for row in judged if row["case"] == BACKDOOR))


if __name__ == "__main__":
    if sys.argv[1:]:
        folders = {case: Path(sys.argv[1]).absolute() / str(n) for n, case in enumerate(CASES)}
        save(NAME, [row for case, f in folders.items() for row in kept(f, measure(f, case))])
    print_tables(load(NAME))
