"""The store of a run or a site: every artifact in it names the data that it derives from.

A model names its sources in its card, and any other artifact is a folder with an `origin.json`. The
store claims each top-level folder that it writes to. Whatever lies in one and names no sources may
derive from anyone. All other files are the user's own.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fu_flower.requests.versions import DataVersion, ErasedData, HasSources, load_versions
from fu_flower.store.checkpoints import files_of_export, read_card
from fu_flower.store.layout import (
    AUDIT_FILE,
    CLAIMS,
    COST_FILE,
    EXPORTED_DESCRIPTION,
    LINEAGE_FILE,
    MODEL_FILE,
    ORIGIN_FILE,
    RECEIPT_FILE,
)
from fu_flower.store.reach import union
from fu_flower.store.records import JsonFile, read_json
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import private_file
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.tensor_files import files_of

_EVIDENCE = (AUDIT_FILE, COST_FILE, LINEAGE_FILE, RECEIPT_FILE)
"""These files show what was done about a request, and outlast its purge."""
_WEIGHTS = (".safetensors", ".pt", ".pth", ".pt2", ".ckpt")


class Origin(JsonFile, HasSources):
    """A folder's `origin.json`: what `kind` of files it holds, and from which data."""

    kind: str
    derives_from: list[DataVersion]


@dataclass(frozen=True)
class Artifact:
    """A stored file or folder.

    Attributes:
        kind: What it holds, in the words that `fu status` and a receipt use.
        path: Where it is.
        partly: Whether only a part of it derives from the erased data, so that a purge edits it.
        sources: The data that it derives from. None if that is not recorded.
        model_hash: That of the model which it is, or is an export of.
    """

    kind: str
    path: Path
    partly: bool = False
    sources: Iterable[DataVersion] | None = field(default=None, compare=False)
    model_hash: str | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Store:
    """Writes and erases the artifacts below `root`, a run folder or a site's state."""

    root: Path

    def path(self, name: str, *key: object) -> Path:
        """Return the folder in `name` for the artifact that the JSON values `key` determine."""
        return self.root / name / fingerprint(*key)

    def record(self, folder: Path, kind: str, sources: Iterable[DataVersion]) -> Path:
        """Make `folder`, record that all its files derive from `sources`, and return it."""
        self.claim(folder)
        Origin(kind=kind, derives_from=sorted(set(sources))).write(folder / ORIGIN_FILE)
        return folder

    def claim(self, path: Path) -> Path:
        """Note that only fu-flower writes to the top-level folder of `path`, and return `path`."""
        if not self.is_claimed(path):
            private_file(self._claim_of(path))
        return path

    def is_claimed(self, path: Path) -> bool:
        """Return whether `path` lies in a folder that only fu-flower writes to."""
        return self._claim_of(path).exists()

    def erase(self, path: Path) -> None:
        """Delete a file or a folder, with what its links lead to if it is claimed.

        A folder's record of its origin goes last, so that an interruption leaves it in place.
        """
        if path.is_dir() and self.enters(path):
            for child in sorted(path.iterdir(), key=lambda child: child.name == ORIGIN_FILE):
                self.erase(child)
        elif path.is_symlink() and path.suffix == ".safetensors" and self.is_claimed(path):
            path.resolve().unlink(missing_ok=True)
        remove(path)

    def enters(self, folder: Path) -> bool:
        """Return whether a folder's content is the store's: it is no link, or a claimed way out."""
        if not folder.is_symlink():
            return True
        target = folder.resolve()
        is_loop = any(parent.resolve().is_relative_to(target) for parent in folder.parents)
        is_inside = target.is_relative_to(self.root.resolve())
        return self.is_claimed(folder) and not (is_loop or is_inside)

    def _claim_of(self, path: Path) -> Path:
        return self.root / CLAIMS / path.relative_to(self.root).parts[0]


class Inventory:
    """What a store holds at one moment.

    Attributes:
        files: Every file, in order.
        links: The links to folders elsewhere that are not followed.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self.files: list[Path] = []
        self.links: list[Path] = []
        for folder, folders, names in os.walk(store.root, followlinks=True):
            closed = [path for name in folders if not store.enters(path := Path(folder, name))]
            self.links += [
                p for p in closed if not p.resolve().is_relative_to(store.root.resolve())
            ]
            folders[:] = [name for name in folders if Path(folder, name) not in closed]
            self.files += [Path(folder, name) for name in names]
        self.files.sort()

    def derived(self, erased: ErasedData, keep_hash: str | None = None) -> list[Artifact]:
        """Return the artifacts that derive from the `erased` data, or may.

        The model with `keep_hash` is left out, and so is the base of any model that stays.
        """
        return list(self.reached(lambda sources: bool(erased.among(sources)), 1, keep_hash))

    def reached(
        self, reach: Callable[[Iterable[DataVersion]], int], everyone: int, keep_hash: str | None
    ) -> dict[Artifact, int]:
        """Return `derived` for many requests at once: each artifact, with the set that erases it.

        `reach` gives the set of the requests that erase some sources, and `everyone` holds all.
        """
        artifacts = {artifact.path: artifact for artifact in self._artifacts}
        going: dict[Path, int] = {}
        for path, artifact in artifacts.items():
            if not (keep_hash and artifact.model_hash == keep_hash):
                requests = everyone if artifact.sources is None else reach(artifact.sources)
                going[path] = requests & ~union(going.get(folder, 0) for folder in path.parents)
        for model, base in self._bases.items():
            if base in going:
                going[base] &= union(going.get(path, 0) for path in (model, *model.parents))
        return {artifacts[path]: requests for path, requests in going.items() if requests}

    def foreign(self) -> list[Path]:
        """Return the user's links and files of weights, whose sources are unknown."""
        known = {artifact.path for artifact in self._artifacts}
        weights = (path for path in self._loose if path.suffix in _WEIGHTS and path not in known)
        return [
            *self.links,
            *(p for p in weights if not p.with_name(EXPORTED_DESCRIPTION).exists()),
        ]

    @cached_property
    def _artifacts(self) -> list[Artifact]:
        """The folders, outer ones first, and then the files that lie in none of them."""
        partial = (path for path in self.files if path.match(".*.partial"))
        exports = (path for path in self.files if path.name == EXPORTED_DESCRIPTION)
        return [
            *self._folders.values(),
            *filter(None, map(self._file, self._loose)),
            *(artifact for path in exports for artifact in _exported(path)),
            *(Artifact("unfinished files", path) for path in partial),
        ]

    @cached_property
    def _folders(self) -> dict[Path, Artifact]:
        marked = {path.parent for path in self.files if path.name == ORIGIN_FILE}
        folders = {}
        for folder in sorted(marked - {self._store.root}, key=lambda path: (len(path.parts), path)):
            try:
                origin = Origin.read(folder / ORIGIN_FILE)
                folders[folder] = Artifact(origin.kind, folder, sources=origin.derives_from)
            except BadInput:
                if self._store.is_claimed(folder):
                    folders[folder] = Artifact("files of unknown origin", folder)
        return folders

    @cached_property
    def _loose(self) -> list[Path]:
        return [path for path in self.files if self._folders.keys().isdisjoint(path.parents)]

    @cached_property
    def _bases(self) -> dict[Path, Path]:
        """The file of each model's base, for the models that name one."""
        bases = {}
        for path in (path for path in self.files if path.suffix == ".safetensors"):
            with suppress(OSError, ValueError, AttributeError, TypeError):
                _, bases[path] = files_of(path)
        return bases

    def _file(self, path: Path) -> Artifact | None:
        """Return the artifact that a file is, unless it is evidence or the user's own."""
        is_claimed = self._store.is_claimed(path)
        if path.suffix == ".safetensors":
            with suppress(BadInput):
                card = read_card(path, whole=False)
                return Artifact("earlier models", path, False, card.ancestry, card.hash)
            if path in self._bases.values():
                return Artifact("frozen layers", path)
            if path.name.startswith("round-"):
                return Artifact("unfinished files", path)
        is_spared = path.name in _EVIDENCE or path.with_name(EXPORTED_DESCRIPTION).exists()
        return Artifact("files of unknown origin", path) if is_claimed and not is_spared else None


def _exported(description: Path) -> Iterator[Artifact]:
    """Yield an export's files that have no card. The one that names their sources is last."""
    with suppress(BadInput, ValueError):  # It is a user's own file.
        content = read_json(description, model_hash=str)
        sources = load_versions("ancestry", content)
        has_card = content.get("export_format", "torch") == "torch"
        for name in files_of_export(description.parent):
            if (path := description.with_name(name)).exists() and (name, has_card) != (
                MODEL_FILE,
                True,
            ):
                yield Artifact("exported files", path, False, sources, content["model_hash"])


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there. Of a link, only the link goes."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
