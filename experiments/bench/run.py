"""The benchmark. Each part prints a table, whose ratios come from that one run.

    python experiments/bench/run.py [PART...] [KEY=VALUE...]

Without a part, all run that suit the device. Settings go to every part that is run.
In the parts with rivals, `against=plain,pfl,blazefl` chooses among them, and `baseline=COMMIT`
adds an earlier commit. `light`, `verdict` and `sites` always have one, by default the last release.
"""

import os
import platform
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from joblib import cpu_count

sys.path.append(str(Path(__file__).parents[1]))

import alone
import commands
import growth
import kernels
import patches
import rivals
import shares
import sites
import sums
import tickets
from study import run_command

from fu_flower.settings import Flat
from fu_flower.utils.errors import unknown

PARTS = {
    "zerofu": partial(rivals.race, rivals.ZEROFU),
    "fedavg": partial(rivals.race, rivals.FEDAVG),
    "many": partial(rivals.race, rivals.MANY),
    "mobilenet": partial(rivals.race, rivals.MOBILENET),
    "accuracy": rivals.to_accuracy,
    "options": alone.options,
    "scaling": alone.scaling,
    "crowd": alone.crowd,
    "request": alone.request,
    "commands": commands.commands,
    "verdict": commands.verdict,
    "busy": commands.busy,
    "light": commands.light,
    "growth": growth.growth,
    "tickets": tickets.batch,
    "ridge": sums.closed_form,
    "kernels": kernels.kernels,
    "patches": patches.patches,
    "sites": sites.sites,
    "masks": sites.masks,
    "profile": shares.profile,
}


def main(named: list[str], values: Flat) -> None:
    """Run the parts that are named."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package is compiled.
    if wrong := [name for name in named if name not in PARTS]:
        raise unknown("part", wrong[0], PARTS)
    has_gpu = torch.cuda.is_available()
    device = torch.cuda.get_device_name() if has_gpu else platform.machine()
    print(f"{device}, {cpu_count()} cores, torch {torch.__version__}\n")
    for name in named or [
        name for name in PARTS if name != ("profile" if has_gpu else "mobilenet")
    ]:
        print(f"## {name}\n", flush=True)
        # A purge empties the cache, so no part gets the user's.
        with (
            tempfile.TemporaryDirectory() as folder,
            patch.dict(os.environ, FU_CACHE=f"{folder}/cache"),
        ):
            PARTS[name](values, Path(folder))
        sys.stdout.flush()


if __name__ == "__main__":
    run_command(main)
