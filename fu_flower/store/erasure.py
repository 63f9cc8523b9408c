"""All that a run folder holds of a client, and how each piece is erased."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from fu_flower.store.checkpoints import read_card
from fu_flower.store.folder import RunFolder
from fu_flower.store.metrics import read_all, write_all
from fu_flower.store.records import REPORT_FILES, read_json
from fu_flower.store.traces import Trace, find_traces, remove
from fu_flower.utils.files import write_json

ERASED = "Erased by `fu purge`."
_OF_THE_LEAVER = ("forgotten_", "confidence", "agreement", "relearned_", "restored_", "asr", "mia_")


def traces_in(run: RunFolder, clients: Collection[str]) -> list[Trace]:
    """Return what derives from `clients` and can be erased, which the current model cannot."""
    current, wanted = run.model_path(), set(clients)
    traces = find_traces(run.path, wanted, read_card(current).hash if current else None)
    if wanted & run.label_counts().keys():
        traces.append(Trace("label counts", run.path / "labels.json", partly=True))
    if any(wanted & set(line["clients"]) for line in read_all(run.path / "metrics.jsonl")):
        traces.append(Trace("metrics of rounds", run.path / "metrics.jsonl", partly=True))
    for path in sorted(run.path.rglob("audit.json")):
        if wanted & set(read_json(path)["derives_from"]):
            traces.append(Trace("figures in audits", path, partly=True))
    if any(t.path == run.path / "audit.json" or t.kind == "comparisons" for t in traces):
        reports = (run.path / name for name in REPORT_FILES)
        traces += [Trace("reports", path) for path in reports if path.exists()]
    if any(client.digest for client in run.record.clients if client.id in wanted):
        traces.append(Trace("hash of its data", run.path / "run.json", partly=True))
        traces += [Trace("logs", path) for path in sorted(run.path.glob("logs/*.log"))]
    return traces


def erase(run: RunFolder, clients: Collection[str], traces: list[Trace]) -> None:
    """Erase `traces`. After an interruption, `traces_in` finds the rest."""
    for trace in traces:
        if not trace.partly:
            remove(trace.path)
    partly = {trace.path for trace in traces if trace.partly}
    if run.path / "labels.json" in partly:
        run.save_label_counts({c: n for c, n in run.label_counts().items() if c not in clients})
    if (metrics := run.path / "metrics.jsonl") in partly:
        write_all(metrics, [x for x in read_all(metrics) if not set(x["clients"]) & set(clients)])
    leavers = [client for client in run.record.clients if client.id in clients]
    for path in partly:
        if path.name == "audit.json":
            _redact(path, clients, {domain for client in leavers for domain in client.domains})
    for client in leavers:
        client.digest = ""
    run.save()


def _redact(path: Path, clients: Collection[str], domains: set[str]) -> None:
    """Take the clients' own figures out of an audit. Its verdicts stay, as the evidence."""
    audit = read_json(path)
    for row in audit["rows"]:
        if set(audit["leavers"]) & set(clients):
            _redact_leaver(row)
        else:
            for key, gone in (("domain_changes", domains), ("client_changes", clients)):
                row[key] = {name: change for name, change in row[key].items() if name not in gone}
    audit["derives_from"] = [client for client in audit["derives_from"] if client not in clients]
    write_json(path, audit)


def _redact_leaver(row: dict[str, Any]) -> None:
    for metric, value in row["metrics"].items():
        if value is not None and metric.startswith(_OF_THE_LEAVER):
            row["metrics"][metric], row["reasons"][metric] = None, ERASED
            row["intervals"].pop(metric, None)
    row["tests"] = []
    if row["basis"] == "measured":
        row["reasons"]["verdict"] = f"Its figures were {ERASED[0].lower()}{ERASED[1:]}"
