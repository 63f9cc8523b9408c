"""Finding the files that derive from a client, by what each says of itself."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from fu_flower.store.checkpoints import read_card
from fu_flower.store.records import (
    EXPORTED_CLASSIFIER,
    EXPORTED_DESCRIPTION,
    EXPORTED_PROGRAM,
    ORIGIN_FILE,
    read_json,
)
from fu_flower.utils.errors import BadInput


@dataclass(frozen=True)
class Trace:
    """A file or folder that derives from a client. If `partly`, only a part of it does."""

    kind: str
    path: Path
    partly: bool = False


def find_traces(root: Path, clients: Collection[str], keep_hash: str | None = None) -> list[Trace]:
    """Return the models and derived folders below `root`, but for the model with `keep_hash`."""
    wanted, derived = set(clients), []
    traces: list[Trace] = []
    for origin in sorted(root.rglob(ORIGIN_FILE), key=lambda path: (len(path.parts), path)):
        if any(origin.is_relative_to(trace.path) for trace in traces):
            continue
        derived.append(origin.parent)
        content = read_json(origin)
        if wanted & set(content["derives_from"]):
            traces.append(Trace(content["kind"], origin.parent))
    for path in sorted(root.rglob("*.safetensors")):
        if any(path.is_relative_to(folder) for folder in derived):
            continue
        try:
            card = read_card(path)
        except BadInput:
            if path.name.startswith("round-"):
                traces.append(Trace("unfinished files", path))
            continue
        if wanted & set(card.ancestry) and card.hash != keep_hash:
            traces.append(Trace("earlier models", path))
    for path in sorted(root.rglob(EXPORTED_DESCRIPTION)):
        traces += _exported(path, wanted, keep_hash)
    return traces + [Trace("unfinished files", path) for path in sorted(root.rglob(".*.partial"))]


def _exported(description: Path, clients: set[str], keep_hash: str | None) -> list[Trace]:
    """Return an export's files that have no card. The one that tells their ancestry comes last."""
    try:
        told = read_json(description)
    except BadInput:  # It is a user's own file.
        return []
    if not clients & set(told.get("ancestry", ())) or told.get("model_hash") == keep_hash:
        return []
    files = (description.with_name(name) for name in (EXPORTED_PROGRAM, EXPORTED_CLASSIFIER))
    return [Trace("exported files", path) for path in (*files, description) if path.exists()]


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
