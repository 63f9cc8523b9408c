"""A run's two secrets: the key that hashes people's ids, and the one behind its canaries.

The canaries' key is read each time that it is used, so no object that a method is given holds it.
"""

import hashlib
import hmac
import re
import secrets
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from fu_flower.store.folder import RunFolder
from fu_flower.store.layout import CANARY_KEY_FILE, ID_KEY_FILE
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import write_bytes

if TYPE_CHECKING:
    from fu_flower.settings import Settings

HASHED = re.compile(r"hmac:[0-9a-f]{24}")


@dataclass(frozen=True)
class IdKey:
    """Hashes ids, so that a site can recognise one that no file or message spells out."""

    secret: str = field(default_factory=secrets.token_hex, repr=False)

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """Return the key of a run or a sweep, if it has one."""
        path = folder / ID_KEY_FILE
        return cls(path.read_text("ascii", "replace").strip()) if path.is_file() else None

    def save(self, folder: Path) -> None:
        """Write the key into a file that only its owner can read."""
        write_bytes(folder / ID_KEY_FILE, self.secret.encode())

    @property
    def id(self) -> str:
        """A name for the key, which may be stored and shown."""
        return self.digest(b"id")

    def digest(self, content: bytes) -> str:
        """Return the first 96 bits of the HMAC-SHA-256 of `content`, in hex digits."""
        return hmac.digest(self.secret.encode(), content, "sha256").hex()[:24]

    def hashed(self, scope: Literal["group", "sample"], name: str) -> str:
        """Return the keyed hash of an id, however its letters and slashes are written."""
        text = unicodedata.normalize("NFC", name).strip()
        if scope == "sample":
            text = text.replace("\\", "/").removeprefix("./")
        return "hmac:" + self.digest(f"{scope} {text}".encode(errors="backslashreplace"))


def checked_key(folder: Path, key_id: str | None) -> IdKey | None:
    """Return a run's key, if it has one. `key_id` names the key that its requests need.

    Raises:
        BadInput: That key is gone, so the erased data could no longer be left out.
    """
    key = IdKey.read(folder)
    if key_id and not (key and key.id == key_id):
        raise BadInput(
            f"{folder / ID_KEY_FILE} is missing or has changed. Without it the sites cannot tell "
            "which data to leave out. Restore it from a backup."
        )
    return key


_FOR_NEW_RUN = (
    "Name a file of random bytes that `fu` and the ServerApp can both read, or leave out "
    "audit.canary-key for a random key."
)
_FOR_STARTED_RUN = (
    "Restore the key that the run was trained with, or name its new place in audit.canary-key. "
    "`fu` and the ServerApp must both be able to read it."
)


@dataclass(frozen=True)
class CanaryKey:
    """A run's key. All that derives from it is an HMAC, so no part discloses another."""

    _secret: bytes = field(repr=False)

    @classmethod
    def read(cls, path: Path, remedy: str) -> Self:
        """Return the key that a file holds, which is the SHA-256 of its bytes.

        Raises:
            BadInput: The file is missing, empty or unreadable. The message ends with `remedy`.
        """
        try:
            if path.is_file() and path.stat().st_size:
                with path.open("rb") as file:
                    return cls(hashlib.file_digest(file, "sha256").digest())
            cause = "it is empty" if path.is_file() else "there is no such file"
        except OSError as error:
            cause = str(error.strerror)
        raise BadInput(f"Cannot read the canaries' key in {path}: {cause}. {remedy}")

    @property
    def id(self) -> str:
        """A name for the key, which may be stored and shown."""
        return self._derive("id").hex()[:16]

    @property
    def test_seed(self) -> int:
        """The seed of the labels that the test draws again, so that an audit repeats."""
        return int.from_bytes(self._derive("test"))

    def subkey(self, client: str) -> bytes:
        """Return the key of one client's canaries."""
        return self._derive(f"client {client}")

    def _derive(self, use: str) -> bytes:
        return hmac.digest(self._secret, use.encode(errors="surrogatepass"), "sha256")


def named_key(settings: "Settings") -> CanaryKey | None:
    """Return the key in `audit.canary-key`, if the settings plant canaries and name a file.

    Raises:
        BadInput: That file is missing, empty or unreadable.
    """
    if not (settings.audit.canaries and settings.audit.canary_key):
        return None
    return CanaryKey.read(Path(settings.audit.canary_key), _FOR_NEW_RUN)


def create_key(run: RunFolder, settings: "Settings") -> None:
    """Record which key a new run has. Unless the settings name one, write a random one first."""
    if (key := named_key(settings)) is None:
        write_bytes(path := run.path / CANARY_KEY_FILE, secrets.token_hex().encode())
        key = CanaryKey.read(path, _FOR_NEW_RUN)
    run.record.canary_key_id = key.id
    run.save()


def key_of(run: RunFolder, settings: "Settings") -> CanaryKey:
    """Return the key with which a run plants canaries.

    Raises:
        BadInput: Its file is missing, empty or unreadable, or holds another key.
    """
    path = Path(settings.audit.canary_key or run.path / CANARY_KEY_FILE)
    key = CanaryKey.read(path, _FOR_STARTED_RUN)
    if key.id != run.record.canary_key_id:
        raise BadInput(f"{path} is not the key of this run's canaries. {_FOR_STARTED_RUN}")
    return key
