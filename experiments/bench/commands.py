"""What a command costs before and after its work."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

from release import release_environment
from study import print_table
from timing import spread

from fu_flower import RunFailed

NEXT_TO_NOTHING = {"data.source": "fashion-mnist", "data.limit": 40, "data.clients": 2}
NEXT_TO_NOTHING |= {"data.partition": "iid", "train.rounds": 1, "train.epochs": 1}
NEXT_TO_NOTHING |= {"zerofu.rounds": 1, "zerofu.steps": 1, "audit.retrainings": 1}
TRAINED = {"data.source": "fashion-mnist", "data.limit": 4000, "data.concentration": 0.1}
TRAINED |= {"train.rounds": 4}


def seconds(
    *arguments: object, status: int = 0, environment: dict[str, str] | None = None
) -> float:
    """Return how long `fu` takes to end with `status`."""
    began, command = time.perf_counter(), [sys.executable, "-m", "fu_flower", *map(str, arguments)]
    # Not in the checkout, from which Ray would import in place of the release.
    ended = subprocess.run(
        command, capture_output=True, text=True, env=environment, cwd=Path(__file__).parent
    )
    if ended.returncode != status:
        raise RunFailed(ended.stderr)
    return time.perf_counter() - began


def words(values: dict[str, object]) -> list[str]:
    """Return settings as a command takes them."""
    return [f"{key}={value}" for key, value in values.items()]


def verdict(values: dict[str, object], folder: Path) -> None:
    """Time `fu forget` and `fu audit` beside the release's, on copies of a run that it trained."""
    release, rows = release_environment(), []
    seconds("train", "--out", folder / "run", *words(TRAINED | values), environment=release)
    for name, environment in (("fu-flower", None), ("release 0.1.0", release)):
        run = shutil.copytree(folder / "run", folder / name)
        forget = seconds("forget", run, "--client=0", environment=environment)
        audit = seconds("audit", run, "audit.retrainings=3", environment=environment)
        found = json.loads((run / "audit.json").read_text("utf-8"))["rows"]
        accuracies = (f"{found[row]['metrics']['retained_acc']:.1%}" for row in (1, -1))
        rows.append([name, f"{forget:.0f}", f"{audit:.0f}", f"{forget + audit:.0f}", *accuracies])
    columns = ["`fu forget`", "`fu audit`", "Both", "A reference's accuracy", "ZeroFU's"]
    print_table(["Seconds", *columns], rows)


def busy(values: dict[str, object], folder: Path) -> None:
    """Time the demo's commands alone, and while another process keeps one core busy."""

    def commands_on(run: Path) -> dict[str, float]:
        return {
            "train": seconds("train", "--out", run, *words(values)),
            "forget": seconds("forget", run, "--client=0"),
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
    tiny, release = words(NEXT_TO_NOTHING | values), release_environment()
    times: dict[str, list[float]] = {"`fu run`, next to no work": [], "the same in 0.1.0": []}
    for turn in range(3):  # The first turn also decodes the data, for each of the two.
        for own, environment in zip(times.values(), (None, release), strict=True):
            out = folder / f"{'released-' * bool(environment)}run{turn or ''}"
            own.append(seconds("run", "--out", out, *tiny, environment=environment))
    times["`fu --help`"] = [seconds("--help") for _ in range(5)]
    times["`fu status`"] = [seconds("status", folder / "run") for _ in range(5)]
    times["A wrong key"] = [seconds("run", "train.ronds=1", status=2) for _ in range(5)]
    print_table(["Command", "Seconds"], ([name, spread(own)] for name, own in times.items()))
