"""Small settings, and ways to look at what a run left."""

import hashlib
import sysconfig
import time
from pathlib import Path

from fu_flower import Run
from fu_flower.clients.node import Node
from fu_flower.federation import ClientRouter
from fu_flower.store.metrics import read_all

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
    "zerofu.rounds": 2,
    "zerofu.steps": 2,
    "zerofu.batch-size": 8,
    "audit.retrainings": 1,
    "audit.features": 24,
    "engine.server-threads": 1,
}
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


def rounds_of(run, stage):
    return [line for line in read_all(Path(run) / "metrics.jsonl") if line["stage"] == stage]


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def everything_below(*folders):
    files = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return b"".join(path.read_bytes() for path in files)


def node_of(run):
    """Return a simulated node as the run's next message would find it."""
    run = Run.open(run)
    exclusions = ClientRouter.of(run, run.settings).exclusions
    return Node({"num-partitions": 1}, run.settings, run.record.input_spec, exclusions)


def places(run):
    """Return the client and the split of each sample that the run uses now, by its id."""
    held = node_of(run).client_datasets
    splits = ("train", "validation", "test")
    return {n: (c, split) for c, own in held.items() for split in splits for n in own.ids(split)}


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.05)
