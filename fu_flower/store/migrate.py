"""Converts what earlier releases stored. No other module knows their formats.

Each file is upgraded as it is read, so an old folder can be looked at without a write. The first
command that writes to it converts it on disk. That replaces one file at a time, with `run.json`
last, so after a kill or a full disk the folder reads as before, and the next command goes on.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from fu_flower.requests.request import ALIKE
from fu_flower.requests.versions import DataVersion, dump_versions
from fu_flower.store.layout import (
    AUDIT_FILE,
    CLAIMS,
    EXPORTED_CLASSIFIER,
    EXPORTED_DESCRIPTION,
    FORMAT,
    LABELS_FILE,
    LEDGER_FILE,
    LINEAGE_FILE,
    METRICS_FILE,
    ORIGIN_FILE,
    RUN_FILE,
    SENT_ROUNDS,
)
from fu_flower.utils.files import write_bytes, write_json
from fu_flower.utils.hashing import derive_seed, fingerprint
from fu_flower.utils.tensor_files import read_header, write_metadata

Json = dict[str, Any]

_UNRECORDED: Json = {
    "data.task": "auto",
    "data.levels": [],
    "data.missing": [],
    "data.encoding": None,
    "data.decimal": "auto",
    "data.tokens": 128,
    "data.pixel-range": [],
    "data.masks": "skip",
    "data.class-order": [],
    "data.split": "stratified",
    "model.init": "pytorch",
    "model.freeze": [],
    "model.mean": [],
    "model.std": [],
    "train.algorithm": "fedavg",
    "train.server-learning-rate": 1.0,
    "train.server-momentum": 0.0,
    "train.proximal-mu": 0.01,
    "train.eta": 0.01,
    "train.beta-1": 0.9,
    "train.beta-2": 0.99,
    "train.tau": 1e-3,
    "train.schedule": "constant",
    "train.schedule-rounds": None,
    "train.final-lr": 1.0,
    "train.warmup": 0,
    "train.clip": 0.0,
    "train.logit-adjustment": 0.0,
    "train.class-weights": [],
    "train.augment": [],
    "train.keep": "last",
    "audit.canaries": 0,
}
"""The settings that release 0.1.0 did not record, with the values that it worked by."""
_READING: Json = {
    "data.ids": "named",
    "data.alike": "apart",
    "data.zeros": "drop",
    "data.hidden": "use",
    "data.prefix": "",
    "data.accept": ["all"],
}
"""The settings under which data is read as releases up to 0.2.0 read it."""
_DEEP_RANGES = {1: [0, 65535], 2: [0, 4095, 0, 65535, -1024, 3071, -32768, 32767]}
_STAND_IN_SAMPLES = 4000
_UNSEALED_KEY = "ids.key"
_FOLDERS = {"checkpoints", "requests", "references", "history", "comparisons", "originals"}
_FOLDERS |= {"auxiliary", "moments", "ridge", "scaling", "evaluations", "trackers"}
_EXACT_SUMS = ("ridge", "scaling")
"""Two versions of a client's sums in these folders give the erased record. Nothing reads them."""
_DIVIDED = re.compile(r"(.*) (part|without) ([0-9a-f]{8})", re.DOTALL)
_NAMES_CLIENTS = ("No answer from", "Not scored, as they were away")
_DAMAGED = (ValueError, LookupError, TypeError, AttributeError)


def upgraded(path: Path, content: Json) -> Json:
    """Return the content of a JSON file, or the card of a model file, in today's format."""
    if content["format"] == FORMAT:
        return content
    content = content | {"format": FORMAT}
    if "architecture" in content:
        content["architecture"] = _architecture(content["architecture"])
    if path.name == RUN_FILE:
        return _record(path.parent, content)
    if "entries" in content:
        return _ledger(content)
    if "ancestry" in content:
        return _model(path, content)
    if "derives_from" in content:
        content |= dump_versions("derives_from", _versions(path, content["derives_from"]))
    if "rows" in content:
        absences = [text for text in content["limits"] if text.startswith(_NAMES_CLIENTS)]
        content = {"rule": 1} | content | {"absences": absences}
        task = _enclosing_run(path)[1].get("architecture", {}).get("task") or {}
        if task.get("name") in ("table", "text"):
            content["rows"] = [_without_distance(row) for row in content["rows"]]
    return content


def upgraded_line(path: Path, line: Json) -> Json:
    """Return a line of `metrics.jsonl` in today's format."""
    if "divided" in line:
        return line
    return line | dump_versions("clients", _versions(path, line["clients"]))


def convert_run(run: Path) -> None:
    """Convert a run folder on disk, unless it is in today's format. The caller holds its lock."""
    record = _read(run / RUN_FILE)
    if record.get("format") not in range(1, FORMAT):
        return
    for original in sorted(run.glob(f"originals/*/{RUN_FILE}")):
        _dissolve(original.parent, run)
    for path in [path for name in _EXACT_SUMS for path in run.glob(f"{name}/*/*.safetensors")]:
        path.unlink()
    folders = [run / name for name in sorted(_FOLDERS) if (run / name).is_dir()]
    _claim(run, (folder.name for folder in folders))
    if (run / SENT_ROUNDS).is_dir():
        _mark(run / SENT_ROUNDS, "records of trackers", [])
    if (run / METRICS_FILE).exists():
        write_bytes(run / METRICS_FILE, b"".join(_lines(run / METRICS_FILE)))
    for path in sorted(path for folder in folders for path in folder.rglob("*")):
        _convert_file(path)
    for name in (LABELS_FILE, LEDGER_FILE, AUDIT_FILE):
        _convert_file(run / name)
    write_json(run / RUN_FILE, upgraded(run / RUN_FILE, record))


def convert_site(state: Path, client: str) -> None:
    """Convert a client's state folder on disk, unless it is in today's format."""
    for path in state.glob("features/ridge-*"):  # They show the exact means of all clients' rows.
        path.unlink()
    for name in ("decoded", "features"):
        if (state / name).is_dir() and not (state / CLAIMS / name).exists():
            _mark(state / name, f"cached {name}", [client])
            _claim(state, [name])


def unsealed_key(folder: Path) -> str:
    """Return the key for ids of a run or a sweep that still has it in clear, or else ""."""
    path = folder / _UNSEALED_KEY
    return path.read_text("ascii", "replace").strip() if path.is_file() else ""


def drop_unsealed_key(folder: Path) -> None:
    """Delete that key, once it is sealed."""
    (folder / _UNSEALED_KEY).unlink(missing_ok=True)


def _without_distance(row: Json) -> Json:
    """Return an audit's row without its weight distance, which took in the columns' exact means."""
    if row["metrics"].get(name := "weight_distance") is None:
        return row
    return row | {
        "metrics": row["metrics"] | {name: None},
        "intervals": {metric: ends for metric, ends in row["intervals"].items() if metric != name},
        "reasons": row["reasons"] | {name: "It was dropped, as it showed the leaver's numbers."},
    }


def _record(run: Path, record: Json) -> Json:
    tags = {}
    for request in record.get("requests", []):
        for part in request.get("parts", []):
            client = part["id"].removesuffix(f" part {request['tag']}")
            tags[client] = request["tag"]
            part["version"] = vars(DataVersion(client, request["tag"], is_part=True))
        has_ids = any(target["scope"] in ("group", "sample") for target in request["targets"])
        request["everywhere"] = has_ids and request.get("anywhere", False)
        if "zerofu.recipe" in request["settings"]:  # It was recorded only where it took effect.
            request["settings"].setdefault("zerofu.stand-in-samples", _STAND_IN_SAMPLES)
    for client in record["clients"]:
        client["tag"] = tags.get(client["id"], "")
    settings = _UNRECORDED | _READING | record["settings"]
    settings["data.deep-range"] = _DEEP_RANGES[settings.pop("data.reader", 1)]
    if settings.get("forget.method") == "zerofu":  # It was the default, and so was no choice.
        settings["forget.method"] = "auto"
    if settings.get("runtime") == "simulation":  # Likewise.
        settings["runtime"] = "auto"
    is_imported = record.get("imported") or _lacks_first_round(run, record)
    return record | {"settings": settings, "imported": bool(is_imported)}


def _ledger(ledger: Json) -> Json:
    """Return a ledger whose entries knew their first id, present group and decoded content."""
    entries = []
    for name, content, group, label, client, split, is_poisoned in ledger["entries"]:
        history = ({name: 1}, {group: 1}, {ALIKE + content: 1}, {label: 1})
        known = ({key: since for key, since in names.items() if key} for names in history)
        entries.append([name, client, split, *known, 1, 0, 0, is_poisoned])
    shape = {key: value for key, value in ledger["input_spec"].items() if key != "classes"}
    unknown = {"listing": "", "is_as_drawn": False, "are_unique": bool(shape["channels"])}
    kept = {key: ledger[key] for key in ("format", "key_id", "clients", "backdoors")}
    return kept | unknown | {"shape": shape, "entries": entries}


def _lacks_first_round(run: Path, record: Json) -> bool:
    """Return whether a model lacks a first round, though none was purged. It was imported then."""
    if any(request["state"] == "purged" for request in record.get("requests", [])):
        return False
    lines = (_parse(text) for text in _texts(run / METRICS_FILE))
    has_first = any((x.get("folder"), x.get("round")) == ("checkpoints", 1) for x in lines)
    return any(run.glob("checkpoints/round-*")) and not has_first


def _architecture(architecture: Json) -> Json:
    """Return an architecture with the initialisation and the normalisation that it implied."""
    normalisation = {} if architecture.get("task") else {"mean": [0.5], "std": [0.5]}
    return {"init": "pytorch"} | normalisation | architecture


def _model(path: Path, card: Json) -> Json:
    """Return a card with its start, and with the ancestry that was not recorded."""
    ancestry = {*_versions(path, card["ancestry"]), *_inherited(card["architecture"])}
    (run, record), start = _enclosing_run(path), None
    if record:
        start = trained = _first_seed(record, "train", None)
        folder, number, *_ = (*path.relative_to(run).parts, "")
        believed: list[str] = []
        for request in record.get("requests", []) if folder == "requests" else ():
            if int(request["id"]) > int(number) or not request["folder"]:
                break
            lineage = _read(run / request["folder"] / LINEAGE_FILE)
            if request["method"] in ("zerofu", "knot"):
                start = trained
            elif request["method"] == "retrain" or lineage.get("given_original") is False:
                start, believed = _first_seed(record, "forget", request["id"]), []
            # 0.1.0 believed other packages' methods. The leaver helped to choose KNOT's clusters.
            is_clustered = request["settings"].get("knot.clusters", 1) > 1
            if is_clustered or (request["source"] and not lineage):
                believed += [target["client"] for target in request["targets"]]
        ancestry.update(map(DataVersion, believed))
    return card | dump_versions("ancestry", sorted(ancestry)) | {"start": start}


def _inherited(architecture: Json) -> list[DataVersion]:
    """Return the ancestry of pretrained weights that fu-flower had written."""
    path = Path(architecture.get("pretrained") or "")
    with suppress(OSError, *_DAMAGED):
        if path.name == EXPORTED_CLASSIFIER:
            return _versions(path, _read(path.with_name(EXPORTED_DESCRIPTION))["ancestry"])
        return _versions(path, json.loads(read_header(path).metadata["fu"])["ancestry"])
    return []


def _first_seed(record: Json, stage: str, request: str | None) -> int:
    return derive_seed(record["settings"]["seed"], stage, request, 0, "weights")


def _versions(path: Path, names: Iterable[str]) -> list[DataVersion]:
    """Return the versions that these names stood for. A client's id may look like a divided one."""
    matches = {name: _DIVIDED.fullmatch(name) for name in names}
    clients = _enclosing_run(path)[1].get("clients", []) if any(matches.values()) else []
    ids = {client["id"] for client in clients}
    return [
        DataVersion(match[1], match[3], match[2] == "part")
        if match and name not in ids
        else DataVersion(name)
        for name, match in matches.items()
    ]


def _enclosing_run(path: Path) -> tuple[Path, Json]:
    """Return the run that holds a file, with its record as stored. That is empty without a run."""
    run = next((folder for folder in path.parents if (folder / RUN_FILE).is_file()), path)
    return run, _read(run / RUN_FILE)


def _dissolve(original: Path, run: Path) -> None:
    """Give `run` the rounds, label counts and moments of an original that was a run within it."""
    prefix, lines = f"{original.relative_to(run).as_posix()}/", _lines(run / METRICS_FILE)
    if not any(str(_parse(text).get("folder")).startswith(prefix) for text in lines):
        write_bytes(run / METRICS_FILE, b"".join(lines + _lines(original / METRICS_FILE, prefix)))
    labels, held = _read(original / LABELS_FILE), _read(run / LABELS_FILE)
    if labels.get("counts") and not _read(run / RUN_FILE)["architecture"]["conditioned"]:
        counts = labels["counts"] | held.get("counts", {})
        write_json(run / LABELS_FILE, labels | {"derives_from": list(counts), "counts": counts})
    for moments in sorted(original.glob("moments/*")):
        if not (target := run / "moments" / moments.name).exists():
            target.parent.mkdir(exist_ok=True)
            moments.rename(target)
    for name in (LABELS_FILE, METRICS_FILE, RUN_FILE):
        (original / name).unlink(missing_ok=True)


def _convert_file(path: Path) -> None:
    """Write a file in today's format. One that is damaged, or is not fu-flower's, stays."""
    with suppress(*_DAMAGED):
        if path.suffix == ".json" and (content := _read(path))["format"] < FORMAT:
            write_json(path, upgraded(path, content))
        elif path.suffix == ".safetensors" and path.is_file():
            card = json.loads(read_header(path).metadata["fu"])
            if card["format"] < FORMAT:
                write_metadata(path.resolve(), {"fu": json.dumps(upgraded(path, card))})


def _lines(path: Path, prefix: str = "") -> list[bytes]:
    """Return the upgraded lines of a metrics file, with `prefix` before each folder."""
    lines = []
    for text in _texts(path):
        with suppress(*_DAMAGED):
            line = json.loads(text)
            if prefix:  # Trackers know a training by the hash of its first line.
                line = {"id": fingerprint(line)} | line | {"folder": prefix + line["folder"]}
            text = json.dumps(upgraded_line(path, line)).encode()
        lines.append(text + b"\n")
    return lines


def _claim(root: Path, names: Iterable[str]) -> None:
    for name in names:
        write_bytes(root / CLAIMS / name, b"")


def _mark(folder: Path, kind: str, clients: list[str]) -> None:
    origin = {"format": FORMAT, "kind": kind} | dump_versions("derives_from", clients)
    write_json(folder / ORIGIN_FILE, origin)


def _texts(path: Path) -> list[bytes]:
    return path.read_bytes().split(b"\n")[:-1] if path.is_file() else []


def _read(path: Path) -> Json:
    return _parse(path.read_bytes()) if path.is_file() else {}


def _parse(text: bytes) -> Json:
    """Return a JSON object, or an empty one if the text is none."""
    with suppress(ValueError):
        return content if isinstance(content := json.loads(text), dict) else {}
    return {}
