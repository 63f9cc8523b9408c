"""The signed JSON files of a certificate and of an export."""

import hashlib
import json
from pathlib import Path
from typing import Any, ClassVar, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BaseModel, Field

from fu_flower.utils import signing
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import json_bytes


class _Signed(BaseModel, extra="forbid"):
    """A file whose signature is of all its other fields."""

    FORMAT: ClassVar[int]

    format: int
    public_key: str = Field(pattern="^[0-9a-f]{64}$")
    signature: str

    @classmethod
    def signed_by(cls, key: Ed25519PrivateKey, **fields: object) -> bytes:
        """Return the content of a file with these fields."""
        content = {"format": cls.FORMAT, **fields}
        content["public_key"] = key.public_key().public_bytes_raw().hex()
        return json_bytes(content | {"signature": signing.sign(key, content)})

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the file at `path`, without checking its signature."""
        try:
            content = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
            signed = cls.model_validate(content, strict=True)
        except (OSError, ValueError, RecursionError):
            raise BadInput(
                f"{path} is missing, or is no signed certificate. Name the JSON file that was "
                "written beside the page."
            ) from None
        if signed.format > cls.FORMAT:
            raise BadInput(f"{path} was written by a newer release. Upgrade fu-flower to check it.")
        return signed

    @property
    def signer(self) -> Ed25519PublicKey:
        """The key that it names."""
        return Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.public_key))

    def holds(self) -> bool:
        """Return whether the signature is that key's."""
        content = self.model_dump(exclude={"signature"})
        return signing.is_signed(self.signer, content, self.signature)


class SignedCertificate(_Signed):
    """A certificate's facts, with the SHA-256 of its page."""

    FORMAT: ClassVar[int] = 2

    certificate: dict[str, Any]
    page_hash: str


class SignedExport(_Signed):
    """An export's facts."""

    FORMAT: ClassVar[int] = 1

    export: dict[str, Any]


def file_hash(path: Path) -> str:
    """Return the SHA-256 of a file, in hex digits."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a repeated field, of which a reader would see a value that is not signed."""
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a field is repeated")
    return dict(pairs)
