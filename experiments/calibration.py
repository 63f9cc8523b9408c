"""How often the audit's verdict is right, on models whose history is known.

python experiments/calibration.py OUT [FIRST LAST]    run or resume these seeds, and print the table
python experiments/calibration.py                     print it from results/

The rules were set on the seeds 0, 1 and 100 to 105. The default, which is reported, is 200 to 205.
"""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from impostors import Forger
from PIL import Image
from safetensors.torch import save_file
from study import PAPER_TRAINING, Row, load, print_table, save
from torch import nn

import fu_flower
from fu_flower.data.client_dataset import ClientDataset
from fu_flower.data.named import digits
from fu_flower.data.simulated import simulate
from fu_flower.engine import Weights
from fu_flower.settings import Settings

NAME = "calibration"
COMMON = PAPER_TRAINING | {
    "runtime": "inline",
    "engine.cores": 1,
    "model.name": "calibration:small",
    "train.rounds": 15,
    "train.epochs": 1,
    "train.lr": 0.08,
    "train.lr-decay": 0.95,
    "train.momentum": 0.8,
    "forget.method": "retrain",
    "audit.features": 0,
}
LABELS = {"data.clients": 5, "data.concentration": 0.1, "forget.client": "0"}
SKEWS = {
    "labels": LABELS,
    "labels, conditioned": LABELS | {"model.conditioned": True, "train.lr": 0.03},
    "domains": {"data.partition": "domain"},
}
DOMAINS = ("upright", "left", "inverted", "right")
REFERENCES = (3, 8, 1)
"""The first, which is the default, decides whether the original is detectable."""
VERDICTS = ("forgotten", "not-forgotten", "damaged", "inconclusive")


def small(channels: int, size: int) -> nn.Module:
    """A backbone that trains in seconds, since the study trains it hundreds of times."""
    return nn.Sequential(
        *(nn.Conv2d(channels, 16, 4, stride=2), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(16 * (size // 2 - 1) ** 2, 64), nn.ReLU()),
    )


def turned_digits(folder: Path) -> Path:
    """Write the digits as four domains, each turned a quarter further."""
    source = digits()
    for row, label in enumerate(source.labels.codes):
        path = folder / DOMAINS[row % 4] / str(label) / f"{row}.png"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.rot90(source.samples.pixels[row, ..., 0], row % 4)).save(path)
    return folder


def half_kept(out: Path, values: Row) -> Weights:
    """Train afresh on the same data, less half of the leaver's training split."""

    def halved(settings: Settings) -> dict[str, ClientDataset]:
        client_datasets = simulate(settings)
        held = client_datasets[values["forget.client"]]
        less = replace(held, rows=held.rows | {"train": held.rows["train"][::2]})
        return client_datasets | {values["forget.client"]: less}

    if not (run := fu_flower.Run.find(out)) or run.rounds < values["train.rounds"]:
        with patch("fu_flower.clients.node.simulate", halved):
            run = fu_flower.train(out, values | {"seed": values["seed"] + 10_000}, progress=False)
    return run.model().weights


def suspects(out: Path, values: Row) -> tuple[fu_flower.Run, list[Path]]:
    """Train one federation, and save each model that is to be judged as a bare file of weights."""
    run = fu_flower.train(out / "run", values, progress=False)
    run = fu_flower.forget(run, values["forget.client"], progress=False)
    forger, retrained = Forger(run, values["forget.client"]), run.model().weights
    models = {
        "independent retraining": retrained,
        "untouched original": forger.original.weights,
        "scrambled weights": forger.scrambled(),
        "constant predictor": forger.constant(),
        "very high loss on the leaver": forger.high_loss(),
        "classes hidden in the last layer": forger.hidden_classes(retrained),
        "retraining with half the leaver's data": half_kept(out / "half", values),
    }
    if forger.original.architecture.conditioned:
        models["original under another condition"] = forger.other_condition(retrained)
    for name, weights in models.items():
        save_file(weights, out / f"{name}.safetensors")
    return run, [out / f"{name}.safetensors" for name in models]


def measure(out: Path, seeds: range) -> list[Row]:
    """Return the verdicts in each federation, for each number of references."""
    results, turned = [], turned_digits(out / "turned-digits")
    for seed in seeds:
        for skew, own in SKEWS.items():
            for backdoor in (False, True):
                values = COMMON | {"forget.client": DOMAINS[seed % 4]} | own
                values |= {"seed": seed, "data.seed": seed, "audit.backdoor": backdoor}
                values |= {"data.source": turned} if skew == "domains" else {}
                run, files = suspects(out / f"{seed}-{skew}-{backdoor}", values)
                result: Row = {"seed": seed, "skew": skew, "backdoor": backdoor}
                for count in REFERENCES:
                    given = {"audit.retrainings": count}
                    rows = fu_flower.audit(run, given, models=files, progress=False)["rows"]
                    result.setdefault("detectable", any(t["telling"] for t in rows[0]["tests"][1:]))
                    result[str(count)] = {r["id"]: r["verdict"] for r in rows[-len(files) :]}
                print(result, file=sys.stderr, flush=True)
                results.append(result)
    return results


def print_tables(results: list[Row]) -> None:
    """Count the verdicts where a test tells the original from retraining, and where none does."""
    for title, detectable in (("Detectable", True), ("Not detectable", False)):
        chosen = [result for result in results if result["detectable"] == detectable]
        kinds = Counter(r["skew"] + ", backdoor" * r["backdoor"] for r in chosen)
        print(f"{title}: {len(chosen)} federations; {dict(kinds)}\n")
        models = dict.fromkeys(model for result in chosen for model in result["3"])
        print_table(
            ["Model, with 8 / 3 / 1 references", *VERDICTS],
            ([model, *(_counts(chosen, model, v) for v in VERDICTS)] for model in models),
        )


def _counts(results: list[Row], model: str, verdict: str) -> str:
    return " / ".join(
        str(sum(r[k].get(model) == verdict for r in results)) for k in ("8", "3", "1")
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        first, last = map(int, sys.argv[2:] or (200, 205))
        save(NAME, measure(Path(sys.argv[1]).absolute(), range(first, last + 1)))
    print_tables(load(NAME))
