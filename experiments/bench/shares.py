"""Where a round's time goes on one core, by PyTorch's profiler."""

import re
import time
from collections import Counter
from pathlib import Path

import torch
from rivals import MANY, ZEROFU
from study import print_table

import fu_flower
from fu_flower.utils.progress import Event, listening

KINDS = {
    "Convolutions": "conv",
    "Matrix products": "mm|linear",
    "Pooling": "pool",
    "The optimiser": "sgd",
    "Other kernels, copies and sums": "",
}


def shares_of(values: dict[str, object], out: Path) -> list[float]:
    """Return each kind's share of the second round, and last that of Python and files."""
    profiler, clock = torch.profiler.profile(), {}

    def switch(event: Event) -> None:
        if event.text == "train" and event.done == 1:
            profiler.start()
            clock["began"] = time.perf_counter()
        elif event.text == "train" and event.done == 2:
            clock["seconds"] = time.perf_counter() - clock["began"]
            profiler.stop()

    one_core = {"runtime": "inline", "device": "cpu", "engine.cores": 1, "train.rounds": 3}
    with listening(switch):
        fu_flower.train(out, values | one_core, progress=False)
    spent: Counter[str] = Counter()
    for event in profiler.key_averages():
        kinds = (kind for kind, word in KINDS.items() if re.search(word, event.key))
        if event.key.startswith(("aten::", "mkldnn::")):
            spent[next(kinds)] += event.self_cpu_time_total / 1e6 / clock["seconds"]
    return [*(spent[kind] for kind in KINDS), 1 - spent.total()]


def profile(values: dict[str, object], folder: Path) -> None:
    """Profile the ZeroFU round, and that of many small clients."""
    works = {"ZeroFU": ZEROFU | {"train.epochs": 1}, "1,000 clients": MANY}
    found = (
        [name, *(f"{s:.0%}" for s in shares_of(w | values, folder / name))]
        for name, w in works.items()
    )
    print_table(["Round", *KINDS, "Python and files"], list(found))
