"""Check that the working tree gives the very weights and audits that a commit gives.

    python experiments/same_weights.py [COMMIT] [--cache DIR] [--only NAME ...]

Each side runs every built-in method and some variants on tiny runs, in a process of its own and
through the public API alone. It trains as release 0.1.0 did by default.

Model hashes and verdicts must be equal, and metrics to 12 digits;
times and sizes in bytes may differ. Rounding depends on the CPU, so both sides run here, and a
cache serves one machine. The exit status is 1 on any difference, or on a case that fails on either
side.
"""

import argparse
import hashlib
import io
import json
import math
import os
import shutil
import subprocess
import sys
import tarfile
import traceback
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

Values = dict[str, Any]
Results = dict[str, Values]

SCRIPT = Path(__file__).resolve()
ROOT = SCRIPT.parents[1]
RELEASE = "66fba90"
FAILED = "failed"
COSTS = ("seconds", "bytes", "speed")

METHODS = (
    *("zerofu", "fedsycle", "retrain", "continue", "fedmm", "fedgkt", "fedbadt", "federaser"),
    *("fedrecovery", "knot", "fedkdu", "ewc-sga", "mode", "fedosd", "not", "fedquit", "pga"),
)
SMALL: Values = {
    "runtime": "inline",
    "device": "cpu",
    "data.limit": 300,
    "data.public": 60,
    "data.clients": 5,
    "data.concentration": 0.5,
    "model.name": "fu_flower.testing:backbone",
    "train.rounds": 3,
    "train.epochs": 1,
    "train.batch-size": 8,
    "train.lr": 0.05,
    "audit.retrainings": 1,
    "audit.relearning-rounds": 0,
    "audit.features": 0,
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
    **{f"{m}.recovery-rounds": 2 for m in ("ewc-sga", "fedosd", "not", "fedquit", "pga")},
}
PLAIN: Values = {"forget.method": "retrain"}
TRAININGS: dict[str, Values] = {
    "all": {"train.prepare-for": "all"},
    "plain": PLAIN,
    "sampled": {
        "train.prepare-for": "federaser,fedrecovery,knot",
        "train.fraction": 0.6,
        "train.lr-decay": 0.9,
        "train.momentum": 0.5,
        **PLAIN,
    },
    "backdoor": {"audit.backdoor": True, "audit.backdoor-clients": "1", **PLAIN},
    "domains": {"data.source": "styled-digits", "data.partition": "domain", **PLAIN},
    "video": {"data.source": "clips", "data.frames": 2, "data.public": 0, **PLAIN},
}


@dataclass(frozen=True)
class Case:
    """A request on one of `TRAININGS`. With `then`, training goes on and that client leaves too."""

    method: str
    settings: Values = field(default_factory=dict)
    training: str = "all"
    audit: Values = field(default_factory=dict)
    leavers: tuple[str, ...] = ("1",)
    then: str | None = None
    compared: bool = False


CASES = {name: Case(name) for name in METHODS} | {
    "zerofu-literal": Case("zerofu", {"zerofu.recipe": "literal"}),
    "zerofu-per-client": Case("zerofu", {"zerofu.student": "per-client"}),
    "zerofu-own-original": Case("zerofu", training="plain", compared=True),
    "fedsycle-original": Case("fedsycle", {"fedsycle.start": "original"}, "plain"),
    "fedsycle-clients-only": Case("fedsycle", {"fedsycle.alpha": 1, "fedsycle.weighting": "equal"}),
    "fedsycle-half": Case("fedsycle", {"fedsycle.alpha": 0.5, "fedsycle.content": False}, "plain"),
    "fedsycle-domains": Case("fedsycle", training="domains", leavers=("chalk",)),
    "recovery": Case("zerofu", {"forget.recovery-rounds": 2, "forget.recovery-epochs": 2}),
    "two-leavers": Case("pga", leavers=("1", "2")),
    **{
        f"fraction-{name}": Case(name, training="sampled")
        for name in ("retrain", "federaser", "fedrecovery", "knot", "fedosd", "mode")
    },
    "relearning": Case("not", audit={"audit.relearning-rounds": 1, "audit.features": 24}),
    "three-references": Case("fedquit", training="plain", audit={"audit.retrainings": 3}),
    "backdoor": Case("continue", training="backdoor"),
    "second-request": Case("zerofu", then="3"),
    "second-retraining": Case("retrain", training="plain", then="3"),
    "video": Case("not", training="video"),
}


def write_clips(folder: Path) -> None:
    """Write digits that drift to the right, as lossless videos."""
    import av
    import numpy as np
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


def figures(audit: Values, prefix: str = "") -> Values:
    """Return each row's hash, verdict and metrics, flat."""
    return {
        f"{prefix}{row['id']}: {key}": value
        for row in audit["rows"]
        for key, value in (
            {key: row[key] for key in ("model_hash", "verdict", "basis")} | row["metrics"]
        ).items()
        if not any(word in key for word in COSTS)
    }


def run_case(name: str, folder: Path) -> Values:
    """Carry out one case in `folder`, where cases share their trainings."""
    import fu_flower

    case = CASES[name]
    if not (trained := folder / "trainings" / case.training).exists():
        settings = SMALL | TRAININGS[case.training]
        if case.training == "video":
            write_clips(folder / "clips")
            settings["data.source"] = str(folder / "clips")
        preset = Path(fu_flower.__file__).parents[1] / "experiments" / "paper-training.toml"
        fu_flower.train(
            trained, settings, preset=preset if preset.exists() else None, progress=False
        )
    run = shutil.copytree(trained, folder / name)
    if case.compared:
        found = fu_flower.compare(run, case.leavers, case.method, case.settings, progress=False)
        hashes = {row["id"]: row["model_hash"] for row in found["rows"]}
        if not hashes[case.method]:
            raise RuntimeError(f"{case.method} gave no model.")
        return {"result": hashes[case.method]} | figures(found)
    fu_flower.forget(run, case.leavers, case.method, case.settings, progress=False)
    found = figures(fu_flower.audit(run, case.audit, progress=False))
    if case.then:
        fu_flower.train(run, {"train.rounds": SMALL["train.rounds"] + 2}, progress=False)
        fu_flower.forget(run, case.then, case.method, case.settings, progress=False)
        found |= figures(fu_flower.audit(run, case.audit, progress=False), "second ")
    return {"result": fu_flower.status(run)["model_hash"]} | found


def work(names: list[str], out: Path) -> None:
    """Run cases with the package in the working directory, and write their results to `out`."""
    import fu_flower

    def check_origin() -> None:
        for name, module in list(sys.modules.items()):
            file = name.partition(".")[0] == fu_flower.__name__ and vars(module).get("__file__")
            if file and not Path(file).resolve().is_relative_to(Path.cwd()):
                sys.exit(f"{name} comes from {file}, which is outside {Path.cwd()}.")

    check_origin()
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
            "FLWR_TELEMETRY_ENABLED": "0",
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


def is_same(then: object, now: object) -> bool:
    """A metric's last bit depends on the order of a sum, which differs between processes."""
    if isinstance(then, float) and isinstance(now, float):
        return math.isclose(then, now, rel_tol=1e-12)
    return then == now


def differences(then: Values, now: Values) -> list[str]:
    """Describe each of the commit's figures that is missing or other. New figures are allowed."""
    sides = {"the commit": then, "the working tree": now}
    if failures := [f"{side}: {own[FAILED]}" for side, own in sides.items() if FAILED in own]:
        return failures
    return [
        f"{key}: {value} -> {now.get(key, 'missing')}"
        for key, value in then.items()
        if key not in now or not is_same(value, now[key])
    ]


def main() -> int:
    """Print a line for each case, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("commit", nargs="?", default=RELEASE, help="Default: release 0.1.0.")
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
    found = {name: differences(then[name], now[name]) for name in names}
    print(f"{'case':24}{'commit':14}{'working tree':14}{'figures':>7}")
    for name, lines in found.items():
        hashes = "".join(f"{side[name].get('result', FAILED)[:12]:14}" for side in (then, now))
        print(f"{name:24}{hashes}{len(then[name]):7}  {'DIFFERENT' if lines else 'same'}")
        for line in lines[:5]:
            print(f"    {line}")
    differing = sum(map(bool, found.values()))
    print(f"{differing} of {len(names)} cases differ.")
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main())
