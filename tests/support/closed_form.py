"""Small closed-form runs, and their features as one would pool them."""

import torch

from fu_flower import Run
from fu_flower.models import restore
from fu_flower.ridge.sums import LEVELS, rounded
from support.internals import node_of

RIDGE = {"train.algorithm": "ridge", "ridge.width": 144, "device": "cpu", "engine.cores": 1}
RIDGE |= {"engine.server-threads": 1}
DIGITS = RIDGE | {"runtime": "inline", "data.limit": 900, "data.clients": 4}
DIGITS |= {"data.concentration": 0.1}


def pooled(run, split="train"):
    """Return the features of all members' samples as they are summed, and the labels."""
    run, node = Run.open(run), node_of(run)
    network = restore(run.model().architecture, run.model().weights)
    own = [node.samples(client, split) for client in run.members]
    features = torch.cat([network.features(network.prepare(samples)) for samples in own])
    return rounded(features).double() / LEVELS, torch.cat([samples["label"] for samples in own])


def head(run):
    return Run.open(run).model().weights["head.weight"]
