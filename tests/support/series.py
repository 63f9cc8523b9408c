"""A third task, whose samples are rows of numbers, with its reader and its backbone."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from fu_flower.data.source import Column, Decoded, Samples, Source, row_ids
from fu_flower.tasks import Task

SENSORS = ("left", "middle", "right")


@dataclass(frozen=True)
class SeriesTask(Task):
    """Stores one float32 reading of each sensor, in hundredths."""

    name = "series"

    sensors: tuple[str, ...]

    def read_file(self, file):
        return np.loadtxt(file, dtype=np.float32)

    def blank_samples(self, count):
        return np.zeros((count, len(self.sensors)), dtype=np.float32)

    def preprocess(self, batch):
        return batch[self.key] / 100

    def example_input(self, arguments):
        return torch.eye(2, len(self.sensors))

    def factory_arguments(self):
        return {"sensors": len(self.sensors)}


@dataclass(frozen=True)
class Readings(Samples):
    values: np.ndarray

    def decode(self, rows, size, frames):
        return Decoded(SeriesTask(SENSORS), self.values[rows], rows, [])


def read():
    """Return readings whose class is the sensor that stands out."""
    labels = np.arange(300) % len(SENSORS)
    values = np.random.default_rng(0).normal(0, 20, (300, 3)) + 200 * np.eye(3)[labels]
    samples = Readings(values.astype(np.float32))
    return Source(Column.of(labels, SENSORS), samples, row_ids("series", 300))


def perceptron(sensors):
    return nn.Sequential(nn.Linear(sensors, 16), nn.ReLU())
