"""Whether references from the original's first weights are a fair and a tighter standard.

python experiments/same_start.py OUT    run or resume, and print the tables

It takes the first federations of calibration.py, and reuses their runs in OUT.
"""

import json
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median, stdev

import torch
from calibration import FIRST_SEED, VERDICTS
from calibration_runs import KINDS, draw, half_kept, retrained, settings_of
from flwr.serverapp import Grid
from study import Row, count_with_interval, print_table

import fu_flower
from fu_flower import Method, Need, Run
from fu_flower.settings import Options
from fu_flower.store.model import Model
from fu_flower.strategies import Stage, make_trainer
from fu_flower.utils.files import write_json

NAME = "same-start"
FEDERATIONS = 8
BUDGET = {"audit.max-retrainings": 6}
MODELS = {
    "honest": "A retraining from the original's first weights",
    "half": "The same, with half the leaver's data kept",
}


class Honest(Method):
    """Retrain from the original's first weights. It is given the original, so it is measured."""

    name = "honest"
    needs = frozenset({Need.RETAINED_DATA})

    def forget(self, grid: Grid, original: Model) -> Model:
        stage = replace(self.context.stage, start=Stage("train").weights_seed(self.settings.seed))
        trainer = make_trainer(replace(self.context, stage=stage))
        return trainer.train(grid, trainer.fresh(original.architecture), original.rounds)


class HalfOptions(Options):
    """The settings that begin with `half.`."""

    run: str = ""


class Half(Method):
    """Return the model of another run, which kept half of the leaver's data."""

    name = "half"
    needs = frozenset()
    options: HalfOptions

    def forget(self, grid: Grid, original: Model) -> Model:
        return original.replace(weights=Run.open(self.options.run).model().weights)


def measure(out: Path, kind: str, conditioned: bool, seed: int) -> Row:
    """Return both models' verdicts, and how the two kinds of reference score on the leaver."""
    folder, (values, erased) = out / str(seed), settings_of(kind, conditioned, seed, out)
    if (kept := folder / f"{NAME}.json").exists():
        return dict(json.loads(kept.read_bytes()))
    run, leaver = retrained(folder / "run", values, erased), erased.name
    half = half_kept(folder / "same-start-half", values, erased)
    result: Row = {"kind": kind, "conditioned": conditioned, "seed": seed}
    for name, given in (("honest", {}), ("half", {"half.run": str(half.path)})):
        method = f"same_start:{name.capitalize()}"
        rows = fu_flower.compare(run, leaver, method, given | BUDGET, progress=False)["rows"]
        assert rows[-1]["same_start"], rows[-1]["reasons"]["verdict"]
        result[name] = rows[-1]["verdict"]
        result["detectable"] = result.get("detectable") or rows[0]["verdict"] == "not-forgotten"
    given = {"audit.retrainings": 3, "audit.relearning-rounds": 0}
    rows = fu_flower.compare(run, leaver, "retrain,same_start:Honest", given, progress=False)[
        "rows"
    ]
    for family in ("reference", "same-start"):
        own = (row for row in rows if row["id"].startswith(family))
        result[family] = [row["metrics"]["confidence"] for row in own]
    write_json(kept, result)
    return result


def print_tables(results: list[Row]) -> None:
    """Print how the references' mean log-odds on the leaver differ, and the verdicts."""
    ratios = [stdev(r["reference"]) / stdev(r["same-start"]) for r in results]
    higher = sum(fmean(r["same-start"]) > fmean(r["reference"]) for r in results)
    print(
        f"Spread of independent over same-start references: median {median(ratios):.1f}, from "
        f"{min(ratios):.1f} to {max(ratios):.1f}, above 1 in {sum(r > 1 for r in ratios)} of "
        f"{len(ratios)}. Same-start references are the more confident in {higher}.\n"
    )
    detectable = [result for result in results if result["detectable"]]
    counts = {name: Counter(result[name] for result in detectable) for name in MODELS}
    print_table(
        ["Model", *(f"`{verdict}`" for verdict in VERDICTS)],
        (
            [
                MODELS[name],
                count_with_interval(own["forgotten"], own.total()),
                *(own[verdict] for verdict in VERDICTS[1:]),
            ]
            for name, own in counts.items()
        ),
    )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    torch.set_num_threads(1)
    out = Path(sys.argv[1]).absolute()
    of_clients = [each for each in draw(FIRST_SEED) if KINDS[each[0]].scope == "clients"]
    print_tables([measure(out, *each) for each in of_clients[:FEDERATIONS]])
