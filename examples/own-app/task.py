"""The app's model, data and training, shaped like those of Flower's PyTorch quickstart.

Nothing here knows of fu-flower.
"""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

CLIENTS = 3


class Net(nn.Module):
    """A LeNet for colour images of 32 by 32."""

    def __init__(self) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList([nn.Conv2d(3, 6, 5), nn.Conv2d(6, 16, 5)])
        self.wide, self.narrow, self.out = (
            nn.Linear(400, 120),
            nn.Linear(120, 84),
            nn.Linear(84, 10),
        )

    def forward(self, maps: Tensor) -> Tensor:
        for convolution in self.convolutions:
            maps = F.max_pool2d(convolution(maps).relu(), 2)
        return self.out(self.narrow(self.wide(maps.view(-1, 16 * 5 * 5)).relu()).relu())


def partition(client: str) -> tuple[DataLoader, DataLoader]:
    """Return one client's digits for training and for testing, normalised to run from -1 to 1."""
    digits, own = load_digits(), slice(int(client), None, CLIENTS)
    grey = F.interpolate(torch.tensor(digits.images[own]).float()[:, None] / 8 - 1, scale_factor=4)
    data = TensorDataset(grey.expand(-1, 3, -1, -1), torch.tensor(digits.target[own]))
    training, test = TensorDataset(*data[120:]), TensorDataset(*data[:120])
    return DataLoader(training, 32, shuffle=True), DataLoader(test, 32)


def train(net: Net, batches: DataLoader) -> None:
    """Train in place for three epochs."""
    optimiser = torch.optim.Adam(net.parameters(), 0.003)
    for _ in range(3):
        for images, labels in batches:
            optimiser.zero_grad()
            F.cross_entropy(net(images), labels).backward()
            optimiser.step()
