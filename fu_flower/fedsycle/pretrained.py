"""Finding and downloading pretrained files, in a local folder or on the Hugging Face Hub."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from fu_flower.utils.errors import BadInput, FuError, describe
from fu_flower.utils.files import cache_folder, write_bytes
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.progress import log

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?")


@dataclass(frozen=True)
class Pretrained:
    """The `files` of a folder, or of a Hub id such as `owner/name` or `owner/name@revision`.

    `setting` is the key that chose it. `extras` are patterns of files that only some copies have.
    """

    name: str
    setting: str
    files: tuple[str, ...]
    extras: tuple[str, ...] = ()

    @property
    def is_local(self) -> bool:
        """Whether `name` is a path. A folder that exists wins over a Hub id of the same name."""
        return Path(self.name).expanduser().is_dir() or not _HUB_ID.fullmatch(self.name)

    @property
    def location(self) -> str:
        """The Hub id or the absolute path, which means the same in any working directory."""
        return str(Path(self.name).expanduser().absolute()) if self.is_local else self.name

    def identity(self) -> str:
        """Return the Hub id, or for a folder a digest of what it holds."""
        if not self.is_local:
            return self.name
        folder = self.fetch()
        extras = sorted(path for pattern in self.extras for path in folder.glob(pattern))
        paths = [*(folder / file for file in self.files), *extras]
        return fingerprint([_digest(path) for path in paths if path.is_file()])

    def check(self) -> None:
        """Raise BadInput unless the files are here or can be downloaded. Download nothing."""
        if self._local_folder() is None:
            from huggingface_hub import get_hf_file_metadata, hf_hub_url

            repository, revision = self._address()
            with self._as_bad_input("download"):
                url = hf_hub_url(repository, self.files[-1], revision=revision)
                get_hf_file_metadata(url, timeout=20)

    def fetch(self) -> Path:
        """Return the folder of the files. Only the first use of a Hub id reaches the network."""
        if folder := self._local_folder():
            return folder
        from huggingface_hub import snapshot_download

        log.info("Downloading %s from the Hugging Face Hub", self.name)
        repository, revision = self._address()
        with self._as_bad_input("download"):
            # Extras come first, so that a copy with all of `files` is a whole one.
            for patterns in filter(None, (self.extras, self.files)):
                path = snapshot_download(repository, revision=revision, allow_patterns=[*patterns])
        return self._check_complete(Path(path))

    def read_json(self, file: str) -> dict[str, Any]:
        """Return the content of one JSON file, without downloading the others."""
        with Pretrained(self.name, self.setting, (file,)).loading() as folder:
            return dict(json.loads((folder / file).read_bytes()))

    @contextmanager
    def loading(self) -> Iterator[Path]:
        """Yield the folder of the files, and turn a failure in the block into BadInput."""
        folder = self.fetch()
        with self.reading():
            yield folder

    def reading(self) -> AbstractContextManager[None]:
        """Return a context that turns a failure into BadInput, naming these files."""
        return self._as_bad_input("load")

    def _address(self) -> tuple[str, str | None]:
        repository, _, revision = self.name.partition("@")
        return repository, revision or None

    def _local_folder(self) -> Path | None:
        """Return the folder of the files if they are on this machine, and otherwise None."""
        if self.is_local:
            return self._check_complete(Path(self.location))
        from huggingface_hub import try_to_load_from_cache

        repository, revision = self._address()
        paths = [try_to_load_from_cache(repository, file, revision=revision) for file in self.files]
        if not all(isinstance(path, str) for path in paths):
            return None
        return Path(str(paths[0])).parents[self.files[0].count("/")]

    def _check_complete(self, folder: Path) -> Path:
        if not folder.is_dir():
            raise self._error("find", "there is no such folder")
        if missing := [file for file in self.files if not (folder / file).is_file()]:
            raise self._error("use", f"it lacks {', '.join(missing)}")
        return folder

    @contextmanager
    def _as_bad_input(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (FuError, MemoryError):
            raise
        except Exception as error:
            raise self._error(verb, " ".join(describe(error).split())[:300]) from error

    def _error(self, verb: str, cause: str) -> BadInput:
        return BadInput(
            f"Cannot {verb} the weights {self.name}: {cause.rstrip('.')}. Set "
            f"fedsycle.{self.setting} to a Hub id that this machine can reach, or to a folder that "
            f"holds {', '.join(self.files)}."
        )


@contextmanager
def without_progress_bars(library: str) -> Iterator[None]:
    """Turn off the progress bars of `library`, diffusers or transformers, within the block."""
    logging = import_module(f"{library}.utils.logging")
    shown = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if shown:
            logging.enable_progress_bar()


def _digest(path: Path) -> str:
    """Return a file's SHA-256, which is cached until the file changes."""
    status = path.stat()
    key = fingerprint(str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    cached = cache_folder() / "style" / "digests" / key
    if not cached.is_file():
        with path.open("rb") as file:
            write_bytes(cached, hashlib.file_digest(file, "sha256").hexdigest().encode())
    return cached.read_text("ascii")
