"""A run's two secrets: the key that hashes people's ids, and the one behind its canaries.

The canaries' key is read each time that it is used, so no object that a method is given holds it.
"""

import base64
import hashlib
import hmac
import os
import re
import secrets
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from cryptography.fernet import Fernet, InvalidToken
from filelock import FileLock
from platformdirs import user_config_path

from fu_flower.requests.request import ALIKE
from fu_flower.store import migrate
from fu_flower.store.folder import RunFolder
from fu_flower.store.layout import CANARY_KEY_FILE, ID_KEY_FILE
from fu_flower.store.records import JsonFile
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import write_bytes
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.names import loose_spelling
from fu_flower.utils.progress import log

if TYPE_CHECKING:
    from fu_flower.settings import Settings

HASHED = re.compile(r"hmac:[0-9a-f]{24}(~[0-9a-f]{24})?")
OPERATOR_KEY = "FU_ID_KEY"
"""The environment variable that names the file of the operator's key."""


def operator_key_path() -> Path:
    """Return the file of the operator's key, which opens the `IdKey` of each of their runs."""
    chosen = os.environ.get(OPERATOR_KEY)
    return (
        Path(chosen).expanduser().absolute()
        if chosen
        else user_config_path("fu-flower") / "ids.key"
    )


class KeyMissing(BadInput):
    """The work needs the run's key for ids, which cannot be opened here."""

    def __init__(self, *_: object) -> None:
        super().__init__(
            f"That needs the run's key for ids, and {operator_key_path()} does not open it. "
            "Without it no person or sample can be named, and no new site or changed data of a "
            f"simulation can be read. Restore that file and the run's {ID_KEY_FILE}, or set "
            f"{OPERATOR_KEY} to the file with which the run began. `fu` and the ServerApp must "
            "both be able to read it."
        )


class SealedKey(JsonFile):
    """A run's `IdKey`, encrypted with the operator's key, so the folder alone tests no guess."""

    key_id: str
    token: str

    @classmethod
    def of(cls, folder: Path) -> Self | None:
        """Return the key of a run or a sweep, if it has one."""
        if secret := migrate.unsealed_key(folder):
            return cls.sealing(IdKey(secret))
        return cls.read(folder / ID_KEY_FILE) if (folder / ID_KEY_FILE).exists() else None

    @classmethod
    def sealing(cls, key: "IdKey") -> Self:
        """Return `key` sealed. The operator's key is made on first use."""
        if not (path := operator_key_path()).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{path}.lock"):
                if not path.exists():
                    write_bytes(path, secrets.token_hex().encode())
                    log.info("Your new key for people's ids is %s. Back it up.", path)
        return cls(key_id=key.id, token=_cipher().encrypt(key.secret.encode()).decode())

    def opened(self) -> "IdKey | None":
        """Return the key, or None if the operator's key is missing or is another one."""
        with suppress(OSError, InvalidToken):
            return IdKey(_cipher().decrypt(self.token).decode())
        return None

    def save(self, folder: Path) -> None:
        """Make it the key of a run or a sweep."""
        if not (path := folder / ID_KEY_FILE).exists() or self.read(path) != self:
            self.write(path)
        migrate.drop_unsealed_key(folder)


def _cipher() -> Fernet:
    digest = hashlib.sha256(operator_key_path().read_bytes().strip()).digest()
    return Fernet(base64.urlsafe_b64encode(digest))


def run_key(folder: Path, key_id: str | None = None) -> tuple[str, "IdKey | None"]:
    """Return the name of a run's key, and the key if it opens. Its requests may need `key_id`."""
    sealed = SealedKey.of(folder)
    if sealed is None or key_id not in (None, sealed.key_id):
        return key_id or "", None
    return sealed.key_id, sealed.opened()


@dataclass(frozen=True)
class IdKey:
    """Hashes ids, so that a site can recognise one that no file or message spells out."""

    secret: str = field(default_factory=secrets.token_hex, repr=False)

    @classmethod
    def kept_at(cls, state: Path, key_id: str) -> Self | None:
        """Return the key of that name, if a site has it in its `state` folder."""
        path = cls.path_at(state, key_id)
        key = cls(path.read_text("ascii", "replace")) if path.is_file() else None
        return key if key and key.id == key_id else None

    @staticmethod
    def path_at(state: Path, key_id: str) -> Path:
        """Return the file in which a site keeps the key of that name."""
        return state / "keys" / f"{fingerprint(key_id)}.key"

    def keep_at(self, state: Path) -> None:
        """Write the key into a site's `state` folder."""
        write_bytes(self.path_at(state, self.id), self.secret.encode())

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

    def spellings(self, scope: Literal["group", "sample"], name: str) -> tuple[str, str]:
        """Return the keyed hash of an id, and the one that it shares with its look-alikes."""
        loose = f"{scope} like {loose_spelling(name)}".encode(errors="backslashreplace")
        return self.hashed(scope, name), ALIKE + self.digest(loose)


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
