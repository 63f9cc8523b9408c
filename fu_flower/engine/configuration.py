"""Builds the engine's `Hardware` and `Schedule` from the settings."""

import os

from joblib import cpu_count

from fu_flower.engine import Hardware, Schedule, choose_device
from fu_flower.settings import Settings


def hardware_for(settings: Settings, device: str | None = None) -> Hardware:
    """Return this process's hardware. A site may name its own `device`."""
    engine, chosen = settings.engine, choose_device(device or settings.device)
    # Ray tells an actor its share of the cores in this variable.
    share = os.environ.get("OMP_NUM_THREADS", "")
    cores = int(share) if share.isdecimal() else cpu_count()
    workers = engine.streams if chosen.type == "cuda" else min(cores, engine.cores or cores)
    bfloat16 = settings.train.precision == "bfloat16"
    return Hardware(chosen, max(1, workers), engine.graphs, bfloat16, engine.compile)


def local_schedule(settings: Settings, epochs: int) -> Schedule:
    """Return the schedule that the settings `train.*` describe, for `epochs` epochs."""
    train = settings.train
    return Schedule(
        epochs,
        train.batch_size,
        train.optimiser,
        train.momentum,
        train.weight_decay,
        train.clip or None,
    )
