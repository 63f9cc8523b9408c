"""`metrics.jsonl`: one line for each round of each training in the run."""

import json
from pathlib import Path
from typing import Any

from filelock import FileLock

from fu_flower.requests.versions import ErasedData, dump_versions, load_versions
from fu_flower.store import migrate
from fu_flower.store.layout import LOCK_FILE, METRICS_FILE
from fu_flower.utils.files import private_file, write_bytes
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.progress import log

Line = dict[str, Any]
_FIELDS = {"stage": str, "folder": str, "round": int, "clients": list}


class Metrics:
    """The lines of the training whose checkpoints are in `folder`, a path within the run."""

    def __init__(self, run: Path, folder: Path) -> None:
        self._path = run / METRICS_FILE
        self._lock = FileLock(run / "logs" / LOCK_FILE)  # Workers may train side by side.
        self._folder = folder.relative_to(run).as_posix()

    def append(self, line: Line) -> Line:
        """Add a round, whose `clients` are versions of their data, and return its whole line.

        It is written before its checkpoint, so no kept round lacks its line.
        """
        line = line | {"folder": self._folder}
        with self._lock, private_file(self._path).open("a", encoding="utf-8") as file:
            file.write(_text(line))
        return line

    def read(self) -> list[Line]:
        """Return this training's rounds, in order."""
        return [line for line in read_all(self._path) if line["folder"] == self._folder]

    def rewind(self, last_round: int) -> None:
        """Drop the lines of rounds that will be repeated, and a line that a kill cut short."""
        with self._lock:
            if not self._path.exists():
                return
            lines = read_all(self._path)
            kept = [x for x in lines if x["folder"] != self._folder or x["round"] <= last_round]
            write_all(self._path, kept)


def stage_id(first: Line) -> str:
    """Return the id of the training whose first line is `first`.

    That round's duration sets it apart from other runs, and from a training that was discarded.
    """
    return str(first.get("id") or fingerprint(first))


def without_erased(lines: list[Line], erased: ErasedData) -> list[Line]:
    """Return the rounds in which no `erased` data took part. Each training keeps its id."""
    firsts: dict[str, Line] = {}
    kept: list[Line] = []
    for line in lines:
        first = firsts.setdefault(line["folder"], line)
        if not erased.among(line["clients"]):
            keeps_first = not erased.among(first["clients"])
            kept.append(line if keeps_first else line | {"id": stage_id(first)})
    return kept


def read_all(path: Path) -> list[Line]:
    """Return every whole line of a metrics file. A damaged one is left out, with a warning."""
    lines = _parse(path)
    if None in lines:
        log.warning("A line of %s is damaged, so that round's figures are left out.", path)
    return list(filter(None, lines))


def training_seconds(path: Path) -> float:
    """Return how long the rounds of a run's own training took."""
    lines = (line for line in _parse(path) if line and line["stage"] == "train")
    return float(sum(line.get("seconds", 0) for line in lines))


def has_damaged_line(path: Path) -> bool:
    """Return whether a metrics file has a line that cannot be read."""
    return None in _parse(path)


def _parse(path: Path) -> list[Line | None]:
    def parse(text: bytes) -> Line | None:
        try:
            line: Line = json.loads(text)
            if not all(isinstance(line[name], kind) for name, kind in _FIELDS.items()):
                return None
            line = migrate.upgraded_line(path, line)
            line["clients"] = load_versions("clients", line)
            del line["divided"]
            return line
        except (ValueError, KeyError, TypeError):
            return None

    texts = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [parse(text) for text in texts if text.strip()]


def learning_curve(lines: list[Line]) -> dict[int, float]:
    """Return the validation accuracy after each round.

    Clients report it with the next round, so most lines hold the value of the round before.
    """
    curve = {
        line["round"] - 1: line["val_acc_before"] for line in lines if "val_acc_before" in line
    }
    curve |= {line["round"]: line["val_acc"] for line in lines if "val_acc" in line}
    return dict(sorted(curve.items()))


def write_all(path: Path, lines: list[Line]) -> None:
    """Replace a metrics file atomically."""
    write_bytes(path, "".join(map(_text, lines)).encode())


def _text(line: Line) -> str:
    return json.dumps(line | dump_versions("clients", line["clients"]), allow_nan=False) + "\n"
