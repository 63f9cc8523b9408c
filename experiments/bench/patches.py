"""What each use of Flower's or Ray's private names gains, where it serves only speed."""

import os
import shutil
from pathlib import Path
from statistics import median

from commands import seconds, words
from study import print_table

import fu_flower
from fu_flower import RunFailed

PATCHES = {
    "Forked processes": ("runtime/simulator.py", 'sys.platform == "linux"', "False"),
    "Quicker polling": ("runtime/flower_private.py", "        _poll_more_often(vce_api)\n", ""),
    "No spare workers": ("runtime/simulation.py", " | _QUICK_START", ""),
}
"""Each patch's file, and a text there with the one that takes the patch out."""
_REPEATS = 3


def without(file: str, text: str, other: str, folder: Path) -> dict[str, str]:
    """Copy the package to `folder` with one text replaced, and return the variables that run it."""
    path = Path(shutil.copytree(fu_flower.__path__[0], folder / "fu_flower"), file)
    if (source := path.read_text()).count(text) != 1:
        raise RunFailed(f"{file} no longer has {text!r}. Bring the benchmark up to date.")
    path.write_text(source.replace(text, other))
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))}


def patches(values: dict[str, object], folder: Path) -> None:
    """Time the demo's `fu train` as it is, and without each patch in turn."""
    variants = {"As it is": {}}
    for number, (name, patch) in enumerate(PATCHES.items()):
        variants[f"Without: {name.lower()}"] = without(*patch, folder / f"copy-{number}")
    times: dict[str, list[float]] = {name: [] for name in variants}
    for repeat in range(_REPEATS):
        for number, (name, variables) in enumerate(variants.items()):
            out = folder / f"run-{repeat}-{number}"
            times[name].append(seconds("train", "--out", out, *words(values), variables=variables))
    ours = median(times["As it is"])
    print_table(
        ["`fu train`", "Seconds", "Ratio"],
        (
            [name, f"{median(taken):.1f}", f"{median(taken) / ours:.2f}"]
            for name, taken in times.items()
        ),
    )
