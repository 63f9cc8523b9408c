"""What a command costs before and after its work."""

import subprocess
import sys
import time
from pathlib import Path

from study import print_table
from timing import spread

from fu_flower import RunFailed

NEXT_TO_NOTHING = {"data.source": "fashion-mnist", "data.limit": 40, "data.clients": 2}
NEXT_TO_NOTHING |= {"data.partition": "iid", "train.rounds": 1, "train.epochs": 1}
NEXT_TO_NOTHING |= {"zerofu.rounds": 1, "zerofu.steps": 1, "audit.retrainings": 1}


def seconds(*arguments: object, status: int = 0) -> float:
    """Return how long `fu` takes to end with `status`."""
    began, command = time.perf_counter(), [sys.executable, "-m", "fu_flower", *map(str, arguments)]
    if (ended := subprocess.run(command, capture_output=True, text=True)).returncode != status:
        raise RunFailed(ended.stderr)
    return time.perf_counter() - began


def commands(values: dict[str, object], folder: Path) -> None:
    """Time the quick commands, and the main job with next to no work."""
    tiny = [f"{key}={value}" for key, value in (NEXT_TO_NOTHING | values).items()]
    times = {"`fu run`, next to no work": [seconds("run", "--out", folder / "run", *tiny)]}
    times["`fu --help`"] = [seconds("--help") for _ in range(5)]
    times["`fu status`"] = [seconds("status", folder / "run") for _ in range(5)]
    times["A wrong key"] = [seconds("run", "train.ronds=1", status=2) for _ in range(5)]
    print_table(["Command", "Seconds"], ([name, spread(own)] for name, own in times.items()))
