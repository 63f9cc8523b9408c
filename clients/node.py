"""A node: the clients that it hosts, their data, and the hardware that they share."""

import os
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import torch
from joblib import cpu_count

from fu_flower.data.holding import Holding
from fu_flower.data.simulated import simulate
from fu_flower.engine import Batch, Hardware, choose_device
from fu_flower.errors import RunFailed
from fu_flower.files import cache_folder
from fu_flower.hashing import fingerprint
from fu_flower.settings import Settings

T = TypeVar("T")


class Node:
    """Lasts as long as its process serves one Flower run, and so do its data and graphs."""

    def __init__(self, config: Mapping[str, Any], settings: Settings) -> None:
        self.config = config
        self.settings = settings
        self._kept: dict[Hashable, Any] = {}

    @cached_property
    def holdings(self) -> dict[str, Holding]:
        """The data of each client that this node can serve."""
        return simulate(self.settings)

    @cached_property
    def hardware(self) -> Hardware:
        """The device, and how many clients train on it at once."""
        engine = self.settings.engine
        device = choose_device(self.settings.device)
        if device.type == "cuda":
            return Hardware(device, engine.streams, engine.graphs)
        # Ray tells an actor its share of the cores in this variable.
        share = os.environ.get("OMP_NUM_THREADS", "")
        cores = int(share) if share.isdecimal() else cpu_count()
        return Hardware(device, max(1, min(cores, engine.cores or cores)))

    def holding(self, client: str) -> Holding:
        """Return one client's data."""
        if client not in self.holdings:
            raise RunFailed("its data is no longer in data.source")
        return self.holdings[client]

    def state(self, client: str) -> Path:
        """Return the folder for what is private to a client, and lasts from run to run."""
        return cache_folder() / "clients" / fingerprint(self.settings.data.source, client)

    def keep(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what was kept under `key`, making it at the first call."""
        if key not in self._kept:
            self._kept[key] = make()
        kept: T = self._kept[key]
        return kept

    def samples(self, client: str, part: str) -> Batch:
        """Return one split of a client as tensors: `image` and `label`."""

        def read() -> Batch:
            data = self.holding(client).read(part)
            return {
                "image": torch.from_numpy(data.pixels),
                "label": torch.from_numpy(data.labels.codes),
            }

        return self.keep(("samples", client, part), read)

    def label_shares(self, client: str, classes: int) -> torch.Tensor:
        """Return the label distribution of a client's training split (Eq. 6 of ZeroFU)."""
        labels = self.samples(client, "train")["label"]
        return labels.bincount(minlength=classes) / len(labels)
