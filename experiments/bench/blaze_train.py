"""FedAvg through BlazeFL's threads, in its own environment. The argument is the config, as JSON."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from blazefl.contrib import FedAvgBaseServerHandler, FedAvgThreadPoolClientTrainer
from plain_flower.task import Plain
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset


class Task:
    """Gives BlazeFL its networks and data. In its favour, a batch is one look-up on the device."""

    def __init__(self, config: dict, device: str) -> None:
        self.config, self.held = config, []
        for client in range(config["clients"]):
            content = np.load(Path(config["folder"], f"{client}.npz"))
            images = torch.from_numpy(content["pixels"]).permute(0, 3, 1, 2) / 127.5 - 1
            labels = torch.from_numpy(content["labels"])
            self.held.append(TensorDataset(images.to(device), labels.to(device)))

    def select_model(self, model_name: str) -> Plain:
        return Plain(self.config)

    def get_dataloader(
        self, type_: str, cid: int, batch_size: int, generator: torch.Generator
    ) -> DataLoader:
        order = RandomSampler(self.held[cid], generator=generator)
        return DataLoader(self.held[cid], None, sampler=BatchSampler(order, batch_size, False))

    def set_dataset(self, **_: object) -> None:
        """Keep nothing, as training changes no data."""


def main(config: dict) -> None:
    """Train, and save the weights and the time at which each round ended."""
    folder, device, ends = Path(config["folder"]), config["device"], []
    task = Task(config, device)
    common = {"model_selector": task, "model_name": "plain", "dataset": task, "seed": 0}
    common |= {"device": device, "num_clients": config["clients"]}
    common |= {"batch_size": config["batch-size"]}
    server = FedAvgBaseServerHandler(
        global_round=config["rounds"], sample_ratio=config["fraction"], **common
    )
    clients = FedAvgThreadPoolClientTrainer(
        epochs=config["epochs"], lr=config["lr"], num_parallels=config["threads"], **common
    )
    server.model.load_state_dict(torch.load(folder / "start.pt"))
    while not server.is_stopped():
        longest_first = sorted(server.sample_clients(), key=lambda c: -len(task.held[c]))
        clients.local_process(server.downlink_package(), longest_first)
        for update in clients.uplink_package():
            server.load(update)
        ends.append(time.time())
    torch.save(server.model.cpu().state_dict(), folder / "end.pt")
    (folder / "ends.json").write_text(json.dumps(ends))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
