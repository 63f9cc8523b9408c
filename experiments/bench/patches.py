"""What each use of Flower's or Ray's private names gains, where it serves only speed."""

import os
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from commands import NEXT_TO_NOTHING, seconds, words
from study import print_table
from timing import ratios, spread, through_fu

import fu_flower
from fu_flower import RunFailed
from fu_flower.runtime.control import stage_app
from fu_flower.runtime.placement import federation_config
from fu_flower.runtime.simulation import new_scratch, running
from fu_flower.settings import validate

FORKS = "runtime/simulator.py", 'sys.platform == "linux"', "False"
POLLING = "runtime/flower_private.py", "        _poll_more_often(vce_api)\n", ""
"""A patch's file, a text there, and the text that takes the patch out."""


def patches(values: dict[str, object], folder: Path) -> None:
    """Time the main job with next to no work without each patch, and so the demo's rounds."""
    work = NEXT_TO_NOTHING | values
    fu = partial(seconds, "run", *words(work), "--out")
    ways: dict[str, Callable[[Path], float]] = {
        "As it is": fu,
        "Without forks": partial(fu, variables=without(*FORKS, folder / "unforked")),
        "Also through a SuperLink": partial(through_flwr_run, work),
    }
    times: dict[str, list[float]] = {name: [] for name in ways}
    for repeat in range(3):
        for number, (name, way) in enumerate(ways.items()):
            times[name].append(way(folder / f"run-{repeat}-{number}"))
    ours = median(times["As it is"])
    rows = (
        [name, spread(taken, 1), f"{median(taken) / ours:.2f}"] for name, taken in times.items()
    )
    print_table(["Start", "Seconds", "Ratio"], rows)
    slower = os.environ | without(*POLLING, folder / "unhurried")
    quick, slow = through_fu(values, folder / "quick"), through_fu(values, folder / "slow", slower)
    print_table(
        ["The demo's round", "Seconds", "Ratio"],
        [
            ["As it is", spread(quick.rounds), ""],
            ["With Flower's own polling", spread(slow.rounds), spread(ratios(slow, quick))],
        ],
    )


def without(file: str, text: str, other: str, folder: Path) -> dict[str, str]:
    """Copy the package to `folder` with one text replaced, and return the variables that run it."""
    path = Path(shutil.copytree(fu_flower.__path__[0], folder / "fu_flower"), file)
    if (source := path.read_text()).count(text) != 1:
        raise RunFailed(f"{file} no longer has {text!r}. Bring the benchmark up to date.")
    path.write_text(source.replace(text, other))
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))}


def through_flwr_run(work: dict[str, object], out: Path) -> float:
    """Return the seconds to the report by Flower's public commands alone."""
    layout, began = federation_config(validate(work), 2), time.perf_counter()
    config = {key: str(value) for key, value in work.items()} | {"out": str(out)}
    app = stage_app(scratch := new_scratch(), config)
    with running(app, layout, scratch, log := out.with_suffix(".log")) as supervisor:
        while not (out / "report.html").exists():
            if supervisor.poll() is not None:
                raise RunFailed(f"`flwr run` failed:\n{log.read_text()[-3000:]}")
            time.sleep(0.05)
        return time.perf_counter() - began
