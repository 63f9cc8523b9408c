"""The run's key for hashing the ids of people and samples, which are personal data."""

import hmac
import re
import secrets
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

from fu_flower.store.layout import ID_KEY_FILE
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import write_bytes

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
