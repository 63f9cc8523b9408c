"""The same ZeroFU training through fu-flower and through a plain Flower app, in one run.

    python experiments/bench/run.py [KEY=VALUE...]

The work is Fashion-MNIST on ten clients at Dirichlet 0.1; `data.limit=10000` suits a CPU.
"""

import json
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np
import tomli_w
import torch
from joblib import cpu_count
from safetensors.torch import load_file, save_file

import fu_flower
from fu_flower.data.holding import Holding
from fu_flower.data.simulated import simulate
from fu_flower.engine import Weights, choose_device
from fu_flower.models import restore
from fu_flower.nodes import Nodes
from fu_flower.progress import Event, listening
from fu_flower.runtime.simulation import new_scratch, running
from fu_flower.settings import Settings, split_arguments
from fu_flower.strategies import FedAvg, Setup, Stage

WORK = {
    "data.source": "fashion-mnist",
    "data.concentration": 0.1,
    "train.rounds": 6,
    "train.epochs": 3,
    "train.batch-size": 32,
    "train.lr": 0.005,
}


@dataclass
class Timing:
    """When a contender began, when each of its rounds ended, and what it made."""

    began: float
    ends: list[float]
    weights: Weights

    @property
    def rounds(self) -> list[float]:
        """The seconds of each round but the first, which belongs to start-up."""
        return [end - start for start, end in pairwise(self.ends)]


def through_fu(values: dict[str, object], out: Path) -> tuple[fu_flower.Run, Timing]:
    """Train with fu-flower on its default runtime, checkpoints and validation included."""
    began, ends = time.time(), []

    def note(event: Event) -> None:
        if event.text == "train" and event.done:
            ends.append(time.time())

    with listening(note):
        run = fu_flower.train(out, values, progress=False)
    return run, Timing(began, ends, run.model().weights)


def through_plain_flower(settings: Settings, folder: Path, resources: str) -> Timing:
    """Train with the plain app, on the partitions and first weights in `folder`."""
    scratch = new_scratch()
    app = Path(shutil.copytree(Path(__file__).with_name("plain-flower"), scratch / "plain-flower"))
    train, clients = settings.train, settings.data.clients
    config = {"folder": str(folder), "clients": clients} | train.model_dump(
        include={"rounds", "epochs", "batch_size", "lr"}
    )
    with (app / "pyproject.toml").open("a") as file:
        file.write("\n[tool.flwr.app.config]\n" + tomli_w.dumps(config))
    began, layout = time.time(), f"num-supernodes={clients} {resources}"
    with running(app, layout, scratch, folder / "plain.log") as supervisor:
        supervisor.wait()
    if not (folder / "ends.json").exists():
        sys.exit((folder / "plain.log").read_text())
    ends = json.loads((folder / "ends.json").read_text())
    (folder / "ends.json").unlink()
    return Timing(began, ends, load_file(folder / "end.safetensors"))


def resource_settings(settings: Settings) -> dict[str, str]:
    """Return the layouts that the plain app is tried with. Its best is the one to beat."""
    if choose_device(settings.device).type == "cuda":
        return {
            f"{n} GPU a client": f"client-resources-num-cpus=1 client-resources-num-gpus={n}"
            for n in (0.1, 0.25)
        }
    return {
        f"{n} core(s) a client": f"client-resources-num-cpus={n}" for n in sorted({1, cpu_count()})
    }


@torch.no_grad()
def accuracy(run: fu_flower.Run, weights: Weights, holdings: dict[str, Holding]) -> float:
    """Score weights on all clients' test splits, each under its own condition."""
    network, hits = restore(run.record.architecture, weights), []
    for client, counts in run.label_counts().items():
        test = holdings[client].read("test")
        batch = {
            "image": torch.from_numpy(test.pixels),
            "shares": torch.tensor(counts) / sum(counts),
        }
        hits.append(network.logits(batch).argmax(dim=1).numpy() == test.labels.codes)
    return float(np.concatenate(hits).mean())


def main(folder: Path) -> None:
    """Run every contender, and print the table."""
    run, ours = through_fu(WORK | split_arguments(sys.argv[1:])[1], folder / "run")
    settings, holdings = run.settings, simulate(run.settings)
    for client, holding in holdings.items():
        train = holding.read("train")
        np.savez(folder / f"{client}.npz", pixels=train.pixels, labels=train.labels.codes)
    first = FedAvg(Setup(run, settings, Nodes(settings), Stage("train"), folder, run.members))
    save_file(first.fresh(run.record.architecture).weights, folder / "start.safetensors")

    timings = {"fu-flower": ours} | {
        f"plain Flower, {name}": through_plain_flower(settings, folder, resources)
        for name, resources in resource_settings(settings).items()
    }
    print("| App | Seconds a round (range) | Ratio | To the end of round 1 | Accuracy |")
    print("|---|---|---|---|---|")
    for name, timing in timings.items():
        rounds = timing.rounds
        print(
            f"| {name} | {median(rounds):.2f} ({min(rounds):.2f} to {max(rounds):.2f}) "
            f"| {median(rounds) / median(ours.rounds):.2f} | {timing.ends[0] - timing.began:.0f} s "
            f"| {accuracy(run, timing.weights, holdings):.1%} |"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        main(Path(work))
