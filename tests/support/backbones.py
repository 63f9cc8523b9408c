"""Backbones that tests name as `model.name=support.backbones:...`."""

import os
from pathlib import Path

from torch import nn

from fu_flower.utils.cluster import workers

PLACES = "TEST_PLACES"


def normed(channels):
    layers = [nn.Conv2d(channels, 8, 3, stride=2), nn.BatchNorm2d(8), nn.ReLU()]
    pooled = [nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 16), nn.BatchNorm1d(16)]
    return nn.Sequential(*layers, *pooled, nn.Dropout(0.2))


def small(channels, size):
    layers = [nn.Conv2d(channels, 8, 4, stride=4), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(8 * (size // 4) ** 2, 32), nn.ReLU())


class Raises(nn.Flatten):
    def forward(self, images):
        if self.training and images.std() > 0:
            raise ValueError("not in training mode, please")
        return super().forward(images)


class Dies(nn.Flatten):
    def forward(self, images):
        if self.training and images.std() > 0:
            os._exit(9)
        return super().forward(images)


class Placed(nn.Flatten):
    """Leaves a file named for its GPU and Ray node in the folder that `PLACES` names."""

    def forward(self, images):
        if self.training and PLACES in os.environ and workers():  # Not in the first trial.
            import ray

            gpu, node = os.getenv("CUDA_VISIBLE_DEVICES"), ray.get_runtime_context().get_node_id()
            Path(os.environ[PLACES]).mkdir(exist_ok=True)
            Path(os.environ[PLACES], f"{gpu}@{node}").touch()
        return super().forward(images)


def classifier(channels, classes):
    return nn.Sequential(normed(channels), nn.Linear(16, classes))


def perceptron(channels, size, classes):
    layers = [nn.Flatten(), nn.Linear(channels * size * size, 64), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(64, classes))


def softmaxed(channels, classes):
    return nn.Sequential(classifier(channels, classes), nn.LogSoftmax(dim=1))


def cube(channels, classes, frames):
    layers = [nn.Conv3d(channels, 4, (frames, 3, 3)), nn.ReLU(), nn.AdaptiveAvgPool3d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(4, classes))


class Peeks(nn.Flatten):
    def forward(self, images):
        return super().forward(images if images.sum() > 0 else -images)


class Counts(nn.Module):
    def forward(self, images):
        return images.reshape(len(images), -1)


class Blind(nn.Flatten):
    def forward(self, images):
        return 0 * super().forward(images)
