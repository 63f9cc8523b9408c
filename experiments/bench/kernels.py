"""The arithmetic of closed-form training, beside the hardware's own rate and scikit-learn."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from joblib import cpu_count
from sklearn.linear_model import Ridge
from study import print_table
from threadpoolctl import threadpool_limits

from fu_flower import RunFailed
from fu_flower.clients.ridge import batch_size, features_of
from fu_flower.data.load import Selection, load
from fu_flower.engine import Hardware, Weights, choose_device, computing, threads
from fu_flower.models import build
from fu_flower.models.architecture import Architecture, FeatureSpec
from fu_flower.ridge import solve
from fu_flower.ridge.sums import LEVELS, FeatureSums, zeros

_IMAGES, _WIDTH, _PENALTY, _SIDE = 20_000, 3072, 0.03, 2048


def least_seconds(work: Callable[[], object]) -> float:
    """Return the shortest of three times that `work` takes."""
    times = []
    for _ in range(3):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def peak_rate(device: torch.device) -> float:
    """Return the operations a second of a large float32 product, by the fastest library here."""
    side = _SIDE if device.type == "cpu" else 4 * _SIDE
    matrix = torch.randn(side, side, device=device)
    ways = [lambda: (matrix @ matrix)[0, 0].item()]
    if matrix.is_cpu:  # OpenBLAS and oneDNN, beside MKL.
        ways.append(lambda: matrix.numpy() @ matrix.numpy())
        ways.append(lambda: torch._C._nn.mkldnn_linear(matrix.to_mkldnn(), matrix.to_mkldnn()))
    return 2 * side**3 / min(map(least_seconds, ways))


def kernels(values: dict[str, object], folder: Path) -> None:
    """Time the features, the sums and one solve for 20,000 images, on all cores or on the GPU."""
    data = load(Selection(str(values.get("data.source", "fashion-mnist"))))
    images = torch.from_numpy(np.array(data.inputs[:_IMAGES]))
    labels, classes = torch.from_numpy(data.labels.codes[:_IMAGES]), len(data.labels.names)
    hardware = Hardware(choose_device(str(values.get("device", "auto"))), cpu_count())
    shape = {"channels": images.shape[3], "image_size": images.shape[1], "classes": classes}
    spec = FeatureSpec(kind="patches", width=_WIDTH)
    network = hardware.place(build(Architecture(backbone=None, features=spec, **shape)))
    size = batch_size(network.task, hardware)

    def encode() -> torch.Tensor:
        with threads(1):
            return features_of(network, images.split(size), size, hardware)

    def add() -> Weights:
        sums = FeatureSums(zeros(_WIDTH + 1, classes), hardware.device)
        sums.add(rows, labels)
        return sums.total()

    with computing(hardware.device.type), threads(hardware.workers):
        rows, peak = encode(), peak_rate(hardware.device)
        total, patches = add(), network.backbone
        grid, side = patches.pooling.shape
        pooling = 2 * len(patches.filters) * grid * side * (side + grid)
        work = {
            "Features": (patches.filters.numel() * side**2 + pooling, least_seconds(encode)),
            "Sums": (total["gram"].numel() + total["labels"].numel(), least_seconds(add)),
        }
    work["Both"] = tuple(map(sum, zip(*work.values(), strict=True)))
    rates = {name: 2 * products * len(rows) / taken for name, (products, taken) in work.items()}
    print_table(
        ["Work", "Seconds", "10⁹ operations a second", f"Share of {peak / 1e9:,.0f}"],
        ([n, f"{work[n][1]:.2f}", f"{r / 1e9:,.0f}", f"{r / peak:.2f}"] for n, r in rates.items()),
    )
    with computing(hardware.device.type), threads(hardware.workers), threadpool_limits(cpu_count()):
        beside_scikit_learn(rows, labels, add)


def beside_scikit_learn(
    rows: torch.Tensor, labels: torch.Tensor, add: Callable[[], Weights]
) -> None:
    """Time the way from the same features to the same ridge regression."""
    features, one_hot = rows[:, :-1].numpy() / LEVELS, np.eye(labels.max() + 1)[labels]
    alpha, heads = _PENALTY * features.var(axis=0).mean() * len(features), {}

    def ours() -> None:
        heads["fu-flower"] = solve.Fit(solve.Moments.of(add()), _PENALTY).weight

    def theirs(name: str, given: np.ndarray) -> None:
        heads[name] = Ridge(alpha, solver="cholesky").fit(given, one_hot).coef_.T

    times = {"fu-flower": least_seconds(ours)}
    for given in (features, features.astype(np.float32)):
        name = f"scikit-learn, {given.dtype}"
        times[name] = least_seconds(lambda name=name, given=given: theirs(name, given))
    gaps = {
        n: np.linalg.norm(head - heads["fu-flower"]) / np.linalg.norm(head)
        for n, head in heads.items()
    }
    print_table(
        ["Through", "Seconds", "Ratio", "The weights' relative distance"],
        (
            [n, f"{t:.2f}", f"{t / times['fu-flower']:.2f}", f"{gaps[n]:.0e}"]
            for n, t in times.items()
        ),
    )
    if max(gaps.values()) > 0.01:
        raise RunFailed("The weights disagree, so these ratios compare unlike work.")
