"""What a command costs before and after its work."""

import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

from baseline import RELEASE, checked_out
from study import print_table
from timing import spread

from fu_flower import RunFailed

NEXT_TO_NOTHING = {"data.source": "fashion-mnist", "data.limit": 40, "data.clients": 2}
NEXT_TO_NOTHING |= {"data.partition": "iid", "train.rounds": 1, "train.epochs": 1}
NEXT_TO_NOTHING |= {"zerofu.rounds": 1, "zerofu.steps": 1, "audit.retrainings": 1}
CLOSED = {"data.source": "fashion-mnist", "data.limit": 10_000, "data.concentration": 0.1}
CLOSED |= {"train.algorithm": "ridge"}
_REPEATS = 3


def seconds(*arguments: object, status: int = 0, variables: dict[str, str] | None = None) -> float:
    """Return how long `fu` takes to end with `status`, with more `variables` in its environment."""
    began, command = time.perf_counter(), [sys.executable, "-m", "fu_flower", *map(str, arguments)]
    ended = subprocess.run(
        command,
        capture_output=True,
        text=True,
        cwd=Path(__file__).parent,
        env=os.environ | (variables or {}),
    )
    if ended.returncode != status:
        raise RunFailed(ended.stderr)
    return time.perf_counter() - began


def words(values: dict[str, object]) -> list[str]:
    """Return settings as a command takes them."""
    return [f"{key}={value}" for key, value in values.items()]


def verdict(values: dict[str, object], folder: Path) -> None:
    """Time the demo's `fu forget` and `fu audit`, beside an earlier commit's."""
    values, rows, both = dict(values), [], []
    earlier = checked_out(commit := values.pop("baseline", RELEASE), folder)
    for name, variables in (("fu-flower", None), (str(commit), earlier)):
        fu, run = partial(seconds, variables=variables), folder / f"run-{len(rows)}"
        fu("train", "--out", run, *words(values))
        forget, audit = fu("forget", run, "--client=0", "--method=zerofu"), fu("audit", run)
        found = json.loads((run / "audit.json").read_text("utf-8"))["rows"]
        both.append(forget + audit)
        times = (f"{taken:.1f}" for taken in (forget, audit, both[-1]))
        rows.append(
            [name, *times, f"{both[0] / both[-1]:.2f}", len(found) - 2, found[-1]["verdict"]]
        )
    columns = ["`fu forget`", "`fu audit`", "Both", "Ours over it", "References", "Verdict"]
    print_table(["Seconds", *columns], rows)


def light(values: dict[str, object], folder: Path) -> None:
    """Time the commands that train nothing, beside an earlier commit's or importing torch."""
    values = dict(values)
    earlier = checked_out(commit := values.pop("baseline", RELEASE), folder)
    evaluate, purge = [], []
    for name, variables in (("ours", None), ("earlier", earlier)):
        fu, run = partial(seconds, variables=variables), folder / name
        fu("train", "--out", run, *words(values))
        evaluate.append([fu("evaluate", run) for _ in range(_REPEATS)])
        purge.append([])
        for client in range(_REPEATS):
            force = ["--force"] * (not variables)
            fu(
                "forget",
                run,
                f"--client={client}",
                "--method=continue",
                "continue.rounds=1",
                *force,
            )
            purge[-1].append(fu("purge", run, "--yes"))
    erase, imports = [], []
    for repeat in range(_REPEATS):
        seconds("train", "--out", run := folder / f"closed-{repeat}", *words(CLOSED))
        erase.append(
            seconds(
                "erase", run, "--ticket=T", "--client=0", "--yes", "--to", folder / f"to-{repeat}"
            )
        )
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", "import torch"], check=True)
        imports.append(time.perf_counter() - began)
    rows = [["`fu evaluate`", commit, *evaluate], ["`fu purge`", commit, *purge]]
    rows.append(["`fu erase` in closed form", "importing torch", erase, imports])
    print_table(
        ["Command", "Beside", "Seconds", "Its seconds", "Ratio"],
        (
            [a, b, spread(own), spread(its), f"{median(own) / median(its):.2f}"]
            for a, b, own, its in rows
        ),
    )


def busy(values: dict[str, object], folder: Path) -> None:
    """Time the demo's commands alone, and while another process keeps one core busy."""

    def commands_on(run: Path) -> dict[str, float]:
        return {
            "train": seconds("train", "--out", run, *words(values)),
            "forget": seconds("forget", run, "--client=0", "--method=zerofu", "--force"),
            "audit": seconds("audit", run),
        }

    alone = commands_on(folder / "alone")
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            beside = commands_on(folder / "beside")
        finally:
            other.kill()
    print_table(
        ["Seconds", "Alone", "Beside a busy core", "Ratio"],
        (
            [f"`fu {c}`", f"{alone[c]:.0f}", f"{s:.0f}", f"{s / alone[c]:.2f}"]
            for c, s in beside.items()
        ),
    )


def commands(values: dict[str, object], folder: Path) -> None:
    """Time the quick commands, and the main job with next to no work."""
    tiny = words(NEXT_TO_NOTHING | values)
    runs = [folder / name for name in ("run", "run1", "run2")]  # The first also decodes the data.
    times = {"`fu run`, next to no work": [seconds("run", "--out", run, *tiny) for run in runs]}
    times["`fu --help`"] = [seconds("--help") for _ in range(5)]
    times["`fu status`"] = [seconds("status", folder / "run") for _ in range(5)]
    times["A wrong key"] = [seconds("run", "train.ronds=1", status=2) for _ in range(5)]
    print_table(["Command", "Seconds"], ([name, spread(taken)] for name, taken in times.items()))
