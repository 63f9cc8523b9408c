"""Run folders with invented audits, in shapes that would take long to train."""

import html
import json
import re

import numpy as np
from PIL import Image
from safetensors.numpy import save_file

from fu_flower import Run
from fu_flower.models.architecture import Architecture
from fu_flower.reports.evidence import read_evidence
from fu_flower.reports.write import sections_of, write_report
from fu_flower.requests.request import Request, Target
from fu_flower.settings import Settings, as_flat
from fu_flower.store.audit_metrics import METRICS
from fu_flower.store.erasure import derived_from, erase
from fu_flower.store.receipts import read_receipt, write_receipts
from fu_flower.store.records import Client, ModelCard, RunRecord
from fu_flower.utils.files import write_json

HOSTILE = (
    "<b>x</b>",
    "=1+1",
    "$a_b%",
    r"\input{x}",
    "猫と犬",
    r"$\frac{1}$",
    "[2em]*&#~^--",
    '@a,"b"',
    "-2+3",
    "W" * 90,
)


def made_up_run(
    path,
    clients=("0", "1", "2"),
    classes=("cat", "dog"),
    domains=("photo", "sketch"),
    models=("zerofu",),
    references=2,
    plain_references=0,
    layers=4,
    ticket=None,
    rule=2,
):
    """The first client has left. Reference n scores n% on every rate, and every model 50%.

    The first of `models` is the request's result, and the others are files.
    """
    run = _run(path, clients, classes, domains, models[0], ticket)
    random = np.random.default_rng(0)
    retrained = [f"reference-{n + 1}" for n in range(references)]
    plain = [f"plain-reference-{n + 1}" for n in range(plain_references)]
    rows = [_row("original", "original", 0.9, plain or retrained)]
    rows += [_row(name, "reference", n / 100, []) for n, name in enumerate(retrained + plain, 1)]
    rows += [_row(name, "external", 0.5, retrained) for name in models]
    rows[-len(models)]["role"] = "unlearned"
    for row in rows if rule > 1 else ():
        row["metrics"] |= {"trace": row["metrics"]["confidence"], "canary_p": None}
        if row["references"]:
            set_trace(row, 1.0 if row["role"] == "original" else 0.5, "beyond")
    for row in rows[1:]:
        for key, names in {"client_changes": clients[1:], "domain_changes": domains}.items():
            row[key] = dict(zip(names, random.normal(0, 0.05, len(names)), strict=True))
    audit = {
        "format": 1,
        "request": "1",
        "leavers": [clients[0]],
        "margin": 0.05,
        "derives_from": list(clients),
        "limits": ["No backdoor was planted."],
        "seconds": {"training": 200.0, "retraining": 9000.0, "measuring": 3.25},
        "versions": {"fu-flower": "0.1.0"},
        "settings": run.record.settings,
        "details": "details",
        "rows": rows,
    }
    write_json(path / "audit.json", audit | ({"rule": rule} if rule > 1 else {}))
    _write_details(run, [row["id"] for row in rows], layers, random)
    return run


def edit(path, change):
    content = json.loads(path.read_bytes())
    change(content)
    path.write_text(json.dumps(content))


def edit_row(run, at=-1, metrics=(), **values):
    def change(audit):
        audit["rows"][at].update(values)
        audit["rows"][at]["metrics"].update(metrics)

    edit(run.path / "audit.json", change)


def statistic(name, value, outcome, margin=0.3, half_width=0.15):
    return {
        "metric": name,
        "retrained": 0.0,
        "difference": value,
        "interval": [value - half_width, value + half_width],
        "margin": margin,
        "original_difference": 1.0,
        "telling": True,
        "outcome": outcome,
    }


def set_trace(row, value, outcome, half_width=0.15):
    outputs = statistic("outputs", value, outcome, half_width=half_width)
    retained = statistic("retained_acc", 0.01, "within", 0.05, 0.02)
    retained |= {"retrained": 0.49, "original_difference": 0.0, "telling": False}
    row["statistics"] = [retained, outputs, statistic("relearned", 0.1, "within", 0.5)]
    row["metrics"]["trace"], row["intervals"]["trace"] = value, outputs["interval"]


def purge(run):
    """Erase the leaver's files and figures as `fu purge` does. The last site does not confirm."""
    (request,) = run.record.requests
    erase(run, [request], derived_from(run, request))
    request.state = "purged"
    run.save()
    receipt = read_receipt(run, request) | {"purged": "2026-01-07T09:30:00+00:00"}
    receipt["sites"] |= {client.id: {"erased": 0} for client in run.record.clients[:-1]}
    write_receipts(run, [receipt | {"cache_emptied": receipt["purged"]}])


def first_screen(run):
    """Return the text of the report's summary."""
    page = write_report(run).read_text("utf-8")
    summary = page.partition('<section id="verdict">')[2].partition("</section>")[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", "", summary)).split())


def blocks_of(run, section, kind):
    chosen = next(s for s in sections_of(read_evidence(run)) if s.name == section)
    return [block for block in chosen.blocks if isinstance(block, kind)]


def _run(path, clients, classes, domains, method, ticket):
    network = Architecture(backbone="cnn", channels=1, image_size=16, classes=len(classes))
    request = Request(
        id="1",
        received="2026-01-05T10:00:00+00:00",
        applied="2026-01-05T10:20:00+00:00",
        ticket=ticket,
        method=method,
        state="applied",
        targets=[Target(client=clients[0])],
        folder="requests/1/result",
        hash_before=_hash("original"),
        hash_after=_hash(method),
    )
    record = RunRecord(
        version="0.1.0",
        settings=as_flat(Settings()),
        architecture=network,
        classes=list(classes),
        clients=[Client(id=c, examples=40, digest="d", domains=[domains[0]]) for c in clients],
        requests=[request],
    )
    record.clients[0].state = "withdrawn"
    card = ModelCard(architecture=network, ancestry=list(clients), hash=_hash(method))
    (path / request.folder).mkdir(parents=True)
    model = path / request.folder / "model.safetensors"
    save_file({"weight": np.zeros(1)}, model, {"fu": card.model_dump_json()})
    run = Run(path, record)
    run.save()
    return run


def _hash(name):
    return name.encode().hex().ljust(64, "0")


def _row(name, role, value, references):
    test = {
        "metric": "forgotten_acc",
        "retrained": 0.015,
        "difference": value - 0.015,
        "interval": [value - 0.045, value + 0.015],
        "margin": 0.05,
        "original_difference": 0.885,
        "telling": True,
        "outcome": "beyond",
    }
    uninformative = test | {"metric": "mia_auc", "telling": False, "outcome": "unsure"}
    return {
        "id": name,
        "role": role,
        "method": None if role == "original" else name,
        "verdict": "forgotten" if role == "reference" else "not-forgotten",
        "basis": "measured" if references else "by-construction",
        "model_hash": _hash(name),
        "original": "original",
        "references": references,
        "metrics": {name: value for name, metric in METRICS.items() if metric.group != "trace"}
        | {"asr": None},
        "intervals": {"forgotten_acc": [0.9 * value, 1.1 * value]},
        "reasons": {"asr": "Train with `audit.backdoor=true`.", "verdict": f"{name} knows it."},
        "domain_changes": {},
        "client_changes": {},
        "tests": [test, uninformative] if references else [],
    }


def _write_details(run, ids, layers, random):
    classes, steps = len(run.record.classes), np.linspace(0, 1, 20)

    def embedding():
        label = random.integers(classes, size=60)
        x, y = random.normal(size=(2, 60)) + 8 * random.normal(size=(2, classes))[:, label]
        columns = {"x": x, "y": y, "label": label, "leaver": label == 0}
        return {name: column.tolist() for name, column in columns.items()}

    details = {
        "format": 1,
        "labels": {c.id: random.integers(50, size=classes).tolist() for c in run.record.clients},
        "curves": {i: list(enumerate(np.sort(random.random(20)), 1)) for i in ids},
        "roc": {i: {"fpr": list(steps), "tpr": list(steps ** random.uniform(0.4, 1))} for i in ids},
        "layers": {i: {f"block.{n}.conv": random.random() for n in range(layers)} for i in ids},
        "tsne": {i: embedding() for i in ids},
        "contact_sheet": "details/sheet.png",
        "reasons": {},
    }
    write_json(run.path / "details" / "details.json", details)
    Image.linear_gradient("L").resize((96, 32)).save(run.path / "details" / "sheet.png")
