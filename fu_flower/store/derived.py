"""Finds the files that derive from a client, by the origin that each of them records."""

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
class DerivedFile:
    """A file or folder that derives from a client's data.

    Attributes:
        kind: What it holds, in the words that `fu status` and a receipt use.
        path: Where it is.
        partly: Whether only a part of it derives from the client, so that a purge edits it.
    """

    kind: str
    path: Path
    partly: bool = False


def find_derived(
    root: Path, clients: Collection[str], keep_hash: str | None = None
) -> list[DerivedFile]:
    """Return the models, exports and folders below `root` that derive from `clients`.

    The model with `keep_hash` is left out. Unfinished files are included, whoever they derive from.
    """
    wanted, derived = set(clients), []
    found: list[DerivedFile] = []
    for origin in sorted(root.rglob(ORIGIN_FILE), key=lambda path: (len(path.parts), path)):
        if any(origin.is_relative_to(file.path) for file in found):
            continue
        derived.append(origin.parent)
        content = read_json(origin)
        if wanted & set(content["derives_from"]):
            found.append(DerivedFile(content["kind"], origin.parent))
    for path in sorted(root.rglob("*.safetensors")):
        if any(path.is_relative_to(folder) for folder in derived):
            continue
        try:
            card = read_card(path)
        except BadInput:
            if path.name.startswith("round-"):
                found.append(DerivedFile("unfinished files", path))
            continue
        if wanted & set(card.ancestry) and card.hash != keep_hash:
            found.append(DerivedFile("earlier models", path))
    for path in sorted(root.rglob(EXPORTED_DESCRIPTION)):
        found += _exported(path, wanted, keep_hash)
    return found + [
        DerivedFile("unfinished files", path) for path in sorted(root.rglob(".*.partial"))
    ]


def _exported(description: Path, clients: set[str], keep_hash: str | None) -> list[DerivedFile]:
    """Return the files of an export that have no model card, if it derives from `clients`.

    The description records their ancestry, so it comes last and is deleted last.
    """
    try:
        content = read_json(description)
    except BadInput:  # It is a user's own file.
        return []
    if not clients & set(content.get("ancestry", ())) or content.get("model_hash") == keep_hash:
        return []
    files = (description.with_name(name) for name in (EXPORTED_PROGRAM, EXPORTED_CLASSIFIER))
    return [DerivedFile("exported files", path) for path in (*files, description) if path.exists()]


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
