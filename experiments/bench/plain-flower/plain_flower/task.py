"""The model, the data and an eager training loop."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision.models import mobilenet_v2
from torchvision.transforms import Compose, Normalize, ToTensor


class Plain(nn.Module):
    """MobileNetV2, or ZeroFU's two convolutions."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        if config["backbone"] == "mobilenet-v2":
            self.backbone, width = mobilenet_v2(), 1280
            del self.backbone.classifier[-1]
        else:
            width, side = 512, ((config["image-size"] - 4) // 2 - 4) // 2
            self.backbone = nn.Sequential(
                *(nn.Conv2d(config["channels"], 32, 5), nn.ReLU(), nn.MaxPool2d(2)),
                *(nn.Conv2d(32, 64, 5), nn.ReLU(), nn.MaxPool2d(2)),
                *(nn.Flatten(), nn.Linear(64 * side * side, width), nn.ReLU()),
            )
        self.head = nn.Linear(width, config["classes"])

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits."""
        return self.head(self.backbone(images))

    def objective(self, images: Tensor, labels: Tensor, shares: Tensor) -> Tensor:
        """Return the training loss."""
        return F.cross_entropy(self(images), labels)


class Conditioned(Plain):
    """ZeroFU's network, for ten classes."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        self.head = nn.Linear(1024, 10)
        self.embeddings = nn.Parameter(torch.randn(10, 512))
        branches = {
            name: nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.LayerNorm(512))
            for name in ("weight", "bias")
        }
        self.condition = nn.ModuleDict(branches)

    def objective(self, images: Tensor, labels: Tensor, shares: Tensor) -> Tensor:
        """Return the loss of the logits, and of the cosines to the class embeddings."""
        features, table = self.backbone(images), self.embeddings.detach()
        personal, general = (
            F.relu((self.condition["weight"](c) + 1) * features + self.condition["bias"](c))
            for c in (shares @ table, table.mean(dim=0))
        )
        cosines = F.normalize(general) @ F.normalize(self.embeddings).T
        logits = self.head(torch.cat([personal, general], dim=1))
        return F.cross_entropy(logits, labels) + F.cross_entropy(cosines, labels)


class Partition(Dataset[tuple[Tensor, int]]):
    """One client's images, held in memory and transformed one at a time."""

    def __init__(self, file: Path) -> None:
        content = np.load(file)
        self.images = [Image.fromarray(image.squeeze()) for image in content["pixels"]]
        self.labels = content["labels"].tolist()
        self.transform = Compose([ToTensor(), Normalize((0.5,), (0.5,))])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        return self.transform(self.images[row]), self.labels[row]


load_partition = cache(Partition)


def train(net: Plain, data: Partition, epochs: int, batch_size: int, lr: float) -> float:
    """Train in place, and return the mean loss."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    net.to(device).train()
    shares = (torch.tensor(data.labels).bincount(minlength=10) / len(data)).to(device)
    loader = DataLoader(data, batch_size, shuffle=True)
    optimiser = torch.optim.SGD(net.parameters(), lr)
    total = 0.0
    for _ in range(epochs):
        for images, labels in loader:
            loss = net.objective(images.to(device), labels.to(device), shares)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.item()
    return total / (epochs * len(loader))
