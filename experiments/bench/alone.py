"""fu-flower against itself: its options, ten times the work, and a request beside retraining."""

from pathlib import Path

import torch
from rivals import FEDAVG, MANY, ZEROFU, accuracy
from study import print_table
from timing import ratios, spread, through_fu

import fu_flower
from fu_flower import Run
from fu_flower.store.checkpoints import read_card

BASE = FEDAVG | {"data.partition": "iid", "data.limit": 1000, "train.epochs": 1}
TENFOLD: dict[str, dict[str, object]] = {
    "10 clients, 1,000 images, 5 rounds": {},
    "ten times the clients, each as large": {"data.clients": 100, "data.limit": 10_000},
    "ten times the images": {"data.limit": 10_000},
    "ten times the rounds": {"train.rounds": 51},
}
STORED: dict[str, dict[str, object]] = {
    f"{count} clients, updates stored": {
        "data.clients": count,
        "data.limit": 100 * count,
        "train.prepare-for": "pga",
    }
    for count in (30, 300)
}
REQUESTS = (
    "zerofu",
    "zerofu zerofu.rounds=220",
    "zerofu forget.recovery-rounds=1",
    "zerofu forget.recovery-rounds=4 forget.recovery-epochs=1",
    "retrain",
)


def options(values: dict[str, object], folder: Path) -> None:
    """Time the ZeroFU round with each option."""
    tried = ["train.precision=bfloat16", "engine.compile=true"]
    tried += ["engine.deterministic=true", "engine.graphs=false"] * torch.cuda.is_available()
    rows, default = [], None
    for number, option in enumerate(["", *tried]):
        own, out = dict([option.split("=")] if option else []), folder / str(number)
        timing = through_fu(ZEROFU | values | own, out)
        default, run = default or timing, Run.open(out)
        times = spread(timing.rounds), spread(ratios(timing, default)), f"{timing.start_up:.0f} s"
        rows.append([option or "default", *times, f"{accuracy(run, run.model().weights):.1%}"])
    print_table(["Option", "Seconds a round", "Ratio", "To round 1's end", "Accuracy"], rows)


def scaling(values: dict[str, object], folder: Path) -> None:
    """Time the rounds after the first."""
    rows = []
    for series in (TENFOLD, STORED):
        base = None
        for name, more in series.items():
            timing = through_fu(BASE | values | more, folder / str(len(rows)))
            seconds, memory = sum(timing.rounds), f"{timing.server / 1e6:.0f} MB"
            base = base or seconds
            rows.append([name, f"{seconds:.1f}", f"{seconds / base:.1f}", memory])
    print_table(["Work", "Seconds", "Ratio", "The server's peak memory"], rows)


def crowd(values: dict[str, object], folder: Path) -> None:
    """Time 1,000 and 10,000 clients of six images each, of which a tenth train in a round."""
    rows, first = [], None
    for count in (1000, 10_000):
        work = MANY | {"data.clients": count, "data.limit": 6 * count, "train.rounds": 8}
        timing = through_fu(work | values, folder / str(count))
        first = first or timing
        times = spread(timing.rounds), spread(ratios(timing, first), 1), f"{timing.start_up:.0f} s"
        rows.append([f"{count:,}", *times, f"{timing.server / 1e6:.0f} MB"])
    print_table(
        ["Clients", "Seconds a round", "Ratio", "To round 1's end", "The server's peak memory"],
        rows,
    )


def request(values: dict[str, object], folder: Path) -> None:
    """Forget one client of all of Fashion-MNIST, with one student for all who stay."""
    work = ZEROFU | {"data.limit": None, "train.rounds": 8, "zerofu.recipe": "guided"} | values
    run = fu_flower.train(folder / "run", work, progress=False)
    original, rows = run.model().weights, []
    for method, *own in map(str.split, REQUESTS):
        run = fu_flower.forget(
            run, "0", method, dict(v.split("=") for v in own), force=True, progress=False
        )
        seconds = read_card(run.model_path()).seconds
        rows.append(
            [" ".join([method, *own]), seconds, f"{accuracy(run, run.model().weights):.1%}"]
        )
    rows = [[name, f"{s:.0f}", f"{s / rows[-1][1]:.2f}", right] for name, s, right in rows]
    rows.append(["the original", "", "", f"{accuracy(run, original):.1%}"])
    print_table(["Model", "Seconds", "Ratio", "Retained accuracy"], rows)
