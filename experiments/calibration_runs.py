"""The federations on which the audit is calibrated, and their retrainings of known history."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image
from study import dominant_client
from torch import nn

import fu_flower
from fu_flower.data.client_dataset import ClientDataset
from fu_flower.data.named import digits
from fu_flower.data.simulated import divide
from fu_flower.data.source import Dataset
from fu_flower.settings import Flat, Settings, validate

COMMON: Flat = {
    "runtime": "inline",
    "engine.cores": 1,
    "engine.server-threads": 1,
    "model.name": "calibration_runs:small",
    "forget.method": "retrain",
    "audit.features": 0,
}
_LABELS: Flat = {"data.clients": 5, "data.concentration": 0.1}
_IID: Flat = {"data.clients": 5, "data.partition": "iid"}
_FASHION: Flat = {"data.source": "fashion-mnist", "data.limit": 2000, "data.image-size": 16}
_DOMAINS = ("upright", "left", "inverted", "right")


@dataclass(frozen=True)
class Kind:
    """One kind of federation, and how many with a plain and with a conditioned model are drawn.

    The leaver is the first client, or with `dominant` the one whose samples make up most of their
    classes.
    """

    plain: int
    conditioned: int
    values: Flat = field(default_factory=dict)
    dominant: bool = False

    @property
    def is_skewed(self) -> bool:
        """Whether the clients differ in their labels or domains."""
        return self.values.get("data.partition") != "iid"


KINDS = {
    "labels, 5 clients": Kind(5, 4, _LABELS),
    "labels, 10 clients": Kind(3, 3, {"data.concentration": 0.1}, dominant=True),
    "labels, Dirichlet 0.01": Kind(3, 3, dominant=True),
    "labels, backdoor": Kind(2, 1, _LABELS | {"audit.backdoor": True}),
    "domains": Kind(4, 2, {"data.partition": "domain"}),
    "Fashion-MNIST": Kind(4, 2, _LABELS | _FASHION),
    "IID": Kind(2, 2, _IID),
    "IID, backdoor": Kind(1, 1, _IID | {"audit.backdoor": True}),
    "the default network": Kind(0, 2, {"model.name": "cnn"}, dominant=True),
}


def small(channels: int, size: int) -> nn.Module:
    """Return a backbone that trains in seconds, since the study trains it hundreds of times."""
    return nn.Sequential(
        *(nn.Conv2d(channels, 24, 4, stride=2), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(24 * (size // 2 - 1) ** 2, 96), nn.ReLU()),
    )


def draw(first_seed: int) -> list[tuple[str, bool, int]]:
    """Return each federation's kind, whether it is conditioned, and a seed of its own.

    The kinds take turns, so that the first few federations are a fair sample of them all.
    """
    turns = [
        (turn, name, conditioned)
        for name, kind in KINDS.items()
        for conditioned, count in ((False, kind.plain), (True, kind.conditioned))
        for turn in range(count)
    ]
    turns.sort(key=lambda each: each[0])
    return [(name, conditioned, first_seed + n) for n, (_, name, conditioned) in enumerate(turns)]


def settings_of(name: str, conditioned: bool, seed: int, out: Path) -> Flat:
    """Return the settings of one federation, with its leaver. `out` takes the data of domains."""
    kind = KINDS[name]
    values = COMMON | kind.values | {"model.conditioned": conditioned}
    values |= {"seed": seed, "data.seed": seed, "forget.client": "0"}
    if name == "domains":
        source = str(_turned_digits(out / "turned-digits"))
        values |= {"data.source": source, "forget.client": _DOMAINS[seed % 4]}
    if kind.dominant:
        values["forget.client"] = dominant_client(validate(values))
    return values


def retrained(out: Path, values: Flat) -> fu_flower.Run:
    """Return a run whose leaver was forgotten by retraining from a start of its own."""
    if (run := fu_flower.Run.find(out)) and run.record.requests:
        return fu_flower.forget(run, values["forget.client"], "retrain", progress=False)
    run = fu_flower.train(out, values, progress=False)
    return fu_flower.forget(run, values["forget.client"], progress=False)


def half_kept(out: Path, values: Flat) -> fu_flower.Run:
    """Return a run that trained with half the leaver's training split."""
    if (run := fu_flower.Run.find(out)) and run.rounds == run.settings.train.rounds:
        return run
    with _halved(values["forget.client"]):
        return fu_flower.train(out, values, progress=False)


@contextmanager
def _halved(leaver: str) -> Iterator[None]:
    """Give the leaver only every other sample of its training split, within the block."""

    def less(dataset: Dataset, settings: Settings) -> dict[str, ClientDataset]:
        client_datasets = divide(dataset, settings)
        held = client_datasets[leaver]
        rows = held.rows | {"train": held.rows["train"][::2]}
        return client_datasets | {leaver: replace(held, rows=rows)}

    with patch("fu_flower.data.tracked.divide", less):
        yield


def _turned_digits(folder: Path) -> Path:
    """Write the digits as four domains, each turned a quarter further."""
    source = digits()
    for row, label in enumerate(source.labels.codes):
        path = folder / _DOMAINS[row % 4] / str(label) / f"{row}.png"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.rot90(source.samples.arrays[0][row, ..., 0], row % 4)).save(path)
    return folder
