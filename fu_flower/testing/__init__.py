"""A conformance test for any method. Each function raises AssertionError with what is wrong.

def test_my_method(tmp_path):
    fu_flower.testing.check_method("my_package:MyMethod", tmp_path)
"""

import hashlib
import random
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from fu_flower import api
from fu_flower.api import Values
from fu_flower.store.evaluations import EVALUATIONS
from fu_flower.store.layout import BEST_ROUND, CLAIMS, HAS_HEAD, LINEAGE_FILE, OPTIMISER_STATE
from fu_flower.store.records import read_json
from fu_flower.strategies import registry
from fu_flower.utils.errors import FuError
from fu_flower.utils.tensor_files import BASES

LEAVERS = ("1", "2")
SETTINGS = {
    "runtime": "inline",
    "device": "cpu",
    "data.limit": 300,
    "data.public": 60,
    "data.clients": 5,
    "data.concentration": 0.5,
    "model.name": "fu_flower.testing:backbone",
    "train.rounds": 3,
    "train.epochs": 1,
    "train.batch-size": 8,
    "audit.retrainings": 0,
    "audit.relearning-rounds": 0,
    "audit.features": 0,
    "engine.server-threads": 1,
}
_RECORDS = ("run.json", "metrics.jsonl", "labels.json", ".lock")


def backbone(channels: int) -> nn.Module:
    """Return a small network with BatchNorm, whose buffers trip up arithmetic on weights."""
    layers = [nn.Conv2d(channels, 8, 3, stride=2), nn.BatchNorm2d(8), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 16))


def check_method(method: str, folder: Path, settings: Values = None) -> None:
    """Do all checks on a method, inline and through Flower.

    Args:
        method: The method's name, or its `module:Class`.
        folder: An empty folder for the runs.
        settings: Settings that override the small ones in `SETTINGS`.

    Raises:
        AssertionError: The method breaks a rule. The message says which.
    """
    check_inline(method, Path(folder, "inline"), settings)
    check_through_flower([method], Path(folder, "flower"), settings)


def check_inline(method: str, folder: Path, settings: Values = None) -> None:
    """Forget two leavers from a BatchNorm model that was prepared for this method alone.

    A method that serves no whole clients forgets a class instead.
    The method gets only what its needs declare, so one that reaches for more fails here. It must
    repeat exactly, change the model, be honest about its ancestry, and write only beside its
    result. The arguments and the error are those of `check_method`.
    """
    first, second = _two_copies([method], folder, settings)
    before, original = _contents(first), api.Run.open(first).model()
    results = []
    for state, path in enumerate((first, second)):
        with torch.random.fork_rng(devices=[]):
            for seed in (random.seed, np.random.seed, torch.manual_seed):
                seed(state)
            try:
                results.append(
                    api.forget(
                        path, method=method, settings=_targets([method]), force=True, progress=False
                    ).model()
                )
            except FuError as error:
                raise AssertionError(f"{method} failed: {error}") from error

    model = results[0]
    _require(model.hash == results[1].hash, f"{method} is not deterministic. Use `self.seed`.")
    applied = api.Run.open(first)
    recorded = read_json(applied.result_path(applied.record.requests[0]).with_name(LINEAGE_FILE))
    _require(
        not recorded["unclaimed"],
        f"{method} returned a model that claims not to derive from the leavers, though it may. "
        "Build it with `original.replace(...)`, or declare `starts_afresh` and do without them.",
    )
    _require(model.hash != original.hash, f"{method} left the model as it was.")
    variances = (v for name, v in model.weights.items() if name.endswith("running_var"))
    _require(
        all((v >= 0).all() for v in variances), f"{method} made a BatchNorm variance negative."
    )
    after = _contents(first)
    touched = [name for name in sorted(before | after) if before.get(name) != after.get(name)]
    # The framework marks a run's first closed-form head, and drops outdated evaluations.
    touched = [
        n for n in touched if n != HAS_HEAD and (n in after or not n.startswith(EVALUATIONS))
    ]
    strays = [name for name in touched if name in before or not _is_its_own(first, name)]
    _require(not strays, f"{method} wrote outside its own folder: {', '.join(strays)}.")
    path = api.export(first, folder / "exported", next(iter(api.Run.open(first).members)))
    _require(path.exists(), f"{method}'s model cannot be exported.")


def check_through_flower(methods: Sequence[str], folder: Path, settings: Values = None) -> None:
    """Run all `methods` in one Flower simulation, and require the weights that inline gives."""
    hashes = []
    for runtime, path in zip(
        ("inline", "simulation"), _two_copies(methods, folder, settings), strict=True
    ):
        values = _targets(methods) | {"runtime": runtime}
        comparison = api.compare(path, None, methods, values, progress=False)
        for row in comparison["rows"]:
            reason = row["reasons"]["verdict"]
            _require(bool(row["verdict"]), f"{row['id']} failed with runtime={runtime}: {reason}")
        hashes.append({row["id"]: row["model_hash"] for row in comparison["rows"]})
    differing = [name for name in hashes[0] if hashes[0][name] != hashes[1][name]]
    _require(not differing, f"Flower gives other weights than inline for {', '.join(differing)}.")


def _targets(methods: Sequence[str]) -> dict[str, object]:
    """Return a request that all `methods` serve: for two clients if they can, and else a class."""
    served = frozenset.intersection(*(registry.find(name).scopes for name in methods))
    return {"forget.client": LEAVERS} if "all" in served else {"forget.class": "3"}


def _two_copies(methods: Sequence[str], folder: Path, settings: Values) -> tuple[Path, Path]:
    values = SETTINGS | {"train.prepare-for": list(methods)} | dict(settings or {})
    first = api.train(folder / "first", values, progress=False).path
    return first, Path(shutil.copytree(first, folder / "second"))


def _contents(run: Path) -> dict[str, bytes]:
    """Return the hash of each file, except the records and the state that every request changes."""
    files = (path for path in run.rglob("*") if path.is_file() and path.name not in _RECORDS)
    files = (path for path in files if path.parent not in _dropped(run))
    return {p.relative_to(run).as_posix(): hashlib.sha256(p.read_bytes()).digest() for p in files}


def _dropped(run: Path) -> list[Path]:
    return [run / "checkpoints" / name for name in (OPTIMISER_STATE, BEST_ROUND)]


def _is_its_own(run: Path, name: str) -> bool:
    """Return whether a new file lies with the request, or in a folder that names its sources."""
    marked = ((run / parent / "origin.json").exists() for parent in Path(name).parents)
    return name.startswith(("requests/", f"{CLAIMS}/", f"{BASES}/")) or any(marked)


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise AssertionError(message)
