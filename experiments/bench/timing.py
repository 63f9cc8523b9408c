"""Watching a contender from outside: when its rounds end, and how much memory it takes."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import median

import psutil

from fu_flower.utils.errors import RunFailed

_SECONDS_A_LOOK = 2


@dataclass
class Timing:
    """`memory` is the peak of all its processes, and `server` that of the ServerApp's own."""

    began: float = field(default_factory=time.time)
    ends: list[float] = field(default_factory=list)
    memory: int = 0
    server: int = 0

    @property
    def start_up(self) -> float:
        """The seconds to the end of the first round."""
        return self.ends[0] - self.began

    @property
    def rounds(self) -> list[float]:
        """The seconds of each later round."""
        return [end - start for start, end in pairwise(self.ends)]

    def watch(self, process: "subprocess.Popen[bytes]", folder: Path) -> "Timing":
        """Wait for `process`, which leaves `ends.json` and `log` in `folder`."""
        while process.poll() is None:
            with suppress(psutil.Error):
                self._look(psutil.Process(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_A_LOOK)
        if not (ends := folder / "ends.json").exists():
            raise RunFailed(f"A contender failed:\n{(folder / 'log').read_text()[-3000:]}")
        self.ends = json.loads(ends.read_text())
        ends.unlink()
        return self

    def _look(self, root: psutil.Process) -> None:
        """Pages that processes share are counted once, in equal parts."""
        total = 0
        for process in (root, *root.children(recursive=True)):
            memory = process.memory_full_info()
            total += memory.pss
            if "runtime.simulator" in " ".join(process.cmdline()[:4]) and _is_driver(process):
                self.server = max(self.server, memory.rss - memory.shared)
        self.memory = max(self.memory, total)


def _is_driver(process: psutil.Process) -> bool:
    """Ray's other processes are forks of the ServerApp's, and have the same command line."""
    return "runtime.supervisor" in " ".join(process.parent().cmdline()[:4])


def timed(command: list[object], folder: Path, environment: dict[str, str] | None = None) -> Timing:
    """Run a contender from a cold start."""
    with (folder / "log").open("w") as log:
        words = list(map(str, command))
        return Timing().watch(
            subprocess.Popen(words, stdout=log, stderr=log, env=environment), folder
        )


def through_fu(
    values: dict[str, object], out: Path, environment: dict[str, str] | None = None
) -> Timing:
    """Train with fu-flower into `out`, checkpoints and validation included."""
    script = Path(__file__).with_name("fu_train.py")
    return timed([sys.executable, script, out, json.dumps(values)], out.parent, environment)


def spread(values: list[float], digits: int = 2) -> str:
    """Return the median and the range."""
    limits = f" ({min(values):.{digits}f} to {max(values):.{digits}f})"
    return f"{median(values):.{digits}f}" + limits * (len(values) > 1)


def ratios(theirs: Timing, ours: Timing) -> list[float]:
    """Return each round's time over that of the same round."""
    return [a / b for a, b in zip(theirs.rounds, ours.rounds, strict=True)]
