"""Check that the working tree gives the very weights and figures that a commit gives.

    python experiments/same_weights.py [COMMIT] [--cache DIR] [--only NAME ...]

Each side runs every built-in method, kind of data and scope of request on tiny runs, in a process
of its own and through the public API alone.

Model hashes, verdicts and the choice of references must be equal, and numbers to 12 digits. Times,
sizes in bytes and sentences may differ. Rounding depends on the CPU, so both sides run here, and a
cache serves one machine. The exit status is 1 on any difference, or on a case that fails on either
side.
"""

import argparse
import csv
import hashlib
import inspect
import io
import json
import logging
import math
import os
import shutil
import subprocess
import sys
import tarfile
import traceback
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

Values = dict[str, Any]
Results = dict[str, Values]
Step = tuple[str, Values]
"""The name of a function of `fu_flower`, and its arguments after the run."""

SCRIPT = Path(__file__).resolve()
ROOT = SCRIPT.parents[1]
COMMIT = "fda0565"
FAILED = "failed"
IGNORED = ("format", "seconds", "bytes", "speed", "reasons", "warnings", "limits")
WORDS = ("the", "film", "was", "very", "fine", "great", "poor", "dull")

FOR_PARTS = (
    *("fedsycle", "retrain", "ridge", "continue", "knot", "ewc-sga", "mode", "fedosd", "not"),
    *("fedquit", "ssd", "salun", "scrub", "neggrad"),
)
DATA_FREE = ("zerofu", "fedmm", "fedgkt", "fedbadt")
FROM_UPDATES = ("federaser", "fedrecovery", "fedkdu", "pga")
SMALL: Values = {
    "runtime": "inline",
    "device": "cpu",
    "data.limit": 240,
    "data.classes": 4,
    "data.public": 60,
    "data.clients": 5,
    "data.concentration": 0.3,
    "model.name": "fu_flower.testing:backbone",
    "train.rounds": 3,
    "train.epochs": 2,
    "train.batch-size": 16,
    "train.lr": 0.3,
    "audit.retrainings": 1,
    "audit.relearning-rounds": 0,
    "audit.features": 0,
    "audit.margin": 0.005,  # A wider one would leave most statistics of such short runs untested.
    "engine.cores": 1,
    "engine.server-threads": 1,
    "zerofu.rounds": 2,
    "zerofu.steps": 2,
    "zerofu.batch-size": 8,
    "fedsycle.compact-steps": 3,
    "fedsycle.sampling-steps": 2,
    "fedsycle.images": 1,
    "fedsycle.centroids": 1,
    "fedmm.batch-size": 8,
    "fedmm.noise-steps": 2,
    "fedmm.steps": 2,
    "fedgkt.threshold": 1,
    "fedosd.rounds": 2,
    "continue.rounds": 2,
    "ewc-sga.fisher-samples": 4,
    **{f"{m}.{key}": 2 for m in ("fedgkt", "fedbadt") for key in ("rounds", "steps")},
    "ssd.selection": 1,
    "prune.share": 0.2,
    "prune.recovery-rounds": 2,
    **{f"{m}.rounds": 2 for m in ("salun", "scrub", "neggrad")},
    **{f"{m}.recovery-rounds": 2 for m in ("ewc-sga", "fedosd", "not", "fedquit", "pga")},
}
ALL: Values = {"train.prepare-for": "all"}
PLAIN: Values = {"forget.method": "retrain"}
FROZEN: Values = {"model.freeze": "0,1"}
PRETRAINED: Values = {"model.weights": "{inputs}/backbone.safetensors"}
CANARIES: Values = {"audit.canaries": 4, "audit.canary-key": "{inputs}/canary.key"}
TABLE: Values = {
    "data.source": "{inputs}/table.csv",
    "data.limit": None,
    "data.classes": None,
    "data.public": 18,
    "model.name": "mlp",
}
TEXT = TABLE | {"data.source": "{inputs}/text.csv", "data.tokens": 8}
TRAININGS: dict[str, Values] = {
    "all": ALL,
    "plain": PLAIN,
    "cnn": {"model.name": "cnn", "data.limit": 150, "train.lr": 0.05},
    "paper": ALL | {"train.lr": 0.05},
    "paper-cnn": {"model.name": "cnn", "data.limit": 150, "train.lr": 0.05},
    "sampled": PLAIN
    | {"train.prepare-for": "federaser,fedrecovery,knot", "train.fraction": 0.6}
    | {"train.lr-decay": 0.9, "train.momentum": 0.5},
    "fedavg": PLAIN | {"train.algorithm": "fedavg", "train.schedule": "step"},
    "fedprox": PLAIN | {"train.algorithm": "fedprox", "train.class-weights": "balanced"},
    "fedadam": PLAIN | {"train.algorithm": "fedadam", "train.warmup": 1},
    "fedyogi": PLAIN | {"train.algorithm": "fedyogi", "train.schedule": "linear"},
    "adamw": PLAIN | {"train.optimiser": "adamw", "train.lr": 0.01, "train.weight-decay": 0.1},
    # At this rate, the best round is not the last.
    "best": {"train.keep": "best", "train.lr": 1.0, "train.schedule": "constant"},
    "augmented": {"train.augment": "crop,shift,rotate,flip,colour,erase"},
    "canaries": CANARIES | {"train.augment": "shift"},
    "backdoor": PLAIN | {"audit.backdoor": True, "audit.backdoor-clients": "1"},
    "domains": PLAIN | {"data.source": "styled-digits", "data.partition": "domain"},
    "video": PLAIN | {"data.source": "{inputs}/clips", "data.frames": 2, "data.public": 0},
    "frozen": FROZEN,
    "pretrained": FROZEN | PRETRAINED,
    "head-only": PLAIN | PRETRAINED | {"model.freeze": "backbone"},
    "imported": PLAIN,
    "imported-frozen": PLAIN | FROZEN | PRETRAINED,
    "table": TABLE | ALL,
    "linear": TABLE | PLAIN | CANARIES | {"model.name": "linear"},
    "shrinking": TABLE | {"data.source": "{inputs}/shrinking.csv", "data.public": 0},
    "text": TEXT | {"model.weights": "hf://{inputs}/encoder"},
    "tuned-text": TEXT | PLAIN | {"model.name": "hf://{inputs}/encoder", "train.lr": 0.01},
}
"""Each training's settings, over `SMALL`. See `start` for those named `paper` and `imported`."""


def forget(method: str, settings: Values | None = None, **targets: object) -> Step:
    """Return a request, by default for client 1."""
    return "forget", {"method": method, "settings": settings, **(targets or {"clients": "1"})}


def compare(*methods: str, references: int = 1, **targets: object) -> Step:
    """Return a comparison, by default for client 1."""
    settings = {"audit.retrainings": references}
    return "compare", {"methods": methods, "settings": settings, **(targets or {"clients": "1"})}


AUDIT: Step = "audit", {}
AUDIT_2: Step = "audit", {"settings": {"audit.retrainings": 2}}
FULL_AUDIT: Step = (
    "audit",
    {"settings": {"audit.retrainings": 3, "audit.relearning-rounds": 1, "audit.features": 24}},
)
GO_ON: Step = "train", {"settings": {"train.rounds": SMALL["train.rounds"] + 2}}
PURGE: Step = "purge", {}
SAMPLES = [f"table.csv:{row}" for row in range(11, 90, 2)]
GROUPS = ["P1-1", "P2-1", "P3-1", "P4-3", "P5-3"]
VARIANTS: dict[str, tuple[str, Values]] = {
    "zerofu-guided": ("zerofu", {"zerofu.recipe": "guided"}),
    "zerofu-literal": ("zerofu", {"zerofu.recipe": "literal"}),
    "zerofu-per-client": ("zerofu", {"zerofu.student": "per-client"}),
    "zerofu-recovery": ("zerofu", {"forget.recovery-rounds": 2, "forget.recovery-epochs": 2}),
    "fedsycle-clients-only": ("fedsycle", {"fedsycle.alpha": 1, "fedsycle.weighting": "equal"}),
    "fedsycle-half": ("fedsycle", {"fedsycle.alpha": 0.5, "fedsycle.content": False}),
    "fedsycle-original": ("fedsycle", {"fedsycle.start": "original"}),
}
SEQUENCES = (
    *(("plain", first, "not") for first in ("retrain", "mode", "ridge")),
    ("plain", "not", "retrain"),
    ("all", "zerofu", "zerofu"),
    ("all", "retrain", "zerofu"),
    ("frozen", "mode", "zerofu"),
    ("pretrained", "retrain", "not"),
)
CASES: dict[str, tuple[str, list[Step]]] = {
    **{m: ("all", [forget(m), AUDIT]) for m in (*FOR_PARTS, *DATA_FREE, *FROM_UPDATES)},
    **{name: ("all", [forget(*variant), AUDIT]) for name, variant in VARIANTS.items()},
    "prune": ("plain", [forget("prune", classes="6"), AUDIT]),
    "two-leavers": ("all", [forget("pga", clients=["1", "2"]), AUDIT]),
    "full-audit": ("plain", [forget("fedquit"), FULL_AUDIT]),
    "full-audit-conditioned": ("all", [forget("zerofu"), FULL_AUDIT]),
    "compare-plain": ("plain", [compare("knot", "zerofu", "not", "fedsycle", references=2)]),
    "compare-applied": ("all", [forget("not"), compare("knot", "retrain", "zerofu")]),
    **{name: (name, [forget("zerofu"), AUDIT]) for name in ("cnn", "paper-cnn", "paper")},
    "paper-baselines": ("paper", [compare(*FROM_UPDATES, "fedmm", "mode", "ewc-sga", "fedsycle")]),
    "sampled": (
        "sampled",
        [compare("retrain", "federaser", "fedrecovery", "knot", "fedosd", "mode")],
    ),
    **{
        name: (name, [GO_ON, forget("continue"), AUDIT])
        for name in ("fedavg", "fedprox", "fedadam", "fedyogi", "adamw", "backdoor", "video")
    },
    **{
        name: (name, [compare("retrain", "not"), forget("zerofu"), GO_ON])
        for name in ("best", "augmented", "canaries")
    },
    "domains": ("domains", [forget("fedsycle", clients="chalk"), AUDIT]),
    **{
        name: (name, [compare("mode", "not", "zerofu", "retrain", "ridge", references=2)])
        for name in ("frozen", "pretrained")
    },
    **{
        f"{name}-{method}": (name, [forget(method), AUDIT_2])
        for name in ("frozen", "pretrained", "imported", "imported-frozen")
        for method in ("mode", "retrain")
    },
    "head-only": ("head-only", [compare("mode", "retrain"), forget("ridge"), AUDIT_2]),
    "table": ("table", [compare(*FOR_PARTS[1:], *DATA_FREE, *FROM_UPDATES), forget("zerofu")]),
    "linear": ("linear", [forget("ridge"), AUDIT_2]),
    "text": ("text", [compare("retrain", "ridge", "not"), forget("zerofu"), AUDIT]),
    "tuned-text": ("tuned-text", [compare("retrain", "ridge"), forget("neggrad"), AUDIT]),
    "class": (
        "all",
        [
            compare(*FOR_PARTS, *DATA_FREE, "prune", classes="6"),
            forget("zerofu", classes="6"),
            AUDIT_2,
        ],
    ),
    "class-at-client": ("table", [forget("salun", classes="ill", clients="1"), AUDIT_2]),
    "group": (
        "table",
        [compare(*FOR_PARTS[1:], groups=GROUPS), forget("retrain", groups=GROUPS), AUDIT_2],
    ),
    "sample": (
        "table",
        [
            compare("ridge", "knot", "ssd", samples=SAMPLES),
            forget("scrub", samples=SAMPLES),
            AUDIT_2,
        ],
    ),
    "missing": (
        "shrinking",
        [compare("ridge", "not", missing=True), forget("retrain", missing=True), AUDIT_2],
    ),
    "group-then-client": (
        "table",
        [forget("not", groups=GROUPS), PURGE, GO_ON, forget("mode"), AUDIT_2],
    ),
    **{
        f"{training}-{first}-{link}-{second}": (
            training,
            [forget(first), *between, forget(second, clients="2"), AUDIT_2],
        )
        for training, first, second in SEQUENCES
        for link, between in {"then": [], "train": [AUDIT_2, GO_ON], "purge": [PURGE]}.items()
    },
}
"""Each case's training, and the steps that follow it."""


def write_clips(folder: Path) -> None:
    """Write digits that drift to the right, as lossless videos."""
    import av
    from sklearn.datasets import load_digits

    digits = load_digits()
    for n, (image, label) in enumerate(zip(digits.images[:120], digits.target, strict=False)):
        pixels = np.kron(image * 15, np.ones((2, 2))).astype(np.uint8)
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        with av.open(str(folder / str(label) / f"{n}.avi"), "w") as box:
            stream = box.add_stream("ffv1", rate=10)
            stream.height, stream.width, stream.pix_fmt = 16, 16, "bgr0"
            for step in range(3):
                frame = np.dstack([np.roll(pixels, step, axis=1)] * 3)
                box.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
            box.mux(stream.encode())


def write_tables(folder: Path) -> None:
    """Write patients with gaps, huge and tiny numbers and categories, and short reviews."""
    rng = np.random.default_rng(0)
    patients: list[list[object]] = [["client", "group", "age", "income", "dose", "ward", "label"]]
    reviews: list[list[object]] = [["client", "review", "label"]]
    for n in range(240):
        dose, income, ward = rng.normal(), rng.normal(), rng.integers(3)
        label = "ill" if dose + income + 2 * (ward == 1) > 0.7 else "well"
        numbers = rng.integers(20, 90) if n % 7 else "", 1e9 + 900 * income, 1e-7 * (5 + dose)
        category = ("east", "Café", "")[ward]
        patients.append([n % 4, f"P{n // 16}-{n % 4}", *numbers, category, label])
        words = [*rng.choice(WORDS[:4], 3), *rng.choice(WORDS[4:6] if dose > 0 else WORDS[6:], 2)]
        reviews.append([n % 4, " ".join(words), "good" if dose > 0 else "bad"])
    for name, rows in {"table": patients, "shrinking": patients, "text": reviews}.items():
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)


def write_networks(folder: Path) -> None:
    """Write random weights for the small backbone, and a BERT of one layer."""
    import torch
    from safetensors.torch import save_file
    from transformers import BertConfig, BertModel, BertTokenizer

    from fu_flower.testing import backbone

    torch.manual_seed(0)
    save_file(backbone(1).state_dict(), folder / "backbone.safetensors")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    BertTokenizer(vocab={t: n for n, t in enumerate(tokens)}).save_pretrained(folder / "encoder")
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    config = BertConfig(vocab_size=len(tokens), num_hidden_layers=1, **sizes)
    BertModel(config).save_pretrained(folder / "encoder")


def fix_key(run: Path) -> None:
    """Give a run a fixed key for ids, since seeds follow from the hashes of groups and samples."""
    try:
        from fu_flower.store.keys import IdKey, SealedKey
    except ImportError:  # The commit keeps its key in clear.
        (run / "ids.key").write_text("0" * 64)
    else:
        SealedKey.sealing(IdKey("0" * 64)).save(run)


def start(training: str, folder: Path) -> Path:
    """Return the run of one of `TRAININGS`, which is made in `folder` on first use."""
    import fu_flower

    if (run := folder / "trainings" / training).exists():
        return run
    settings = {
        key: value.format(inputs=folder / "inputs") if isinstance(value, str) else value
        for key, value in (SMALL | TRAININGS[training]).items()
    }
    run.mkdir(parents=True)
    fix_key(run)
    if training.startswith("imported"):
        source = start("head-only" if "model.freeze" in settings else "plain", folder)
        weights = fu_flower.export(source, folder / "exports" / training)
        fu_flower.import_model(weights, range(5), run, settings, progress=False)
    else:
        preset = "experiments/paper-training.toml" if training.startswith("paper") else None
        fu_flower.train(run, settings, preset=preset, progress=False)
    if training == "shrinking":
        table = Path(settings["data.source"])
        lines = table.read_bytes().splitlines(keepends=True)
        table.write_bytes(b"".join(lines[:20] + lines[50:]))
    return run


def flat(found: object, path: str) -> Values:
    """Return the leaves of `found` by their paths. Rows and tests go by their names."""
    if isinstance(found, list) and found and not isinstance(found[0], str):
        names = [
            item.get("id") or item.get("metric", n) if isinstance(item, dict) else n
            for n, item in enumerate(found)
        ]
        found = {"order": str(names)} | dict(zip(names, found, strict=True))
    if not isinstance(found, dict):
        return {path: found}
    kept = (key for key in found if not any(word in str(key) for word in IGNORED))
    return {leaf: v for key in kept for leaf, v in flat(found[key], f"{path}/{key}").items()}


def run_case(name: str, folder: Path) -> Values:
    """Carry out one case in `folder`, and return the hashes and figures after each step."""
    import fu_flower

    training, steps = CASES[name]
    run = shutil.copytree(start(training, folder), folder / "cases" / name)
    found = {"start/model_hash": fu_flower.status(run)["model_hash"]}
    for n, (function, arguments) in enumerate(steps, 1):
        call = getattr(fu_flower, function)
        forced = {"force": True} if "force" in inspect.signature(call).parameters else {}
        result = call(run, **arguments, **forced, progress=False)
        if function in ("audit", "compare"):
            if lacking := [row["reasons"] for row in result["rows"] if not row["model_hash"]]:
                raise RuntimeError(f"A method gave no model: {lacking[0]['verdict']}")
            found |= flat(result["rows"], f"{n} {function}")
        else:
            found |= flat(fu_flower.evaluate(run, progress=False), f"{n} {function}")
    return found


def work(names: list[str], out: Path) -> None:
    """Run cases with the package in the working directory, and write their results to `out`."""
    import fu_flower

    logging.disable(logging.WARNING)  # Such short runs draw many warnings.

    def check_origin() -> None:
        for name, module in list(sys.modules.items()):
            file = name.partition(".")[0] == fu_flower.__name__ and vars(module).get("__file__")
            if file and not Path(file).resolve().is_relative_to(Path.cwd()):
                sys.exit(f"{name} comes from {file}, which is outside {Path.cwd()}.")

    check_origin()
    inputs = out.parent / "inputs"
    write_clips(inputs / "clips")
    write_tables(inputs)
    write_networks(inputs)
    (inputs / "canary.key").write_text("a fixed key")
    results: Results = {}
    for name in names:
        try:
            results[name] = run_case(name, out.parent)
        except Exception as error:
            traceback.print_exc()
            results[name] = {FAILED: f"{type(error).__name__}: {error}"}
    check_origin()
    out.write_text(json.dumps(results))


def run_side(tree: Path, names: list[str]) -> Results:
    """Return what the code in `tree` makes of the cases."""
    with TemporaryDirectory() as scratch:
        out = Path(scratch, "results.json")
        environment = os.environ | {
            "PYTHONPATH": str(tree),
            "FU_CACHE": str(Path(scratch, "cache")),
            "FU_ID_KEY": str(Path(scratch, "ids.key")),
            "FLWR_TELEMETRY_ENABLED": "0",
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
            **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
        }
        command = [sys.executable, "-P", str(SCRIPT), "--work", str(out), "--only", *names]
        subprocess.run(command, cwd=tree, env=environment, check=True)
        results: Results = json.loads(out.read_text())
        return results


def git(*arguments: str) -> bytes:
    """Return the output of git in this repository."""
    return subprocess.check_output(["git", *arguments], cwd=ROOT)


def commit_side(commit: str, names: list[str], cache: Path | None) -> Results:
    """Return the commit's results, computing those that `cache` lacks."""
    commit = git("rev-parse", "--verify", f"{commit}^{{commit}}").decode().strip()
    key = hashlib.sha256(SCRIPT.read_bytes() + version("torch").encode()).hexdigest()
    file = cache and cache / f"{commit[:12]}-{key[:12]}.json"
    results: Results = json.loads(file.read_text()) if file and file.exists() else {}
    if missing := [name for name in names if name not in results or FAILED in results[name]]:
        print(f"Running {len(missing)} cases at {commit[:7]}", file=sys.stderr)
        with TemporaryDirectory() as tree:
            with tarfile.open(fileobj=io.BytesIO(git("archive", commit))) as archive:
                archive.extractall(tree, filter="data")
            results |= run_side(Path(tree), missing)
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(results))
    return results


def gap(then: object, now: object) -> float:
    """Return the relative difference of two numbers, and for other values 0 or infinity."""
    if then == now:
        return 0
    if not (isinstance(then, int | float) and isinstance(now, int | float)):
        return math.inf
    # The order of a sum differs between processes, so a zero may come out as 1e-17.
    return abs(then - now) / max(abs(then), abs(now)) if abs(then - now) > 1e-14 else 0


def differences(then: Values, now: Values) -> tuple[list[str], dict[str, float]]:
    """Return the hashes that differ, and the gap of each figure that does. New ones are allowed."""
    gaps = {key: gap(value, now.get(key, "missing")) for key, value in then.items()}
    differing = {key: size for key, size in gaps.items() if not size <= 1e-12}
    hashes = [key for key in differing if key.endswith("model_hash")]
    return hashes, {key: size for key, size in differing.items() if key not in hashes}


def print_case(name: str, then: Values, now: Values) -> tuple[bool, bool, bool]:
    """Print how a case differs, and return whether it failed, and whether hashes and figures do."""
    if FAILED in then or FAILED in now:
        print(f"{name:32}FAILED at the commit: {then.get(FAILED)}; here: {now.get(FAILED)}")
        return True, False, False
    hashes, figures = differences(then, now)
    models = sum(key.endswith("model_hash") for key in then)
    numbers = {key: size for key, size in figures.items() if math.isfinite(size)}
    largest = sorted(numbers, key=numbers.__getitem__, reverse=True)
    counts = f"{len(hashes):4} of {models:<4}{len(figures):6} of {len(then) - models:<6}"
    print(f"{name:32}{counts}" + (f"{numbers[largest[0]]:10.1e}" if largest else ""))
    for key in (*hashes[:3], *[key for key in figures if key not in numbers][:3], *largest[:2]):
        print(f"    {key}: {then[key]!s:.40} -> {now.get(key, 'missing')!s:.40}")
    return False, bool(hashes), bool(figures)


def main() -> int:
    """Print a line for each case, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("commit", nargs="?", default=COMMIT, help=f"Default: {COMMIT}.")
    parser.add_argument("--cache", type=Path, metavar="DIR", help="Keep the commit's side here.")
    parser.add_argument("--only", nargs="+", choices=CASES, metavar="NAME", help=", ".join(CASES))
    parser.add_argument("--work", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    names = list(dict.fromkeys(given.only or CASES))
    if given.work:
        work(names, given.work)
        return 0

    then = commit_side(given.commit, names, given.cache)
    print(f"Running {len(names)} cases in {ROOT}", file=sys.stderr)
    now = run_side(ROOT, names)
    print(f"{'case':32}{'other hashes':14}{'other figures':16}largest relative difference")
    outcomes = [print_case(name, then[name], now[name]) for name in names]
    failed, hashes, figures = map(sum, zip(*outcomes, strict=True))
    print(f"Of {len(names)} cases, {failed} fail, {hashes} differ in hashes, {figures} in figures.")
    return int(any((failed, hashes, figures)))


if __name__ == "__main__":
    sys.exit(main())
