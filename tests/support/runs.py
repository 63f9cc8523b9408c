"""Small settings, and ways to look at what a run left."""

import hashlib
import json
import sysconfig
import time
from pathlib import Path

from filelock import FileLock, Timeout

from fu_flower import Run
from fu_flower.models import Vectors
from support.internals import node_of

ROOT = Path(__file__).parents[2]
FU = str(Path(sysconfig.get_path("scripts"), "fu"))
FAST = {
    "runtime": "inline",
    "device": "cpu",
    "data.limit": 240,
    "data.clients": 4,
    "data.concentration": 0.1,
    "train.rounds": 2,
    "train.epochs": 1,
    "forget.method": "zerofu",
    "zerofu.rounds": 2,
    "zerofu.steps": 2,
    "zerofu.batch-size": 8,
    "zerofu.generator-width": 8,
    "audit.retrainings": 1,
    "audit.features": 24,
    "engine.server-threads": 1,
}
LIGHT = FAST | {"model.name": "support.backbones:small", "engine.cores": 1}
"""For tests in which the network does not matter."""
PLAIN_SGD = {"train.algorithm": "fedavg", "train.schedule": "constant", "train.clip": 0}
PLAIN_SGD |= {"train.logit-adjustment": 0, "model.init": "pytorch"}
STYLED = FAST | {
    "data.source": "styled-digits",
    "data.partition": "domain",
    "forget.method": "fedsycle",
    "fedsycle.compact-steps": 3,
    "fedsycle.sampling-steps": 2,
    "fedsycle.images": 1,
    "fedsycle.centroids": 2,
}


def pairs(values):
    return [f"{key}={value}" for key, value in values.items()]


def model_hash(run):
    return Run.open(run).status()["model_hash"]


def vector(model):
    return Vectors(model.architecture).flatten(model.weights)


def checkpoint(folder, number=None):
    """Return the file of a round in a folder of checkpoints, by default the newest."""
    return max(folder.glob(f"round-{number:06d}.*" if number else "round-*.safetensors"))


def rounds_of(run, stage):
    """Return a stage's lines of `metrics.jsonl`, less one that is still being written."""
    path = Path(run) / "metrics.jsonl"
    lines = path.read_text("utf-8").split("\n")[:-1] if path.exists() else []
    return [line for line in map(json.loads, lines) if line["stage"] == stage]


def lock_of(run):
    """Return the lock that a command holds while it works on the run."""
    return FileLock(Path(run, ".lock"), timeout=0)


def is_locked(run):
    try:
        with lock_of(run):
            return False
    except Timeout:
        return True


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def everything_below(*folders):
    files = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return b"".join(path.read_bytes() for path in files)


def places(run):
    """Return the client and the split of each sample that the run uses now, by its id."""
    held = node_of(run).client_datasets
    splits = ("train", "validation", "test")
    return {n: (c, split) for c, data in held.items() for split in splits for n in data.ids(split)}


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.05)
