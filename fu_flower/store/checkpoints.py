"""Finding model files, reading their cards and checking their hashes, without torch or NumPy."""

import hashlib
import json
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from fu_flower.requests.versions import DataVersion, load_versions
from fu_flower.store import migrate
from fu_flower.store.layout import (
    EXPORTED_CLASSIFIER,
    EXPORTED_DESCRIPTION,
    EXPORTED_FILES,
    EXPORTED_SIGNATURE,
    FORMAT,
    MODEL_FILE,
)
from fu_flower.store.records import ModelCard, read_json
from fu_flower.utils.errors import BadInput
from fu_flower.utils.progress import log
from fu_flower.utils.tensor_files import files_of, read_header

_KEPT = 2
_DTYPES = {"F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64", "BOOL": "bool"}
_DTYPES |= {"I8": "int8", "I16": "int16", "I32": "int32", "I64": "int64", "U8": "uint8"}
_DTYPES |= {"C64": "complex64"}
_MALFORMED = (OSError, ValueError, LookupError, TypeError, AttributeError)


def read_card(path: Path, whole: bool = True) -> ModelCard:
    """Return the card of a model file, which must be `whole` or else only begin as one does."""
    try:
        header = read_header(path)
        end = max((tensor["data_offsets"][1] for tensor in header.tensors.values()), default=0)
        if whole and header.offset + end != path.stat().st_size:
            raise ValueError("its tensors do not end where it ends")
        if (card := json.loads(header.metadata["fu"]))["format"] > FORMAT:
            raise BadInput(f"{path} was written by a newer release. Upgrade fu-flower to open it.")
        return ModelCard.model_validate(migrate.upgraded(path, card))
    except BadInput:
        raise
    except _MALFORMED as error:
        raise BadInput(f"{path} is missing or cut short. Restore it from a backup.") from error


def ancestry_of_file(path: Path) -> frozenset[DataVersion]:
    """Return the ancestry of a file or a folder of weights. It is empty unless they are ours."""
    with suppress(BadInput, ValueError):
        folder = path if path.is_dir() else path.parent
        is_exported = path.is_dir() or path.name in (EXPORTED_CLASSIFIER, MODEL_FILE)
        if is_exported and (folder / EXPORTED_DESCRIPTION).exists():
            description = read_json(folder / EXPORTED_DESCRIPTION)
            return frozenset(load_versions("ancestry", description))
        return frozenset(read_card(path).ancestry)
    return frozenset()


def files_of_export(folder: Path) -> list[str]:
    """Return the names that an export in `folder` has. The one that names its sources is last."""
    listed: list[str] = []
    with suppress(BadInput):
        listed = read_json(folder / EXPORTED_DESCRIPTION, files=list)["files"]
    names = {*EXPORTED_FILES, EXPORTED_SIGNATURE, *(Path(str(name)).name for name in listed)}
    return sorted(names - {"", ".."}, key=lambda name: (name == EXPORTED_DESCRIPTION, name))


def tensors_hash(path: Path) -> str:
    """Return the `Model.hash` of the tensors in a safetensors file, whatever its card says.

    Raises:
        BadInput: The file is missing, or is not in that format.
    """
    try:
        stats = {file: file.stat() for file in files_of(path)}
        return _tensors_hash(*((f, s.st_size, s.st_ino, s.st_ctime_ns) for f, s in stats.items()))
    except _MALFORMED as error:
        raise BadInput(f"{path} is missing, or is no model in a safetensors file.") from error


def is_intact(path: Path) -> bool:
    """Return whether a model file is whole, and its tensors match the hash in its card."""
    try:
        return read_card(path).hash == tensors_hash(path)
    except BadInput:
        return False


@lru_cache(maxsize=256)
def _tensors_hash(*files: tuple[Path, int, int, int]) -> str:
    headers, digest = (
        [(path, size, read_header(path)) for path, size, *_ in files],
        hashlib.sha256(),
    )
    places = {name: place for place in headers for name in place[2].tensors}
    for name, (path, size, header) in sorted(places.items()):
        tensor = header.tensors[name]
        first, end = tensor["data_offsets"]
        digest.update(f"{name} torch.{_DTYPES[tensor['dtype']]} {tensor['shape']}".encode())
        with path.open("rb") as file:
            file.seek(header.offset + first)
            digest.update(file.read(min(end - first, size)))
    return digest.hexdigest()


class Checkpoints:
    """The last two rounds of one training. The older stands in if the newer is damaged."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, server_round: int) -> Path:
        """Return where the model after `server_round` goes."""
        return self.folder / f"round-{server_round:06d}.safetensors"

    def latest(self) -> Path | None:
        """Return the newest checkpoint that is intact, or else the newest that is not cut short."""
        paths = self.all()[::-1]
        newest = next(filter(is_intact, paths), None) or next(filter(_has_card, paths), None)
        for path in paths[: paths.index(newest) if newest else None]:
            if path.exists():
                log.warning("%s is cut short or damaged, so the round before it is used.", path)
        return newest

    def prune(self) -> None:
        """Remove older rounds, and what a killed writer left."""
        for path in (*self.all()[:-_KEPT], *self.folder.glob(".*.partial")):
            path.unlink()

    def all(self) -> list[Path]:
        """Return the files of the rounds that are kept, in order, whether intact or not."""
        return sorted(self.folder.glob("round-*.safetensors"))


def _has_card(path: Path) -> bool:
    try:
        return bool(read_card(path))
    except BadInput:
        return False
