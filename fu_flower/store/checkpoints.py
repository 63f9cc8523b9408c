"""Finding model files, reading their cards and checking their hashes, without torch or NumPy."""

import hashlib
import json
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from fu_flower.models.architecture import Architecture
from fu_flower.store.records import EXPORTED_CLASSIFIER, EXPORTED_DESCRIPTION, ModelCard, read_json
from fu_flower.utils.errors import BadInput
from fu_flower.utils.progress import log

_KEPT = 2
_DTYPES = {"F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64", "BOOL": "bool"}
_DTYPES |= {"I8": "int8", "I16": "int16", "I32": "int32", "I64": "int64", "U8": "uint8"}
_DTYPES |= {"C64": "complex64"}
_MALFORMED = (OSError, ValueError, LookupError, TypeError, AttributeError)


def read_card(path: Path, whole: bool = True) -> ModelCard:
    """Return the card of a model file, which must be `whole` or else only begin as one does."""
    try:
        header, start = _header(path)
        card = header.pop("__metadata__")["fu"]
        end = start + max((t["data_offsets"][1] for t in header.values()), default=0)
        if whole and end != path.stat().st_size:
            raise ValueError("its tensors do not end where it ends")
        return ModelCard.model_validate_json(card)
    except _MALFORMED as error:
        raise BadInput(f"{path} is missing or cut short. Restore it from a backup.") from error


def tensors_hash(path: Path) -> str:
    """Return the `Model.hash` of the tensors in a safetensors file, whatever its card says.

    Raises:
        BadInput: The file is missing, or is not in that format.
    """
    try:
        found = path.stat()
        return _tensors_hash(path, found.st_ino, found.st_size, found.st_ctime_ns)
    except _MALFORMED as error:
        raise BadInput(f"{path} is missing, or is no model in a safetensors file.") from error


def inherited_ancestry(architecture: Architecture) -> frozenset[str]:
    """Return the ancestry of a network's pretrained weights, if fu-flower wrote their file."""
    path = Path(architecture.pretrained or "")
    with suppress(BadInput):
        return frozenset(read_card(path).ancestry)
    with suppress(BadInput):
        if path.name == EXPORTED_CLASSIFIER:
            description = read_json(path.with_name(EXPORTED_DESCRIPTION), ancestry=list)
            return frozenset(description["ancestry"])
    return frozenset()


def is_intact(path: Path) -> bool:
    """Return whether a model file is whole, and its tensors match the hash in its card."""
    try:
        return read_card(path).hash == tensors_hash(path)
    except BadInput:
        return False


def _header(path: Path) -> tuple[dict[str, Any], int]:
    """Return the header of a safetensors file, and where its tensors begin.

    That library's own reader imports NumPy, which would take a quarter of `fu status`.
    """
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        return json.loads(file.read(min(length, path.stat().st_size))), 8 + length


@lru_cache(maxsize=256)
def _tensors_hash(path: Path, *version: int) -> str:
    (header, start), digest = _header(path), hashlib.sha256()
    header.pop("__metadata__", None)
    with path.open("rb") as file:
        for name, tensor in sorted(header.items()):
            first, end = tensor["data_offsets"]
            digest.update(f"{name} torch.{_DTYPES[tensor['dtype']]} {tensor['shape']}".encode())
            file.seek(start + first)
            digest.update(file.read(min(end - first, path.stat().st_size)))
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
        found = next(filter(is_intact, paths), None) or next(filter(_has_card, paths), None)
        for path in paths[: paths.index(found) if found else None]:
            if path.exists():
                log.warning("%s is cut short or damaged, so the round before it is used.", path)
        return found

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
