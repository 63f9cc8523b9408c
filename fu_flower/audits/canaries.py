"""Tests each model of an audit on the leavers' canaries. No client is asked."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from fu_flower.audits.model_set import ModelSet
from fu_flower.engine import Batch, Hardware, infer, threads
from fu_flower.engine.configuration import hardware_for
from fu_flower.models import restore
from fu_flower.models.architecture import Architecture
from fu_flower.models.canaries import Canaries
from fu_flower.settings import Settings
from fu_flower.stats.canaries import canary_p_value
from fu_flower.store.keys import key_of
from fu_flower.store.model import Model
from fu_flower.store.run import Run
from fu_flower.tasks import task_of


def record_canaries(run: Run, settings: Settings, model_set: ModelSet, leavers: list[str]) -> None:
    """Record each model's `canary_p`, if the run planted canaries.

    Raises:
        BadInput: The run's key cannot be read, or has changed.
    """
    if not settings.audit.canaries:
        return
    if not leavers:
        for audited in model_set.models:
            audited.measurements.mark_missing("Canaries mark whole clients only.", "canary_p")
        return
    key, hardware = key_of(run, settings), hardware_for(settings)
    canaries = [Canaries(key.subkey(client), settings.audit.canaries) for client in sorted(leavers)]

    @cache
    def inputs(architecture: Architecture) -> list[Batch]:
        return [
            planted.inputs(task_of(architecture), architecture, hardware.device)
            for planted in canaries
        ]

    for audited in model_set.models:
        architecture, measurements = audited.model.architecture, audited.measurements
        if measurements.metrics["canary_p"] is not None:
            continue
        with threads(1):
            logits = _logits(audited.model, inputs(architecture), hardware)
        if not any(np.isfinite(rows).all(axis=-1).any() for rows in logits):
            measurements.mark_missing("Its logits on the canaries are not finite.", "canary_p")
        else:
            labels = [planted.labels(architecture.classes).numpy() for planted in canaries]
            rng = np.random.default_rng(key.test_seed)
            measurements.record("canary_p", canary_p_value(logits, labels, rng))


def _logits(model: Model, inputs: list[Batch], hardware: Hardware) -> list[NDArray[np.float32]]:
    """Return the logits (networks, canaries, classes) of each of `inputs`.

    A personalised network gets no client's condition.
    """
    by_network = []
    for weights in model.networks.values():
        network = hardware.place(restore(model.architecture, weights))
        by_network.append(
            [infer(network.logits, batch, hardware.device).numpy() for batch in inputs]
        )
    return [np.stack(rows) for rows in zip(*by_network, strict=True)]
