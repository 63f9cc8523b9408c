"""The same SGD steps through fu-flower, a plain Flower app, pfl-research and BlazeFL."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import numpy as np
import tomli_w
import torch
from baseline import checked_out
from joblib import cpu_count
from safetensors.torch import load_file, save_file
from study import PAPER_TRAINING, print_table
from timing import Timing, ratios, spread, through_fu, timed

from fu_flower import FedAvg, Run, RunFailed
from fu_flower.data.simulated import simulate
from fu_flower.engine import Weights, choose_device, infer
from fu_flower.federation import ClientRouter
from fu_flower.models import restore
from fu_flower.runtime.simulation import new_scratch, running
from fu_flower.runtime.supervisor import free_port
from fu_flower.store.metrics import read_all
from fu_flower.strategies import Stage, StrategyContext
from fu_flower.utils.files import cache_folder

HERE = Path(__file__).parent
PFL = "pfl==0.6.0"
PFL_HOME = cache_folder() / "bench" / PFL
BLAZE = "blazefl[contrib,reproducibility]==3.0.0"
BLAZE_HOME = cache_folder() / "bench" / "blazefl"
_FREE_THREADED = "python3.14t"
ZEROFU: dict[str, object] = PAPER_TRAINING | {
    "data.source": "fashion-mnist",
    "data.concentration": 0.1,
}
ZEROFU |= {"train.rounds": 6, "train.batch-size": 32}
ZEROFU |= {} if torch.cuda.is_available() else {"data.limit": 6000}
FEDAVG = ZEROFU | {"forget.method": "retrain"}
MANY = FEDAVG | {"data.limit": None, "data.clients": 1000, "data.partition": "iid"}
MANY |= {"train.fraction": 0.1, "train.epochs": 1, "train.lr": 0.05, "train.rounds": 8}
MOBILENET = FEDAVG | {"data.source": "pacs", "data.partition": "domain", "data.limit": None}
MOBILENET |= {"model.name": "mobilenet-v2"}
_WANTED_ACCURACY = 0.65
_AGREEMENT = 0.05
"""The contenders shuffle and sample with their own random numbers, so they differ a little."""


def race(work: dict[str, object], values: dict[str, object], folder: Path) -> None:
    """Run every contender from the same partitions and first weights, and print the table."""
    values = dict(values)
    against = str(values.pop("against", "plain,pfl,blazefl"))
    commit = values.pop("baseline", None)
    ours = through_fu(work | values, folder / "run")
    run = Run.open(folder / "run")
    config = hand_over(run, folder)
    results = [("fu-flower", ours, accuracy(run, run.model().weights))]
    if commit:
        timing = through_fu(
            work | values, folder / "earlier", os.environ | checked_out(commit, folder)
        )
        earlier = Run.open(folder / "earlier")
        results.append((str(commit), timing, accuracy(earlier, earlier.model().weights)))
    for name, timing in rivals(run, config, folder, against):
        results.append((name, timing, accuracy(run, load_file(folder / "end.safetensors"))))
    print_table(
        ["Through", "Seconds a round", "Ratio", "To round 1's end", "Peak memory", "Accuracy"],
        (
            [
                name,
                spread(timing.rounds),
                spread(ratios(timing, ours)) if timing is not ours else "",
                f"{timing.start_up:.0f} s",
                f"{timing.memory / 1e9:.1f} GB",
                f"{right:.1%}",
            ]
            for name, timing, right in results
        ),
    )
    if any(abs(right - results[0][2]) > _AGREEMENT for *_, right in results):
        raise RunFailed("The accuracies disagree, so these ratios compare unlike work.")


def to_accuracy(values: dict[str, object], folder: Path) -> None:
    """Time each contender from a cold start until its model validates at `_WANTED_ACCURACY`."""
    work = FEDAVG | {"data.limit": 4000, "train.lr": 0.05, "train.rounds": 8} | values
    timing, run = through_fu(work, folder / "run"), Run.open(folder / "run")
    lines = read_all(run.path / "metrics.jsonl")
    ours = [*(line["val_acc_before"] for line in lines[1:]), lines[-1]["val_acc"]]
    results = {"fu-flower": (timing, ours)}
    timing = through_plain_flower(
        hand_over(run, folder), folder, 1, 0.1 * torch.cuda.is_available()
    )
    files = (folder / f"round-{n + 1}.safetensors" for n in range(len(timing.ends)))
    results["plain Flower"] = timing, [accuracy(run, load_file(f), "validation") for f in files]
    rows = []
    for name, (timing, accuracies) in results.items():
        reached = [n for n, right in enumerate(accuracies) if right >= _WANTED_ACCURACY]
        when = [(n + 1, f"{timing.ends[n] - timing.began:.0f}") for n in reached[:1]]
        rows.append([name, *(when[0] if when else ("never", "")), f"{accuracies[-1]:.1%}"])
    print_table(["Through", f"Rounds to {_WANTED_ACCURACY:.0%}", "Seconds", "At the end"], rows)


def hand_over(run: Run, folder: Path) -> dict[str, object]:
    """Write the run's partitions and first weights for the others, and return their config."""
    settings, shape = run.settings, run.record.architecture
    for number, client_data in enumerate(simulate(settings).values()):
        train = client_data.read("train")
        np.savez(folder / f"{number}.npz", pixels=train.inputs, labels=train.labels.codes)
    first = FedAvg(
        StrategyContext(run, settings, ClientRouter(settings), Stage("train"), folder, run.members)
    )
    save_file(first.fresh(shape).weights, folder / "start.safetensors")
    steps = settings.train.model_dump(include={"rounds", "epochs", "batch_size", "lr", "fraction"})
    network = shape.model_dump(include={"backbone", "classes", "conditioned", "channels"})
    own = {"folder": str(folder), "clients": len(run.members), "image-size": shape.image_size}
    return own | steps | network


def rivals(
    run: Run, config: dict[str, object], folder: Path, against: str
) -> Iterator[tuple[str, Timing]]:
    """Run each rival in each layout that could be its best."""
    has_gpu, cores = choose_device(run.settings.device).type == "cuda", cpu_count()
    if has_gpu:
        layouts = {f"{n} GPU a client": (1, n) for n in (0.1, 0.25)}
    else:
        layouts = {f"{n} core{'s' * (n > 1)} a client": (n, 0.0) for n in sorted({1, cores})}
    for name, (cpus, gpus) in layouts.items() if "plain" in against else ():
        yield f"plain Flower, {name}", through_plain_flower(config, folder, cpus, gpus)
    if config["backbone"] != "cnn" or config["conditioned"]:
        return
    if "pfl" in against:
        for count in [1] if has_gpu else sorted({1, cores}):
            name = f"pfl-research, {count} process{'es' * (count > 1)}"
            yield name, through_pfl(config, folder, count, has_gpu)
    if "blazefl" in against and not (BLAZE_HOME.exists() or shutil.which(_FREE_THREADED)):
        print(f"BlazeFL is left out, as it needs {_FREE_THREADED} on the PATH.\n")
    elif "blazefl" in against:
        for count in sorted({1, cores}):
            name = f"BlazeFL, {count} thread{'s' * (count > 1)}"
            yield name, through_blazefl(config, folder, count, has_gpu)


def plain_app(config: dict[str, object], parent: Path) -> Path:
    """Return a copy of the plain Flower app, with `config` as its run config."""
    app = Path(shutil.copytree(HERE / "plain-flower", parent / "plain-flower"))
    with (app / "pyproject.toml").open("a") as file:
        file.write("\n[tool.flwr.app.config]\n" + tomli_w.dumps(config))
    return app


def through_plain_flower(config: dict[str, object], folder: Path, cpus: int, gpus: float) -> Timing:
    """Train with the plain app, which has a node for each client."""
    scratch = new_scratch()
    app = plain_app(config, scratch)
    resources = f"client-resources-num-cpus={cpus} client-resources-num-gpus={gpus}"
    layout, timing = f"num-supernodes={config['clients']} {resources}", Timing()
    with running(app, layout, scratch, folder / "log") as supervisor:
        return timing.watch(supervisor, folder)


def through_pfl(config: dict[str, object], folder: Path, processes: int, has_gpu: bool) -> Timing:
    """Train with pfl-research. Its processes share the cores."""
    own = {"OMP_NUM_THREADS": str(cpu_count() // processes or 1), "GLOO_SOCKET_IFNAME": "lo"}
    own |= {"PYTHONPATH": str(HERE / "plain-flower")}
    own |= {"PFL_PYTORCH_DEVICE": "cuda:0" if has_gpu else "cpu"}
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    script = [HERE / "pfl_train.py", json.dumps(config)]
    return timed([pfl_python(), *launcher * (processes > 1), *script], folder, os.environ | own)


def pfl_python() -> Path:
    """Install pfl-research into its own environment, which falls back on this one for torch."""
    home = PFL_HOME
    python, packages = home / "bin" / "python", sysconfig.get_path("purelib", vars={"base": home})
    if not Path(packages, "pfl").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        Path(packages, "base.pth").write_text(sysconfig.get_path("purelib"))
        subprocess.run([python, "-m", "pip", "install", "--quiet", PFL], check=True)
    return python


def through_blazefl(config: dict[str, object], folder: Path, threads: int, has_gpu: bool) -> Timing:
    """Train with BlazeFL, on free-threaded Python with our PyTorch. Its threads share the cores."""
    python = BLAZE_HOME / "bin" / "python"
    if not any(BLAZE_HOME.glob("lib/*/site-packages/blazefl")):
        same = (
            f"{name}=={metadata.version(name).partition('+')[0]}"
            for name in ("torch", "torchvision")
        )
        subprocess.run([_FREE_THREADED, "-m", "venv", BLAZE_HOME], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", BLAZE, *same], check=True)
    own = {"OMP_NUM_THREADS": str(cpu_count() // threads or 1), "PYTHON_GIL": "0"}
    own |= {"PYTHONPATH": str(HERE / "plain-flower")}
    config = config | {"threads": threads, "device": "cuda" if has_gpu else "cpu"}
    # safetensors has no wheel for that Python.
    torch.save(load_file(folder / "start.safetensors"), folder / "start.pt")
    timing = timed([python, HERE / "blaze_train.py", json.dumps(config)], folder, os.environ | own)
    save_file(torch.load(folder / "end.pt"), folder / "end.safetensors")
    return timing


def accuracy(run: Run, weights: Weights, split: str = "test") -> float:
    """Score weights on the first 200 members' `split`, each under its own condition."""
    network, hits = restore(run.record.architecture, weights), []
    for client, client_data in list(simulate(run.settings).items())[:200]:
        if client not in run.members or not len(test := client_data.read(split)):
            continue
        counts = np.bincount(client_data.labels("train"), minlength=len(run.record.classes))
        own = {"shares": torch.tensor(counts / counts.sum()).float()}
        images = {"image": torch.from_numpy(test.inputs)}
        logits = infer(lambda b, own=own: network.logits({**b, **own}), images, torch.device("cpu"))
        hits.append(logits.argmax(dim=1).numpy() == test.labels.codes)
    return float(np.concatenate(hits).mean())
