"""Closed-form training, and a person's request, beside the default SGD on all of Fashion-MNIST."""

from functools import partial
from pathlib import Path

import numpy as np
from growth import cpu
from study import ONE_CORE, node_of, print_table
from timing import spread

import fu_flower
from fu_flower.data.load import Selection, load
from fu_flower.settings import Flat

_IMAGES_A_PERSON = 10
_REQUESTS = 3


def closed_form(values: Flat, folder: Path) -> None:
    """Time both ways of training in CPU seconds of this process, so that no start-up counts."""
    values = ONE_CORE | {"data.concentration": 0.1} | values
    images = load(Selection(str(values.pop("data.source", "fashion-mnist"))))
    order = np.random.default_rng(0).permutation(len(images))
    sources = {}
    for share in (1, 10):
        rows, sources[share] = order[: len(order) // share], folder / f"{share}.npz"
        people = np.arange(len(rows)) // _IMAGES_A_PERSON
        np.savez(sources[share], x=images.inputs[rows], y=images.labels.codes[rows], group=people)
    ridge = values | {"train.algorithm": "ridge"}
    tenth, whole, sgd = (
        measure(folder / name, given | {"data.source": sources[share]}, requests)
        for name, given, share, requests in (
            ("tenth", ridge, 10, _REQUESTS),
            ("whole", ridge, 1, _REQUESTS),
            ("sgd", values, 1, 1),
        )
    )
    measured = {"SGD": sgd, "Closed form": whole, "Closed form, a tenth of the data": tenth}
    print_table(
        ["Training", "CPU seconds to train", "CPU seconds a request"],
        ([name, f"{train:.1f}", spread(requests)] for name, (train, requests) in measured.items()),
    )
    requests = [float(np.median(requests)) for _, requests in (sgd, whole, tenth)]
    print(
        f"Closed form trains {sgd[0] / whole[0]:.1f} times as fast, and forgets "
        f"{requests[0] / requests[1]:.0f} times as fast. Its request takes "
        f"{requests[1] / requests[2]:.2f} times as long as on a tenth of the data.\n"
    )


def measure(out: Path, given: Flat, requests: int) -> tuple[float, list[float]]:
    """Return the seconds to train, and those to forget each of some people who were trained on."""
    fu_flower.inspect_data(given)
    training = cpu(partial(fu_flower.train, out, given, progress=False))
    run = fu_flower.Run.open(out)
    data = node_of(run).client_data(max(run.members, key=lambda c: run.members[c].examples))
    people = data.dataset.metadata["group"].take(data.rows["train"]).present()[:requests]
    forget = partial(fu_flower.forget, out, progress=False)
    return training, [cpu(partial(forget, groups=person)) for person in people]
