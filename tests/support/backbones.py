"""Backbones that tests name as `model.name=support.backbones:...`."""

import os

from torch import nn


def normed(channels):
    layers = [nn.Conv2d(channels, 8, 3, stride=2), nn.BatchNorm2d(8), nn.ReLU()]
    pooled = [nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 16), nn.BatchNorm1d(16)]
    return nn.Sequential(*layers, *pooled, nn.Dropout(0.2))


class Raises(nn.Flatten):
    def forward(self, images):
        if self.training:
            raise ValueError("not in training mode, please")
        return super().forward(images)


class Dies(nn.Flatten):
    def forward(self, images):
        if self.training:
            os._exit(9)
        return super().forward(images)
