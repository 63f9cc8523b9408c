"""A backbone through which a test watches a real site, and makes it misbehave.

It works through files in the site's folder. Each training message takes the first fault left in
`faults`, and each model that the site uses leaves a file in `seen`.
"""

import hashlib
import time
from pathlib import Path

import torch
from flwr.supercore.task_identity import TaskIdentity
from torch import nn

from fu_flower.federation.protocol import Update

FAULTS, HELD, SEEN = "faults", "held", "seen"


class Watched(nn.Module):
    def __init__(self, channels, size):
        super().__init__()
        self.watched = nn.Linear(channels * size * size, 16)
        self.fault = self.message = None

    def forward(self, images):
        if Path(SEEN).is_dir() and not self.training:
            Path(SEEN, _mark(self.watched.bias)).touch()
        if self.training and self.message != TaskIdentity.task_id:
            self.message, self.fault = TaskIdentity.task_id, _next_fault()
        features = self.watched(images.flatten(1)).tanh()
        return features * torch.nan if self.fault == "nan" else features


def mark_of(model):
    """Return the name of the file that a site which used `model` has in `seen`."""
    (bias,) = (value for name, value in model.weights.items() if name.endswith("watched.bias"))
    return _mark(bias)


def _mark(bias):
    return hashlib.sha256(bias.detach().numpy().tobytes()).hexdigest()


def _pack_wrongly_once(update):
    del Update.pack
    sums = {name: torch.ones(3, dtype=torch.int64) for name in update.sums}
    return update.model_copy(update={"sums": sums}).pack()


def _next_fault():
    if not Path(FAULTS).exists():
        return "none"
    fault, *later = Path(FAULTS).read_text().split() or ["none"]
    Path(FAULTS).write_text(" ".join(later))
    if fault == "hold":
        Path(HELD).touch()
        while Path(HELD).exists():
            time.sleep(0.1)
    if fault == "shape":
        Update.pack = _pack_wrongly_once
    return fault
