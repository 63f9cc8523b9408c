"""FedAvg through pfl-research, in its own environment. The one argument is the config, as JSON."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data import FederatedDataset
from pfl.data.dataset import Dataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.internal.ops.pytorch_ops import get_default_device
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel
from plain_flower.task import Plain
from safetensors.torch import load_file, save_file


class Net(Plain):
    """The plain app's network, with the two methods that pfl calls."""

    def loss(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(self(images), labels.long())

    def metrics(self, images: torch.Tensor, labels: torch.Tensor) -> dict[str, object]:
        """It evaluates nothing, in its favour."""
        return {}


class Clock(TrainingProcessCallback):
    """Notes when each round ends."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def after_central_iteration(self, *_: object, **__: object) -> tuple[bool, Metrics]:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.ends.append(time.time())
        return False, Metrics()


def partition(file: Path) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a client's images, normalised once and kept on the device."""
    content, device = np.load(file), get_default_device()
    images = torch.from_numpy(content["pixels"]).permute(0, 3, 1, 2) / 127.5 - 1
    return images.to(device), torch.from_numpy(content["labels"]).to(device)


def main(config: dict) -> None:
    """Train, and save the weights and the time at which each round ended."""
    folder, clients = Path(config["folder"]), list(range(config["clients"]))
    held, net, clock = [partition(folder / f"{c}.npz") for c in clients], Net(config), Clock()
    net.load_state_dict(load_file(folder / "start.safetensors"))

    def shuffled(client: int) -> Dataset:
        order = torch.randperm(len(held[client][1]))
        return Dataset(tuple(rows[order] for rows in held[client]))

    sizes = {client: len(held[client][1]) for client in clients}
    users = FederatedDataset(shuffled, get_user_sampler("minimize_reuse", clients), sizes)
    cohort = round(config["fraction"] * len(clients))
    FederatedAveraging().run(
        NNAlgorithmParams(config["rounds"], config["rounds"], cohort, None),
        SimulatedBackend(users, users, [WeightByDatapoints()]),
        PyTorchModel(net, torch.optim.SGD, torch.optim.SGD(net.parameters(), lr=1.0)),
        NNTrainHyperParams(
            local_num_epochs=config["epochs"],
            local_learning_rate=config["lr"],
            local_batch_size=config["batch-size"],
        ),
        NNEvalHyperParams(local_batch_size=256),
        [clock],
        send_metrics_to_platform=False,
    )
    if not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0:
        save_file(net.state_dict(), folder / "end.safetensors")
        (folder / "ends.json").write_text(json.dumps(clock.ends))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
