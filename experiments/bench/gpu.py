"""Run the CUDA tests and the benchmark's GPU rows, and write all their output to one FILE.

    python experiments/bench/gpu.py FILE [PART...] [KEY=VALUE...]

Without a part, all run. The checkout need not be installed. It needs no network, and ends within
ten minutes, or `seconds=N`: a part that overruns its share is interrupted.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from joblib import cpu_count
from sklearn.datasets import load_digits

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))
sys.path.insert(1, str(Path(__file__).resolve().parents[2]))

from rivals import PFL_HOME
from study import run_command

from fu_flower import BadInput, RunFailed
from fu_flower.engine import choose_device, seeded
from fu_flower.settings import Flat
from fu_flower.utils.errors import unknown

ROOT = Path(__file__).resolve().parents[2]
SECONDS = 550
_SECONDS_TO_REPORT = 15


def main(words: list[str], values: Flat) -> None:
    """Run each part for its share of the time that is left."""
    if not words:
        raise BadInput("Name the file to write.")
    choose_device(str(values.get("device", "cuda")))
    deadline, failed = time.monotonic() + float(str(values.pop("seconds", SECONDS))), []
    with tempfile.TemporaryDirectory() as folder, Path(words[0]).open("w", buffering=1) as file:
        waiting = parts(Path(folder), [f"{key}={value}" for key, value in values.items()])
        names = [name for name, *_ in waiting]
        if wrong := [name for name in words[1:] if name not in names]:
            raise unknown("part", wrong[0], names)
        waiting = [part for part in waiting if part[0] in (words[1:] or names)]
        while waiting:
            shares = sum(share for _, share, _ in waiting)
            name, share, arguments = waiting.pop(0)
            seconds = (deadline - time.monotonic()) * min(1, 1.5 * share / shares)
            outcome, output = run(arguments, seconds)
            print(f"{name}: {outcome}", flush=True)
            file.write(f"# {name}: {outcome}\n\n{output}\n")
            failed += [name] * (outcome != "passed")
    if failed:
        raise RunFailed(f"These parts did not pass: {', '.join(failed)}. See {words[0]}.")


def parts(folder: Path, values: list[str]) -> list[tuple[str, int, list[object]]]:
    """Return each part's name, its share of the time, and Python's arguments."""
    grey = f"data.source={write_images(folder / 'grey.npz', 70_000, 28, 1)}"
    colour = f"data.source={write_images(folder / 'colour.npz', 4000, 64, 3)}"

    def bench(part: str, *own: str) -> list[object]:
        return [Path(__file__).with_name("run.py"), part, grey, "train.rounds=3", *own, *values]

    workers = str(min(12, max(1, cpu_count() - 2)))
    return [
        ("doctor", 1, ["-m", "fu_flower", "doctor"]),
        ("tests", 4, ["-m", "pytest", "-q", "--tb=short", "-m", "cuda", "-n", workers]),
        ("zerofu", 4, bench("zerofu", "against=plain")),
        ("many", 3, bench("many", "against=plain")),
        ("mobilenet", 3, bench("mobilenet", colour, "data.partition=iid", "against=plain")),
        ("fedavg", 2, bench("fedavg", f"against={'pfl' if PFL_HOME.exists() else 'none'}")),
        ("kernels", 1, bench("kernels")),
        ("options", 4, bench("options", "data.limit=20000")),
    ]


def write_images(path: Path, count: int, side: int, channels: int) -> Path:
    """Write scikit-learn's digits, enlarged, repeated and with noise, in a data set's shape."""
    digits, rows = load_digits(), np.arange(count) % 1797
    images = F.interpolate(torch.tensor(digits.images[:, None]).float(), side, mode="bilinear")
    with seeded(0):
        noise = torch.randint(32, (count, side, side, channels), dtype=torch.uint8)
    np.savez(path, x=(images[rows, 0, ..., None] * 13).byte() + noise, y=digits.target[rows])
    return path


def run(arguments: list[object], seconds: float) -> tuple[str, str]:
    """Run Python for at most `seconds`, and return how it ended and its output."""
    command = [sys.executable, *map(str, arguments)]
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}
    with tempfile.TemporaryFile("w+") as output:
        own = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=output, stderr=output, process_group=0
        )
        try:
            outcome = "failed" if own.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            own.send_signal(signal.SIGINT)  # On this, pytest shows its failures so far.
            with suppress(subprocess.TimeoutExpired):
                own.wait(_SECONDS_TO_REPORT)
            with suppress(ProcessLookupError):
                os.killpg(own.pid, signal.SIGKILL)
            outcome = f"cut off after {seconds:.0f} s"
        output.seek(0)
        return outcome, output.read()


if __name__ == "__main__":
    run_command(main)
