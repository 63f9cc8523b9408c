"""Reading users' text files, writing files atomically, and locating the cache."""

import codecs
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

HUB = "hf://"
"""The prefix of a name on the Hugging Face Hub, where a path could also stand."""


def cache_folder() -> Path:
    """Return the folder for files that can be recomputed: `$FU_CACHE`, or the user's cache."""
    chosen = os.environ.get("FU_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("fu-flower")


def decode_text(raw: bytes) -> str:
    """Return UTF-8, UTF-16 or Windows-1252 bytes as text, with Unix line ends."""
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` atomically after the block."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Replace `path` atomically."""
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_json(path: Path, value: object) -> None:
    """Replace `path` atomically with strict JSON, which never holds NaN."""
    text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
    write_bytes(path, f"{text}\n".encode())


def size_of(folder: Path) -> int:
    """Return the total size in bytes of the files below `folder`."""
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
