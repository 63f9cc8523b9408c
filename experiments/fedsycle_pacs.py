"""FedSycle on PACS: its ablations with `cartoon` leaving, and DI for all four leavers.

python experiments/fedsycle_pacs.py OUT [KEY=VALUE...]    run or resume, and print the tables
python experiments/fedsycle_pacs.py                       print them from results/
"""

import sys
from pathlib import Path
from statistics import fmean

from study import HERE, Row, audited, load, print_table, save

import fu_flower
from fu_flower.audits.server_metrics import first_round_at, learning_curve
from fu_flower.settings import split_arguments
from fu_flower.store.metrics import Metrics, read_all

NAME = "fedsycle-pacs"
LEAVERS = ("cartoon", "art_painting", "photo", "sketch")
ABLATION: dict[str, object] = {"audit.retrainings": 0, "audit.relearning-rounds": 0}
VARIANTS: dict[str, dict[str, object]] = {
    "FedSycle": {},
    "client side only": ABLATION | {"fedsycle.alpha": 1},
    "server side only": ABLATION | {"fedsycle.content": False},
    "frozen encoder and a classifier": ABLATION | {"fedsycle.alpha": 1, "fedsycle.backbone": False},
    "untouched public images": ABLATION | {"fedsycle.paint-from": "untouched-public"},
}
CONTROLS = {
    "original": "original",
    "plain-reference-1": "plain retraining",
    "reference-1": "reference",
}
METRICS = ("retained_acc", "forgotten_acc", "asr", "domain_inconsistency", "rounds_to_converge")
METRICS += tuple(f"{kind}_{n}" for kind in ("image", "real") for n in ("mse", "psnr", "ssim"))


def measure(out: Path, values: dict[str, object]) -> list[Row]:
    """Return the figures of every model. Only `cartoon`'s federation carries the backdoor."""
    results, preset = [], HERE / f"{NAME}.toml"

    def note(leaver: str, model: str, row: Row, **more: object) -> None:
        figures = {metric: row["metrics"][metric] for metric in METRICS}
        figures["di_interval"] = row["intervals"].get("domain_inconsistency")
        results.append(
            {"leaver": leaver, "model": model, **figures, "changes": row["domain_changes"], **more}
        )

    marked = fu_flower.train(out / "marked", values, preset=preset).path
    for name, variant in VARIANTS.items():
        run, (*controls, unlearned) = audited(marked, "cartoon", variant)
        for row in controls if name == "FedSycle" else ():
            note("cartoon", CONTROLS[row["id"]], row)
        note("cartoon", name, unlearned, passes_retraining=passes_retraining(run))
    clean = fu_flower.train(out / "clean", values | {"audit.backdoor": False}, preset=preset).path
    for leaver in LEAVERS[1:]:
        for name in ("FedSycle", "client side only"):
            note(leaver, name, audited(clean, leaver, VARIANTS[name] | ABLATION)[1][-1])
    return results


def passes_retraining(run: fu_flower.Run) -> int | None:
    """Return the first round at which validation accuracy reached plain retraining's last."""
    plain = [x for x in read_all(run.path / "metrics.jsonl") if x["stage"] == "plain-reference"]
    own = Metrics(run.path, run.path / str(run.record.requests[-1].folder) / "rounds").read()
    return first_round_at(learning_curve(own), plain[-1]["val_acc"])


def print_tables(results: list[Row]) -> None:
    """Print the ablations, and each leaver's DI with the changes behind it."""

    def di(row: Row) -> str:
        return "-" if row["domain_inconsistency"] is None else f"{row['domain_inconsistency']:.3f}"

    print_table(
        [
            "Model",
            "Retained",
            "Leaver",
            "ASR",
            "DI",
            "Converged, round",
            "Passes retraining, round",
        ],
        (
            [
                r["model"],
                *(f"{r[m]:.1%}" for m in METRICS[:3]),
                di(r),
                r[METRICS[4]],
                r.get("passes_retraining") or "-",
            ]
            for r in results
            if r["leaver"] == "cartoon"
        ),
    )
    compared = [r for r in results if r["model"] in ("FedSycle", "client side only")]
    print_table(
        ["Leaver", "Model", "Retained", "DI", "Change in points"],
        (
            [
                r["leaver"],
                r["model"],
                f"{r['retained_acc']:.1%}",
                di(r),
                ", ".join(f"{d} {100 * c:+.1f}" for d, c in r["changes"].items()),
            ]
            for r in compared
        ),
    )
    for model in ("FedSycle", "client side only"):
        mean = fmean(r["domain_inconsistency"] for r in compared if r["model"] == model)
        print(f"Mean DI, {model}: {mean:.3f}")


if __name__ == "__main__":
    if sys.argv[1:]:
        save(NAME, measure(Path(sys.argv[1]).absolute(), split_arguments(sys.argv[2:])[1]))
    print_tables(load(NAME))
