"""How the bookkeeping grows with a run's requests and a table's rows, in CPU seconds."""

import csv
import random
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from study import ONE_CORE, print_table

import fu_flower
from fu_flower.requests.request import Part, Request, Target
from fu_flower.requests.versions import DataVersion
from fu_flower.store.audit_schema import Audit
from fu_flower.store.layout import AUDIT_FILE, MODEL_FILE
from fu_flower.store.metrics import Metrics
from fu_flower.store.model import Model
from fu_flower.utils.hashing import fingerprint

SITES = ("north", "south", "west")
REQUESTS, ROWS = 30, 10_000
TRAINING = ONE_CORE | {"train.rounds": 2, "train.epochs": 1, "train.batch-size": 1024}
TRAINING |= {"forget.method": "retrain", "audit.retrainings": 0, "audit.features": 0}
Table = list[dict[str, object]]


def growth(values: dict[str, object], folder: Path) -> None:
    """Time each work at two sizes. `requests=N` and `rows=N` set the smaller ones."""
    _measure(TRAINING | values, folder)


def _measure(settings: dict[str, object], folder: Path) -> None:
    few, rows = int(str(settings.pop("requests", REQUESTS))), int(str(settings.pop("rows", ROWS)))
    first = run_with_a_request(settings, folder)
    fu_flower.purge(shutil.copytree(first, folder / "warm"), progress=False)  # This imports all.
    runs = [with_requests(first, count) for count in (few, 10 * few)]
    times = {
        f"`fu status`, {few:,} requests": [cpu(partial(fu_flower.status, run)) for run in runs],
        f"`fu purge`, {few:,} requests": [
            cpu(partial(fu_flower.purge, run, progress=False)) for run in runs
        ],
        f"`fu evaluate`, {rows:,} re-sorted rows": [
            after_sorting(settings, folder / f"rows-{count}", count) for count in (rows, 10 * rows)
        ],
    }
    print_table(
        ["Work", "CPU seconds", "At ten times the size", "Ratio"],
        ([name, f"{a:.2f}", f"{b:.2f}", f"{b / a:.1f}"] for name, (a, b) in times.items()),
    )


def cpu(work: Callable[[], object]) -> float:
    """Return the CPU seconds that `work` takes in this process."""
    began = time.process_time()
    work()
    return time.process_time() - began


def table(count: int) -> Table:
    """Return rows of which most have many equals."""
    draw = random.Random(0)
    return [
        {"site": SITES[len(SITES) * n // count], "label": draw.choice("pq")}
        | {column: draw.randrange(2) for column in "ab"}
        for n in range(count)
    ]


def save(path: Path, rows: Table) -> str:
    """Write a CSV file, and return its path."""
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return str(path)


def after_sorting(settings: dict[str, object], folder: Path, count: int) -> float:
    """Return the time of the first command after a trained run's table was re-sorted."""
    rows, path = table(count), folder / "table.csv"
    data = {"data.source": save(path, rows), "data.columns": "client:site"}
    run = fu_flower.train(folder / "run", settings | data, progress=False)
    save(path, rows[count // 2 :] + rows[: count // 2])
    return cpu(partial(fu_flower.evaluate, run, progress=False))


def run_with_a_request(settings: dict[str, object], folder: Path) -> Path:
    """Return a run in which one person is forgotten by retraining, and that is audited."""
    rows = [row | {"patient": f"P{n}"} for n, row in enumerate(table(120))]
    data = {"data.source": save(folder / "people.csv", rows)}
    data["data.columns"] = "client:site,group:patient"
    run = fu_flower.train(folder / "run", settings | data, progress=False)
    fu_flower.audit(fu_flower.forget(run, groups="P0", progress=False), progress=False)
    return run.path


def with_requests(first: Path, count: int) -> Path:
    """Return a copy of the run `first` with `count` requests. The others imitate its one."""
    run = fu_flower.Run.open(shutil.copytree(first, first.with_name(f"requests-{count}")))
    (real,) = run.record.requests
    source = run.result_path(real).parent
    for number in range(2, count + 1):
        site, tag = SITES[number % len(SITES)], fingerprint(number)[:8]
        changes = {
            "id": str(number),
            "tag": tag,
            "folder": f"requests/{number}/{source.name}",
            "targets": [Target(client=site, scope="group", ids=(fingerprint(tag),))],
            "parts": [Part(version=DataVersion(site, tag, is_part=True))],
        }
        run.record.requests.append(request := real.model_copy(update=changes))
        next(client for client in run.record.clients if client.id == site).tag = tag
        _imitate_files(run, request, source)
    run.save()
    return run.path


def _imitate_files(run: fu_flower.Run, request: Request, source: Path) -> None:
    """Give `request` the models, rounds, log and audit in `source`, with sources of its own."""
    folder = shutil.copytree(source, run.result_path(request).parent)
    sources = run.record.sources(SITES)
    for path in [folder / MODEL_FILE, *folder.glob("rounds/round-*.safetensors")]:
        model = Model.load(path)
        weights = {k: v + int(request.id) if "bias" in k else v for k, v in model.weights.items()}
        model.replace(weights=weights, ancestry=sources).save(path)
    for number in (1, 2):
        line = {"stage": "forget", "round": number, "clients": sources}
        Metrics(run.path, folder / "rounds").append(line)
    (run.path / "logs" / f"{request.id}.log").touch()
    audit = Audit.read(folder / AUDIT_FILE)
    audit.leavers, audit.derives_from = [*request.to_forget], [*request.to_forget, *sources]
    audit.write(folder / AUDIT_FILE)
    run.store.record(folder / "details", "details of audits", audit.derives_from)
