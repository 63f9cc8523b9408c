"""A site's signed word that it has carried out a purge. It does not name the site."""

from typing import Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import BaseModel

from fu_flower.store.records import now
from fu_flower.utils import signing


class Confirmation(BaseModel):
    """The `signer`'s `signature` that at that `time` it had erased its copies for `erasures`.

    Each of those is a request's `erasure_id`, with the hash of that request's result.
    """

    erasures: dict[str, str]
    time: str
    signer: str
    signature: str = ""

    @classmethod
    def signed_by(cls, key: Ed25519PrivateKey, erasures: dict[str, str]) -> Self:
        """Return a confirmation of this moment."""
        new = cls(erasures=erasures, time=now(), signer=key.public_key().public_bytes_raw().hex())
        return new.model_copy(update={"signature": signing.sign(key, new._statement())})

    def holds_for(self, erasures: dict[str, str]) -> bool:
        """Return whether the signature holds, and is for all of `erasures`."""
        is_signed = signing.is_signed_by(self.signer, self._statement(), self.signature)
        return is_signed and erasures.items() <= self.erasures.items()

    def _statement(self) -> list[object]:
        return ["fu-flower purge", self.erasures, self.time]
