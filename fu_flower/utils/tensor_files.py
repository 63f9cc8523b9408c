"""The header of a safetensors file, and where the frozen tensors that it leaves out are kept.

That library's own reader imports NumPy, which would take a quarter of `fu status`.
"""

import json
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from fu_flower.utils.files import replacing

BASES = "bases"


class Header(NamedTuple):
    """A file's `metadata`, the description of its `tensors`, and the offset of their values."""

    metadata: dict[str, str]
    tensors: dict[str, Any]
    offset: int


def read_header(path: Path) -> Header:
    """Return the header of a safetensors file."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        tensors = json.loads(file.read(min(length, path.stat().st_size)))
    return Header(tensors.pop("__metadata__", {}), tensors, 8 + length)


def write_metadata(path: Path, metadata: dict[str, str]) -> None:
    """Replace the metadata of a safetensors file atomically."""
    header = read_header(path)
    text = json.dumps({"__metadata__": metadata} | header.tensors).encode()
    text += b" " * (-len(text) % 8)
    with replacing(path) as scratch, path.open("rb") as old, scratch.open("wb") as new:
        new.write(len(text).to_bytes(8, "little") + text)
        old.seek(header.offset)
        shutil.copyfileobj(old, new)


def base_path(root: Path, base_hash: str) -> Path:
    """Return where a run folder or a site's state keeps the frozen tensors with this hash."""
    return root / BASES / f"{base_hash}.safetensors"


def files_of(path: Path) -> list[Path]:
    """Return the files that hold a model's tensors: its own, and that of its base if it names one.

    Raises:
        FileNotFoundError: No folder above it has that base.
    """
    if not (base_hash := read_header(path).metadata.get("base")):
        return [path]
    for root in path.absolute().parents:
        if (base := base_path(root, base_hash)).is_file():
            return [path, base]
    raise FileNotFoundError(f"its frozen layers are in its run's {base_path(Path(), base_hash)}")
