"""How release 0.1.0 read data and trained, in today's settings."""

from typing import Any

UNRECORDED: dict[str, Any] = {
    "data.reader": 1,
    "data.task": "auto",
    "data.levels": [],
    "data.missing": [],
    "data.encoding": None,
    "data.decimal": "auto",
    "data.tokens": 128,
    "data.pixel-range": [],
    "data.masks": "skip",
    "data.class-order": [],
    "model.init": "pytorch",
    "model.freeze": [],
    "model.mean": [],
    "model.std": [],
    "train.algorithm": "fedavg",
    "train.server-learning-rate": 1.0,
    "train.server-momentum": 0.0,
    "train.proximal-mu": 0.01,
    "train.eta": 0.01,
    "train.beta-1": 0.9,
    "train.beta-2": 0.99,
    "train.tau": 1e-3,
    "train.schedule": "constant",
    "train.schedule-rounds": None,
    "train.final-lr": 1.0,
    "train.warmup": 0,
    "train.clip": 0.0,
    "train.logit-adjustment": 0.0,
    "train.class-weights": [],
    "train.augment": [],
    "train.keep": "last",
    "audit.canaries": 0,
}
"""The keys that shape training and that its runs do not record, with the values that they had."""
