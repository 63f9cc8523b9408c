"""The federations on which the audit is calibrated, and their retrainings of known history."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray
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
_DIGITS, _WRITER = "0123456789", "person-0"


@dataclass(frozen=True)
class Kind:
    """One kind of federation, and how many with a plain and with a conditioned model are drawn.

    In the `scope` of clients the leaver is the first, or with `dominant` the one whose samples make
    up most of their classes. The erased class goes by the seed. The erased group is one writer.
    """

    plain: int
    conditioned: int
    values: Flat = field(default_factory=dict)
    dominant: bool = False
    scope: str = "clients"


_CLASSES: Flat = {"data.clients": 5, "data.concentration": 1, "data.class-order": ",".join(_DIGITS)}
_PEOPLE: Flat = {"data.partition": "natural", "data.levels": "client,group,label"}
_DEFAULT: Flat = {"model.name": "cnn"}
KINDS = {
    "labels, 5 clients": Kind(2, 1, _LABELS),
    "labels, 10 clients": Kind(1, 1, {"data.concentration": 0.1}, dominant=True),
    "labels, Dirichlet 0.01": Kind(1, 1, dominant=True),
    "labels, backdoor": Kind(1, 0, _LABELS | {"audit.backdoor": True}),
    "domains": Kind(1, 1, {"data.partition": "domain"}),
    "Fashion-MNIST": Kind(1, 1, _LABELS | _FASHION),
    "IID": Kind(1, 0, _IID),
    "the default network": Kind(0, 1, _DEFAULT, dominant=True),
    "a class": Kind(4, 3, _CLASSES, scope="classes"),
    "a class, the default network": Kind(1, 0, _CLASSES | _DEFAULT, scope="classes"),
    "an unusual writer": Kind(4, 3, _PEOPLE, scope="groups"),
    "an unusual writer, the default network": Kind(1, 0, _PEOPLE | _DEFAULT, scope="groups"),
    "an ordinary writer": Kind(1, 0, _PEOPLE, scope="groups"),
}


@dataclass(frozen=True)
class Erased:
    """What a federation's request names: one of its `clients`, `classes` or `groups`."""

    scope: str
    name: str

    def among(self, client: str, held: ClientDataset) -> NDArray[np.bool_]:
        """Return which samples of a client's training split are erased."""
        rows = held.rows["train"]
        if self.scope == "clients":
            return np.full(len(rows), client == self.name)
        column = held.dataset.labels if self.scope == "classes" else held.dataset.metadata["group"]
        return column.codes[rows] == column.names.index(self.name)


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


def settings_of(name: str, conditioned: bool, seed: int, out: Path) -> tuple[Flat, Erased]:
    """Return the settings of one federation, and what it erases. `out` takes any files of data."""
    kind = KINDS[name]
    values = COMMON | kind.values | {"model.conditioned": conditioned}
    values |= {"seed": seed, "data.seed": seed}
    if kind.scope == "classes":
        return values, Erased(kind.scope, _DIGITS[seed % 10])
    if kind.scope == "groups":
        source = _writers(out / f"writers-{seed}", seed, "unusual" in name)
        return values | {"data.source": str(source)}, Erased(kind.scope, _WRITER)
    leaver = dominant_client(validate(values)) if kind.dominant else "0"
    if name == "domains":
        values["data.source"] = str(_turned_digits(out / "turned-digits"))
        leaver = _DOMAINS[seed % 4]
    return values | {"forget.client": leaver}, Erased(kind.scope, leaver)


def retrained(out: Path, values: Flat, erased: Erased) -> fu_flower.Run:
    """Return a run that has forgotten `erased` by retraining from a start of its own."""
    if not ((run := fu_flower.Run.find(out)) and run.record.requests):
        run = fu_flower.train(out, values, progress=False)
    named = {erased.scope: erased.name}
    return fu_flower.forget(run, method="retrain", **named, force=True, progress=False)


def half_kept(out: Path, values: Flat, erased: Erased) -> fu_flower.Run:
    """Return a run that trained with half of the erased training samples."""
    if (run := fu_flower.Run.find(out)) and run.rounds == run.settings.train.rounds:
        return run

    def halved(client: str, held: ClientDataset) -> ClientDataset:
        dropped = np.flatnonzero(erased.among(client, held))[1::2]
        return replace(held, rows=held.rows | {"train": np.delete(held.rows["train"], dropped)})

    def less(dataset: Dataset, settings: Settings) -> dict[str, ClientDataset]:
        return {client: halved(client, held) for client, held in divide(dataset, settings).items()}

    with patch("fu_flower.data.tracked.divide", less):
        return fu_flower.train(out, values, progress=False)


def _writers(folder: Path, seed: int, is_unusual: bool) -> Path:
    """Write the digits as 30 people's at 5 clients. An unusual `_WRITER` turns them a quarter."""
    source = digits()
    for place, row in enumerate(np.random.default_rng(seed).permutation(len(source.labels.codes))):
        person, pixels = place % 30, source.samples.arrays[0][row, ..., 0]
        split = "train" if person < 20 else "test" if person < 25 else "validation"
        path = folder / split / f"site-{person % 5}" / f"person-{person}"
        pixels = np.rot90(pixels) if is_unusual and path.name == _WRITER else pixels
        (path := path / str(source.labels.codes[row])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path / f"{row}.png")
    return folder


def _turned_digits(folder: Path) -> Path:
    """Write the digits as four domains, each turned a quarter further."""
    source = digits()
    for row, label in enumerate(source.labels.codes):
        path = folder / _DOMAINS[row % 4] / str(label) / f"{row}.png"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.rot90(source.samples.arrays[0][row, ..., 0], row % 4)).save(path)
    return folder
