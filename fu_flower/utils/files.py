"""Reading users' text files, writing files atomically, and locating the cache."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

HUB = "hf://"
"""The prefix of a name on the Hugging Face Hub, where a path could also stand."""
PRIVATE, SHARED = 0o600, 0o666
"""The modes of a file: for its owner alone, and as open as the umask lets it be."""

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "cp1251", "cp932"]


def cache_folder() -> Path:
    """Return the folder for files that can be recomputed: `$FU_CACHE`, or the user's cache."""
    chosen = os.environ.get("FU_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("fu-flower")


def encoding_of(raw: bytes) -> str:
    """Return the likeliest encoding of a text: Unicode's, or one that Windows saves in."""
    from charset_normalizer import from_bytes

    fitting = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=1, preemptive_behaviour=False)
    names = [name for match in fitting for name in match.could_be_from_charset]
    return "utf_8" if "utf_8" in names else next(iter(names), "cp1252")


def decode_text(raw: bytes, encoding: str | None = None) -> str:
    """Return bytes as text, with Unix line ends and no byte order mark."""
    text = raw.decode(encoding or encoding_of(raw), errors="replace").removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def private_folder(path: Path) -> Path:
    """Make a folder unless it is there, close it to all but its owner, and return it."""
    path.mkdir(parents=True, exist_ok=True)
    if (stat := path.stat()).st_mode & 0o077 and stat.st_uid == os.geteuid():
        path.chmod(0o700)
    return path


def private_file(path: Path) -> Path:
    """Make an empty file that only its owner can read, unless it is there, and return it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(PRIVATE)
    return path


def file_lock(path: Path) -> FileLock:
    """Return the lock that is held while `path` is read, changed and written."""
    return FileLock(private_file(path.with_name(f".{path.name}.lock")))


@contextmanager
def replacing(path: Path, mode: int = PRIVATE) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` atomically after the block."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        scratch.touch(mode)
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes, mode: int = PRIVATE) -> None:
    """Replace `path` atomically."""
    with replacing(path, mode) as scratch:
        scratch.write_bytes(content)


def write_together(contents: Mapping[Path, bytes], mode: int = PRIVATE) -> None:
    """Replace several files in order, once all are written. A full disk thus replaces none."""
    with ExitStack() as stack:
        for path, content in reversed([*contents.items()]):
            stack.enter_context(replacing(path, mode)).write_bytes(content)


def write_json(path: Path, value: object, mode: int = PRIVATE) -> None:
    """Replace `path` atomically with `json_bytes`."""
    write_bytes(path, json_bytes(value), mode)


def json_bytes(value: object) -> bytes:
    """Return a value as a file of strict JSON, which never holds NaN."""
    return f"{json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)}\n".encode()


def size_of(folder: Path) -> int:
    """Return the total size in bytes of the files below `folder`."""
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
