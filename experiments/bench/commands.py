"""What a command costs before and after its work."""

import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from baseline import RELEASE, checked_out
from study import print_table
from timing import spread

from fu_flower import RunFailed

NEXT_TO_NOTHING = {"data.source": "fashion-mnist", "data.limit": 40, "data.clients": 2}
NEXT_TO_NOTHING |= {"data.partition": "iid", "train.rounds": 1, "train.epochs": 1}
NEXT_TO_NOTHING |= {"zerofu.rounds": 1, "zerofu.steps": 1, "audit.retrainings": 1}
TRAINED = {"data.source": "fashion-mnist", "data.limit": 4000, "data.concentration": 0.1}
TRAINED |= {"train.rounds": 4}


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
    """Time `fu forget` and `fu audit` on a trained run."""
    run = folder / "run"
    seconds("train", "--out", run, *words(TRAINED | values))
    forget = seconds("forget", run, "--client=0", "--method=zerofu", "--force")
    audit = seconds("audit", run, "audit.retrainings=3")
    found = json.loads((run / "audit.json").read_text("utf-8"))["rows"]
    accuracies = (f"{found[row]['metrics']['retained_acc']:.1%}" for row in (1, -1))
    row = ["fu-flower", f"{forget:.0f}", f"{audit:.0f}", f"{forget + audit:.0f}", *accuracies]
    columns = ["`fu forget`", "`fu audit`", "Both", "A reference's accuracy", "ZeroFU's"]
    print_table(["Seconds", *columns], [row])


def light(values: dict[str, object], folder: Path) -> None:
    """Time the commands that train nothing, beside an earlier commit's or importing torch."""
    values = dict(values)
    earlier = checked_out(commit := values.pop("baseline", RELEASE), folder)
    times: dict[str, list[float]] = {"evaluate": [], "purge": []}
    for name, variables in (("ours", None), ("earlier", earlier)):
        fu, run = partial(seconds, variables=variables), folder / name
        fu("train", "--out", run, *words(values))
        times["evaluate"].append(fu("evaluate", run))
        fu("forget", run, "--client=0", "--method=continue", *["--force"] * (not variables))
        times["purge"].append(fu("purge", run, "--yes"))
    rows = [[f"`fu {c}`", str(commit), *pair] for c, pair in times.items()]
    closed = TRAINED | {"data.limit": 10_000, "train.algorithm": "ridge"}
    seconds("train", "--out", run := folder / "closed", *words(closed))
    erase = seconds("erase", run, "--ticket=T", "--client=0", "--yes", "--to", folder / "pages")
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import torch"], check=True)
    rows.append(
        ["`fu erase` in closed form", "importing torch", erase, time.perf_counter() - began]
    )
    print_table(
        ["Command", "Beside", "Seconds", "Its seconds", "Ratio"],
        ([a, b, f"{own:.1f}", f"{its:.1f}", f"{own / its:.2f}"] for a, b, own, its in rows),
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
