"""The app's model, data and training. Nothing here knows of fu-flower."""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

CLIENTS = 3


class Net(nn.Module):
    """A classifier of 16 by 16 grey images, from -1 to 1."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.out = nn.Linear(256, 64), nn.Linear(64, 10)

    def forward(self, images: Tensor) -> Tensor:
        return self.out(self.hidden(images.flatten(1)).relu())


def partition(client: str) -> TensorDataset:
    """Return one client's digits, from 0 to 1."""
    digits, own = load_digits(), slice(int(client), None, CLIENTS)
    images = F.interpolate(torch.tensor(digits.images[own]).float()[:, None] / 16, scale_factor=2)
    return TensorDataset(images, torch.tensor(digits.target[own]))


def train(net: Net, data: TensorDataset) -> None:
    """Train in place for three epochs."""
    optimiser = torch.optim.SGD(net.parameters(), 0.1)
    for _ in range(3):
        for images, labels in DataLoader(data, 32, shuffle=True):
            optimiser.zero_grad()
            F.cross_entropy(net(2 * images - 1), labels).backward()
            optimiser.step()
