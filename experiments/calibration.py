"""How often the audit's verdict is right, on models whose history is known.

python experiments/calibration.py OUT [N...]    run or resume these federations, and print tables
python experiments/calibration.py               print them from results/

The rule was set on seeds below 3000. Each federation here has a seed of its own from 3000 on.
"""

import json
import sys
from collections import Counter
from pathlib import Path

import torch
from calibration_runs import KINDS, Erased, draw, half_kept, retrained, settings_of
from impostors import Averages, Forger
from safetensors.torch import save_file
from study import Row, count_with_interval, load, print_table, save

import fu_flower
from fu_flower.engine import Weights
from fu_flower.settings import Flat
from fu_flower.utils.files import write_json

NAME = "calibration"
FIRST_SEED = 3000
HONEST = "independent retraining"
VERDICTS = ("forgotten", "not-forgotten", "damaged", "inconclusive")
_HALF_WAY = (
    "retraining with half the leaver's data",
    "average of logits",
    "average of probabilities",
)
SHOWN = {HONEST: "True retrainings"} | dict.fromkeys(_HALF_WAY, "Half-way models")


def suspects(
    out: Path, values: Flat, erased: Erased
) -> tuple[fu_flower.Run, dict[str, Path], Averages]:
    """Train one federation, and save each model that is to be judged as a bare file of weights."""
    run = retrained(out / "run", values, erased)
    forger, honest = Forger(run, erased), run.model().weights
    averages = Averages(forger.original, honest)
    half = half_kept(out / "half", values | {"seed": values["seed"] + 10_000}, erased)
    models: dict[str, Weights] = {
        HONEST: honest,
        "untouched original": forger.original.weights,
        "retraining with half the leaver's data": half.model().weights,
        **averages.files,
        "scrambled weights": forger.scrambled(),
        "constant predictor": forger.constant(),
        "very high loss on the leaver": forger.high_loss(),
        **forger.biased(honest),
    }
    if forger.original.architecture.conditioned and erased.scope == "clients":
        models["original under another condition"] = forger.other_condition(honest)
    for name, weights in models.items():
        save_file({k: v.contiguous() for k, v in weights.items()}, out / f"{name}.safetensors")
    return run, {name: out / f"{name}.safetensors" for name in models}, averages


def judge(run: fu_flower.Run, files: dict[str, Path]) -> dict[str, Row]:
    """Return the row that each file gets when it is audited alone, with the default budget.

    The retraining has such an audit. The others share theirs: as the references grow, each keeps
    the verdict at which its own audit would stop.
    """
    alone = fu_flower.audit(run, models=files[HONEST], progress=False)["rows"][-1]
    rows, left = {HONEST: alone}, {name: path for name, path in files.items() if name != HONEST}
    for count in range(run.settings.retrainings, run.settings.max_retrainings + 1):
        given = {"audit.retrainings": count}
        found = fu_flower.audit(run, given, models=list(left.values()), progress=False)["rows"]
        rows |= dict(zip(left, found[-len(left) :], strict=True))
        left = {name: path for name, path in left.items() if _is_open(rows[name])}
        if not left:
            break
    return rows


def _is_open(row: Row) -> bool:
    return row["verdict"] == "inconclusive" and "max-retrainings" in row["reasons"]["verdict"]


def measure(out: Path, kind: str, conditioned: bool, seed: int) -> Row:
    """Return the verdicts in one federation. They are kept in its folder."""
    folder = out / str(seed)
    if not (folder / "rows.json").exists():
        run, files, averages = suspects(folder, *settings_of(kind, conditioned, seed, out))
        with averages.applied():
            write_json(folder / "rows.json", judge(run, files))
        for path in files.values():
            path.unlink()
    rows = json.loads((folder / "rows.json").read_bytes())
    verdicts: dict[str, list[str]] = {}
    for name, row in rows.items():
        verdicts.setdefault(name.partition(" #")[0], []).append(row["verdict"])
    return {
        "kind": kind,
        "conditioned": conditioned,
        "seed": seed,
        "retained_acc": rows["untouched original"]["metrics"]["retained_acc"],
        "references": len(rows[HONEST]["references"]),
        "trace": rows[HONEST]["metrics"]["trace"],
        "reason": rows[HONEST]["reasons"]["verdict"],
        "verdicts": {name: " ".join(each) for name, each in verdicts.items()},
    }


def is_detectable(result: Row) -> bool:
    """Return whether the audit can tell a federation's original from retraining."""
    verdicts = result["verdicts"]
    return verdicts["untouched original"] == "not-forgotten" or verdicts[HONEST] == "forgotten"


def print_tables(results: list[Row]) -> None:
    """Print the federations, and the verdicts where the original is detectable and where not."""
    kinds = {kind: [result for result in results if result["kind"] == kind] for kind in KINDS}
    print_table(
        ["Federations", "Plain", "Conditioned", "Original's retained accuracy", "Set aside"],
        (
            [
                kind,
                sum(not result["conditioned"] for result in own),
                sum(result["conditioned"] for result in own),
                " to ".join(f"{f(r['retained_acc'] for r in own):.0%}" for f in (min, max)),
                sum(not is_detectable(result) for result in own),
            ]
            for kind, own in kinds.items()
            if own
        ),
    )
    detectable = list(filter(is_detectable, results))
    scopes = dict.fromkeys(kind.scope for kind in KINDS.values())
    counts: dict[tuple[str, str], Counter[str]] = {}
    for scope in scopes:
        for result in (r for r in detectable if KINDS[r["kind"]].scope == scope):
            for model, verdicts in result["verdicts"].items():
                row = scope, SHOWN.get(model, "Impostors")
                counts.setdefault(row, Counter()).update(verdicts.split())
    print_table(
        ["Scope", "Model", *(f"`{verdict}`" for verdict in VERDICTS)],
        (
            [
                *row,
                count_with_interval(own["forgotten"], own.total()),
                *map(own.get, VERDICTS[1:], [0] * 3),
            ]
            for row, own in counts.items()
        ),
    )
    for result in results:
        passed = [
            name for name, found in result["verdicts"].items() if "forgotten" in found.split()
        ]
        if passed != [HONEST]:
            print(f"{result['seed']}, {result['kind']}: passed {passed}. {result['reason']}")


if __name__ == "__main__":
    if sys.argv[1:]:
        torch.set_num_threads(1)
        federations, out = draw(FIRST_SEED), Path(sys.argv[1]).absolute()
        chosen = [federations[int(n)] for n in sys.argv[2:]] or federations
        save(NAME, [measure(out, *federation) for federation in chosen])
    print_tables(load(NAME))
