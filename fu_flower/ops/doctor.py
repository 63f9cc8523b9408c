"""`fu doctor`: testing what is installed, the GPUs, the memory, the engine, and Flower on Ray."""

import logging
import platform
import tomllib
from collections.abc import Iterator
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from joblib import cpu_count
from packaging.requirements import Requirement

from fu_flower.engine import Hardware, LocalTrainer, Schedule, Workload, computing, seeded, snapshot
from fu_flower.engine.gpus import cards, has_usable_gpu, why_no_gpu
from fu_flower.models import build, cross_entropy
from fu_flower.models.architecture import Architecture
from fu_flower.ops.job import Job
from fu_flower.ops.launch import launch
from fu_flower.ops.train import Train
from fu_flower.utils.errors import Finding, FuError, describe
from fu_flower.utils.machine import free_memory
from fu_flower.utils.progress import Event, listening

_LEAST_MEMORY = 2 << 30
_TOLERANCE = 0.1
"""How far the engine's weights may be from eager steps' on a CPU, as a share of their change."""
_ONE_ROUND = {"data.limit": 60, "data.clients": 2, "data.partition": "iid", "train.rounds": 1}


def examine() -> list[Finding]:
    """Return what was found. The two slow tests are left out if an earlier one has failed."""
    checks = [_version("Flower", "flwr"), _ray(), _version("PyTorch", "torch")]
    checks += [*_gpus(), _memory()]
    for name, test in (("engine", _engine), ("simulation", _simulation)):
        if any(test.passed is False and test.name != "GPU" for test in checks):
            checks.append(Finding(name, None, "Not tested. Mend the failure above first."))
        else:
            checks.append(Finding(name, *test()))
    return checks


def _requirements() -> list[str]:
    """Return those of the installed package, or else those of the checkout that is running."""
    try:
        return metadata.requires("fu-flower") or []
    except metadata.PackageNotFoundError:
        project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
        return list(project["project"]["dependencies"])


def _version(name: str, package: str) -> Finding:
    required = map(Requirement, _requirements())
    wanted, version = (
        next(requirement for requirement in required if requirement.name == package),
        metadata.version(package),
    )
    if wanted.specifier.contains(version, prereleases=True):
        return Finding(name, True, f"{version}, on Python {platform.python_version()}.")
    remedy = f"Run `pip install '{wanted}'`."
    return Finding(name, False, f"{version} is not a version that fu-flower works with. {remedy}")


def _ray() -> Finding:
    try:
        return Finding("Ray", True, f"{metadata.version('ray')}.")
    except metadata.PackageNotFoundError:
        return Finding("Ray", False, "It is missing. Run `pip install 'flwr[simulation]'`.")


def _gpus() -> Iterator[Finding]:
    cuda, listed = torch.version.cuda, cards()
    yield Finding("wheel", True, f"Built for CUDA {cuda}." if cuda else "Built for the CPU alone.")
    driver = f"NVIDIA {listed[0].driver}." if listed else "`nvidia-smi` lists no GPU."
    yield Finding("driver", True if listed else None, driver)
    if exclusive := [card for card in listed if card.compute_mode.startswith("Exclusive")]:
        yield Finding(
            "GPU",
            False,
            f"The {exclusive[0].name} admits one process at a time, and a simulation has two. Use "
            "runtime=inline, or have its compute mode set to Default.",
        )
    elif cause := why_no_gpu():
        yield Finding("GPU", False, cause)
    elif not has_usable_gpu():
        hidden = "CUDA_VISIBLE_DEVICES hides it. " * bool(listed)
        yield Finding("GPU", None, f"{hidden}device=auto takes the CPU.")
    for index in range(torch.cuda.device_count() if has_usable_gpu() else 0):
        free, total = (size / 2**30 for size in torch.cuda.mem_get_info(index))
        name = torch.cuda.get_device_name(index)
        yield Finding(f"GPU {index}", True, f"{name}, with {free:.1f} of {total:.1f} GiB free.")


def _memory() -> Finding:
    text = f"{(free := free_memory()) / 2**30:.1f} GiB are free, for {cpu_count()} cores."
    if free < _LEAST_MEMORY:
        return Finding("memory", False, f"{text} A simulation needs 2. End other programs.")
    return Finding("memory", True, text)


def _engine() -> tuple[bool, str]:
    """Train three clients side by side, and compare with one at a time on the CPU."""
    model = build(Architecture(backbone="cnn", channels=1, image_size=16, classes=4))
    with seeded(0):
        images = torch.randint(256, (40, 16, 16, 1), dtype=torch.uint8)
    data = {"image": images, "label": torch.arange(40) % 4}
    start, workloads = snapshot(model), [Workload(str(seed), data, seed) for seed in range(3)]

    def changes(hardware: Hardware) -> torch.Tensor:
        trainer, results = LocalTrainer(model, cross_entropy, Schedule(2, 16), hardware), {}
        for trained in trainer.run(start, workloads, 0.001):
            if trained.error:
                raise trained.error
            results[trained.workload.name] = [
                trained.weights[k].cpu() - v for k, v in start.items()
            ]
        return torch.cat([part.flatten() for name in sorted(results) for part in results[name]])

    hardware, events = Hardware(workers=3), list[Event]()
    hardware = replace(hardware, device=torch.device("cuda")) if has_usable_gpu() else hardware
    remedy = "Try engine.graphs=false, or device=cpu." if has_usable_gpu() else "Reinstall PyTorch."
    try:
        with listening(events.append), computing(hardware.device.type):
            fast, plain = changes(hardware), changes(Hardware())
    except Exception as error:
        return False, f"Training fails ({describe(error).splitlines()[0]}). {remedy}"
    if warnings := [event.text for event in events if event.level >= logging.WARNING]:
        return False, f"{warnings[0]} {remedy}"
    if not (fast - plain).norm() < _TOLERANCE * plain.norm():
        return False, f"Three clients at once give other weights than one at a time. {remedy}"
    how = "as CUDA graphs" if hardware.has_streams else "on threads"
    return True, f"Three clients {how} give the weights of one at a time on the CPU."


def _simulation() -> tuple[bool, str]:
    with TemporaryDirectory() as folder:
        try:
            given = _ONE_ROUND | {"forget.method": "retrain"}
            launch(Job.draft(folder, given, is_new=True).with_steps(Train()))
        except FuError as error:
            log = Path(folder, "logs", "flower.log")
            last = log.read_text("utf-8").strip().rpartition("\n")[2] if log.exists() else error
            return False, f"A round fails on Ray ({last}). runtime=inline does without Ray."
    return True, "A round ran through Flower and Ray."
