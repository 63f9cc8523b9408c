"""Pairwise masks, which hide each site's terms of a sum and cancel in the total.

Two sites agree on a secret by X25519. One adds the ChaCha20 stream that follows from it, and the
other subtracts it, modulo 2⁶⁴. The manual's page on masks gives the whole protocol.
"""

import hashlib
from typing import Self

import torch
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from flwr.app import ConfigRecord, RecordDict
from pydantic import BaseModel, NonNegativeInt

from fu_flower.engine.weights import Weights

CHECK = "masks' check"
"""A term of zeros in every masked sum. Its total is zero only if the masks have cancelled."""
Layout = dict[str, tuple[NonNegativeInt, ...]]
"""The shapes of the terms that every site sends, be it zeros, since masks must meet to cancel."""
_RECORD = "cohort"
_CHUNK = 1 << 15
"""The number of values that stay in a core's cache while every peer's mask is added."""


class MaskKey(BaseModel):
    """A site's X25519 key for one command, with the `signer`'s `signature`. All are hex digits."""

    public: str
    signer: str = ""
    signature: str = ""


class Cohort(BaseModel):
    """The sites of one masked sum, with their `keys`. Its `number` rises with every sum."""

    number: int
    keys: dict[str, MaskKey]
    layout: Layout = {}

    @classmethod
    def of(cls, content: RecordDict) -> Self | None:
        """Return a message's cohort, or None if it asks for no masks."""
        record = content.config_records.get(_RECORD)
        return cls.model_validate_json(str(record["json"])) if record else None

    def mask(self, terms: Weights, site: str, key: X25519PrivateKey, context: bytes) -> Weights:
        """Return a site's masked terms. They cancel only among sites with the same `context`."""
        terms = self._laid_out(terms) | {CHECK: torch.zeros(2, dtype=torch.int64)}
        shapes = [(name, tuple(terms[name].shape)) for name in sorted(terms)]
        common = hashlib.sha256(context + f"{self.model_dump_json()}{shapes}".encode()).digest()
        streams = [
            (_stream(key, other.public, common), 1 if site < peer else -1)
            for peer, other in self.keys.items()
            if peer != site
        ]
        zeros, buffer = memoryview(bytes(8 * _CHUNK)), bytearray(8 * _CHUNK + 64)
        mask = torch.frombuffer(buffer, dtype=torch.int64)
        for name, _ in shapes:
            terms[name] = terms[name].to("cpu", copy=True, memory_format=torch.contiguous_format)
            for chunk in terms[name].view(-1).split(_CHUNK):
                for stream, sign in streams:
                    stream.update_into(zeros[: chunk.nbytes], buffer)
                    chunk.add_(mask[: len(chunk)], alpha=sign)
        return terms

    def _laid_out(self, terms: Weights) -> Weights:
        """Return dense terms with all of the layout's names, and no other of its families."""
        families = {name.partition("/")[0] for name in self.layout}
        dense = {name: v for name, v in terms.items() if name.partition("/")[0] not in families}
        for name, shape in self.layout.items():
            term = terms.get(name)
            if term is not None and term.ndim == len(shape):
                dense[name] = term
                continue
            dense[name] = torch.zeros(shape, dtype=torch.int64)
            if term is not None:  # A sparse vector, as a row of cells and a row of counts.
                dense[name].index_add_(0, *term)
        return dense


def with_cohort(content: RecordDict, cohort: Cohort | None) -> RecordDict:
    """Return a message's content with `cohort`, in place of any other."""
    added = {_RECORD: ConfigRecord({"json": cohort.model_dump_json()})} if cohort else {}
    return RecordDict({name: part for name, part in content.items() if name != _RECORD} | added)


def public_key(key: X25519PrivateKey) -> str:
    """Return the text that a key's peers need."""
    return key.public_key().public_bytes_raw().hex()


def simulated_key(client: str) -> X25519PrivateKey:
    """Return the key of a simulated client, which is no secret."""
    return X25519PrivateKey.from_private_bytes(hashlib.sha256(client.encode()).digest())


def _stream(key: X25519PrivateKey, other: str, common: bytes) -> CipherContext:
    secret = key.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(other)))
    once = HKDF(hashes.SHA256(), 32, None, b"fu-flower mask" + common).derive(secret)
    return Cipher(algorithms.ChaCha20(once, bytes(16)), None).encryptor()
