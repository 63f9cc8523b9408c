"""Ed25519 keys in PEM files, and signatures of JSON values."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from platformdirs import user_config_path

from fu_flower.utils.errors import BadInput, is_disk_full
from fu_flower.utils.files import file_lock, write_bytes
from fu_flower.utils.progress import log

_PEM = serialization.Encoding.PEM
_UNREADABLE = (OSError, ValueError, TypeError, UnsupportedAlgorithm)


def default_key_path() -> Path:
    """Return the file of the user's own private key."""
    return user_config_path("fu-flower") / "certificate.key"


def private_key(path: Path, tells: bool = True) -> Ed25519PrivateKey:
    """Return the key in `path`. If that is absent or empty, make one that only its owner reads.

    If it `tells`, the user is asked to back a new key up.
    """
    try:
        if _holds_nothing(path):
            _make_key(path)
            if tells:
                log.info("Made the private key %s. Keep it secret, and back it up.", path)
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except _UNREADABLE as error:
        if is_disk_full(error):
            raise
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise BadInput(
            f"Cannot use {path} as the private key. Name an Ed25519 key in a PEM file without a "
            "password, or a new file that can be written."
        )
    return key


def _holds_nothing(path: Path) -> bool:
    return not os.path.lexists(path) or (path.is_file() and not path.stat().st_size)


def _make_key(path: Path) -> None:
    """Write a new key whole or not at all, unless another process has just done so."""
    form, plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    with file_lock(path):
        if _holds_nothing(path):
            write_bytes(
                path.resolve(), Ed25519PrivateKey.generate().private_bytes(_PEM, form, plain)
            )


def public_key(path: Path) -> Ed25519PublicKey:
    """Return the key in `path`."""
    try:
        key = serialization.load_pem_public_key(path.read_bytes())
    except _UNREADABLE:
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise BadInput(f"{path} is no Ed25519 public key. Name the .pub file of the signer.")
    return key


def as_pem(key: Ed25519PublicKey) -> bytes:
    """Return the content of a public key's file."""
    return key.public_bytes(_PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def key_fingerprint(key: Ed25519PublicKey) -> str:
    """Return the first half of the SHA-256 of a key, in groups that can be read aloud."""
    return _aloud(key.public_bytes_raw())


def signer_fingerprint(signer: str) -> str:
    """Return the same for a public key in hex digits."""
    return _aloud(bytes.fromhex(signer))


def roster_fingerprint(signers: Mapping[str, str]) -> str:
    """Return the same for the names and public keys of all sites."""
    return _aloud(_canonical(dict(signers)))


def _aloud(content: bytes) -> str:
    return hashlib.sha256(content).digest()[:16].hex(" ", 2)


def sign(key: Ed25519PrivateKey, value: object) -> str:
    """Return the signature of a JSON value, in hex digits."""
    return key.sign(_canonical(value)).hex()


def is_signed(key: Ed25519PublicKey, value: object, signature: str) -> bool:
    """Return whether `signature` is that key's, for a JSON value."""
    try:
        key.verify(bytes.fromhex(signature), _canonical(value))
    except (InvalidSignature, ValueError):
        return False
    return True


def is_signed_by(signer: str, value: object, signature: str) -> bool:
    """Return the same for a public key in hex digits. What is no key has signed nothing."""
    try:
        return is_signed(
            Ed25519PublicKey.from_public_bytes(bytes.fromhex(signer)), value, signature
        )
    except ValueError:
        return False


def _canonical(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()
