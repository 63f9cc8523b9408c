"""Finds the files that derive from some data, by the origin that each of them records."""

import os
import shutil
from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import cached_property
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

_OWN_FOLDERS = {"checkpoints", "requests", "references", "history", "comparisons", "originals"}
_OWN_FOLDERS |= {"auxiliary", "moments", "ridge", "evaluations"}
"""Only fu-flower writes below these folders of a run, so a purge follows the links in them."""
_WITH_ORIGIN = (
    *("history", "comparisons/*", "originals/*", "auxiliary/*", "moments/*", "ridge/*"),
    *("evaluations/*", "requests/*/*/details", "requests/*/*/generated", "trackers/*"),
)
"""The folders that always record their origin. Without that record they may derive from anyone."""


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


class Inventory:
    """Lists the files below `root`, which is a run folder or a site's state folder.

    Attributes:
        files: Every file, in order.
        unsearched: The links to folders elsewhere that are a user's own, and are not followed.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files: list[Path] = []
        self.unsearched: list[Path] = []
        for folder, folders, names in os.walk(root, followlinks=True):
            folders[:] = [name for name in folders if self._enters(Path(folder, name))]
            self.files += [Path(folder, name) for name in names]
        self.files.sort()

    def derived(self, erased: Container[str], keep_hash: str | None = None) -> list[DerivedFile]:
        """Return the models, exports and folders that derive from the `erased` data.

        The model with `keep_hash` is left out. Files whose origin is lost are included.
        """

        def is_derived(names: Iterable[str]) -> bool:
            return any(name in erased for name in names)

        found: list[DerivedFile] = []
        for folder, (kind, sources) in self._origins.items():
            is_inside = any(folder.is_relative_to(file.path) for file in found)
            if not is_inside and (sources is None or is_derived(sources)):
                found.append(DerivedFile(kind, folder))
        for path in self._outside_of_origins(".safetensors"):
            try:
                card = read_card(path, whole=False)
            except BadInput:
                if self._is_own(path) or path.name.startswith("round-"):
                    found.append(DerivedFile("unfinished files", path))
                continue
            if is_derived(card.ancestry) and card.hash != keep_hash:
                found.append(DerivedFile("earlier models", path))
        for description in (path for path in self.files if path.name == EXPORTED_DESCRIPTION):
            found += _exported(description, erased, keep_hash)
        partial = (path for path in self.files if path.match(".*.partial"))
        return found + [DerivedFile("unfinished files", path) for path in partial]

    def unknown_models(self) -> list[Path]:
        """Return the files of weights that a user put here, and that name no ancestry."""
        unknown = []
        for path in self._outside_of_origins(".safetensors", ".pt", ".pth", ".pt2", ".ckpt"):
            try:
                read_card(path, whole=False)
            except BadInput:
                unknown += [] if path.with_name(EXPORTED_DESCRIPTION).exists() else [path]
        return unknown

    def erase(self, path: Path) -> None:
        """Delete a file or a folder, with what its links lead to if it is one of ours.

        A folder's record of its origin goes last, so that an interruption leaves it in place.
        """
        is_followed = self._is_own(path) and path.is_symlink()
        if path.is_dir() and self._enters(path):
            for child in sorted(path.iterdir(), key=lambda child: child.name == ORIGIN_FILE):
                self.erase(child)
        elif is_followed and path.suffix == ".safetensors":
            path.resolve().unlink(missing_ok=True)
        remove(path)

    def _is_own(self, path: Path) -> bool:
        return path.relative_to(self.root).parts[0] in _OWN_FOLDERS

    def _enters(self, folder: Path) -> bool:
        if not folder.is_symlink():
            return True
        target, name = folder.resolve(), folder.relative_to(self.root).as_posix()
        if target.is_relative_to(self.root.resolve()):
            return False
        is_loop = any(parent.resolve().is_relative_to(target) for parent in folder.parents)
        if (self._is_own(folder) or name == "trackers") and not is_loop:
            return True
        self.unsearched.append(folder)
        return False

    @cached_property
    def _origins(self) -> dict[Path, tuple[str, list[str] | None]]:
        """Each marked folder with its kind, and its sources if they are known. Outer ones first."""
        expected = {path for pattern in _WITH_ORIGIN for path in self.root.glob(pattern)}
        expected = {path for path in expected - {self.root / "trackers/sent"} if path.is_dir()}
        marked = {path.parent for path in self.files if path.name == ORIGIN_FILE} - {self.root}
        origins: dict[Path, tuple[str, list[str] | None]] = {}
        for folder in sorted(expected | marked, key=lambda path: (len(path.parts), path)):
            try:
                content = read_json(folder / ORIGIN_FILE, kind=str, derives_from=list)
                origins[folder] = content["kind"], content["derives_from"]
            except BadInput:
                if folder in expected or self._is_own(folder):
                    origins[folder] = "files of unknown origin", None
        return origins

    def _outside_of_origins(self, *suffixes: str) -> list[Path]:
        files = (path for path in self.files if path.suffix in suffixes)
        return [path for path in files if self._origins.keys().isdisjoint(path.parents)]


def _exported(
    description: Path, erased: Container[str], keep_hash: str | None
) -> list[DerivedFile]:
    """Return the files of an export that have no model card, if it derives from the `erased` data.

    The description records their ancestry, so it comes last and is deleted last.
    """
    try:
        content = read_json(description, ancestry=list, model_hash=str)
    except BadInput:  # It is a user's own file.
        return []
    if content["model_hash"] == keep_hash or not any(n in erased for n in content["ancestry"]):
        return []
    files = (description.with_name(name) for name in (EXPORTED_PROGRAM, EXPORTED_CLASSIFIER))
    return [DerivedFile("exported files", path) for path in (*files, description) if path.exists()]


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there. Of a link, only the link goes."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
