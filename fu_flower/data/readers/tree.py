"""The files below a path or within a zip archive, which is never unpacked.

Hidden files, and those that operating systems leave behind, are ignored.
"""

import os
import re
import unicodedata
import zipfile
import zlib
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from fu_flower.utils.errors import BadInput, describe

MAX_UNPACKED = 10**12
LARGEST_MEMBER = 10**9
_IGNORED_PREFIXES = (".", "~$", "__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
_UTF8_NAME, _ENCRYPTED = 0x800, 0x1


class Tree:
    """Lists and reads the files of a folder, or one file."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.hidden: list[Path] = []

    @cached_property
    def files(self) -> list[Path]:
        """Every file, in order."""
        if self.root.is_file():
            return [self.root]
        files, seen = [], set()
        for folder, folders, names in os.walk(self.root, followlinks=True):
            seen.add(os.path.realpath(folder))
            ignored = [name for name in (*folders, *names) if name.startswith(_IGNORED_PREFIXES)]
            self.hidden += [Path(folder, name) for name in ignored]
            shown = sorted(set(folders).difference(ignored))
            folders[:] = [
                name for name in shown if os.path.realpath(Path(folder, name)) not in seen
            ]
            files += [Path(folder, name) for name in set(names).difference(ignored)]
        return sorted(file for file in files if file.is_file())

    def read(self, file: Path, most: int = -1) -> bytes:
        """Return a file's content, or its first `most` bytes, or raise OSError."""
        with file.open("rb") as content:
            return content.read(most)

    def has(self, file: Path) -> bool:
        """Return whether a file is there."""
        return os.path.isfile(file)

    def size(self, file: Path) -> int:
        """Return the number of bytes in a file that is there."""
        return file.stat().st_size

    def stamps(self, files: list[Path]) -> list[object]:
        """Return the paths, sizes and dates by which a change in `files` shows."""
        stats = ((file, file.stat()) for file in files if os.path.isfile(file))
        return [(str(file), stat.st_size, stat.st_mtime_ns) for file, stat in stats]

    def find(self, folder: Path, written: str) -> Path:
        """Return the file that a manifest in `folder` means, as Windows or macOS would find it."""
        path = folder / written.replace("\\", "/")
        if os.path.isfile(path) or os.path.isfile(path := Path(os.path.normpath(path))):
            return path
        return self._by_spelling.get(_spelling(path), path)

    def ending_in(self, folder: Path, written: str) -> list[Path]:
        """Return the files that a path may mean if it lacks folders or an extension.

        It may also begin with folders above the manifest's, as on the machine that wrote it.
        """
        parts = [part for part in _spelling(written).replace("\\", "/").split("/") if part]
        if files := self._by_ending.get("/".join(parts)):
            return files
        for first in range(1, len(parts)):
            below = self._by_ending.get(_spelling(folder.joinpath(*parts[first:])), [])
            is_rooted = parts[first - 1] == _spelling(folder.name) or re.match(r"[/\\]|.:", written)
            if below and is_rooted:
                return below
        return []

    @cached_property
    def _nearby(self) -> list[Path]:
        return Tree(self.root.parent).files if self.files == [self.root] else self.files

    @cached_property
    def _by_spelling(self) -> dict[str, Path]:
        return {_spelling(f): f for f in self._nearby} | {str(f): f for f in self._nearby}

    @cached_property
    def _by_ending(self) -> dict[str, list[Path]]:
        """The files by each ending of their paths, with and without the extension."""
        files: dict[str, list[Path]] = {}
        for file in self._nearby:
            for path in {_spelling(file), _spelling(file.with_suffix(""))}:
                parts = path.split("/")
                for first in {0, *range(max(1, len(self.root.parts) - 2), len(parts))}:
                    files.setdefault("/".join(parts[first:]), []).append(file)
        return files


class Archive(Tree):
    """Lists and reads a zip file as if it were a folder of that name."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        try:
            self._zip = zipfile.ZipFile(root)
        except (zipfile.BadZipFile, OSError, ValueError) as error:
            raise BadInput(f"{root} is not a whole zip file ({error}). Copy it again.") from error
        named = ((_parts(info), info) for info in self._zip.infolist() if not info.is_dir())
        self._members = {
            root.joinpath(*parts): info
            for parts, info in named
            if parts and not any(part.startswith(_IGNORED_PREFIXES) for part in parts)
        }
        sizes = [info.file_size for info in self._members.values()]
        if sum(sizes) > MAX_UNPACKED or max(sizes, default=0) > LARGEST_MEMBER:
            raise BadInput(f"{root} holds over 1 TB, or a file of over 1 GB. Unpack it yourself.")
        if any(info.flag_bits & _ENCRYPTED for info in self._members.values()):
            raise BadInput(f"{root} has a password. Unpack it, and name the folder.")

    @cached_property
    def files(self) -> list[Path]:
        return sorted(self._members)

    def has(self, file: Path) -> bool:
        return file in self._members

    def size(self, file: Path) -> int:
        return self._members[file].file_size

    def read(self, file: Path, most: int = -1) -> bytes:
        try:
            with self._zip.open(info := self._members[file]) as member:
                return member.read(info.file_size + 1 if most < 0 else most)
        except KeyError:
            raise FileNotFoundError("it is not in the archive") from None
        except (zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
            raise OSError(describe(error)) from error

    def stamps(self, files: list[Path]) -> list[object]:
        return super().stamps([self.root])

    def find(self, folder: Path, written: str) -> Path:
        path = Path(os.path.normpath(folder / written.replace("\\", "/")))
        return path if path in self._members else self._by_spelling.get(_spelling(path), path)


def open_tree(root: Path) -> Tree:
    """Return the files of a folder, an archive or a single file."""
    return Archive(root) if root.is_file() and root.suffix.lower() == ".zip" else Tree(root)


def _spelling(path: Path | str) -> str:
    return unicodedata.normalize("NFC", str(path)).casefold()


def _parts(info: zipfile.ZipInfo) -> list[str]:
    """Return the parts of a member's path.

    Many programs write names in UTF-8 without saying so, and some with backslashes.
    """
    name = info.filename
    if not info.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
