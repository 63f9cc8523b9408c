"""One network, with one name for each layer and with two."""

from torch import nn


class Once(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.out = nn.Conv2d(1, 4, 4, stride=4), nn.Linear(64, 10)

    def forward(self, images):
        return self.out(self.conv(images).relu().flatten(1))


class Twice(Once):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(self.conv, nn.ReLU(), nn.Flatten())

    def forward(self, images):
        return self.out(self.features(images))
