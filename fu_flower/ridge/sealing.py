"""Hiding a node's sums on their way to the server, as Flower writes every message to a database.

The node adds a pad that follows from an X25519 exchange with keys that last for one sum and are
never stored. So what the database holds can never be read.
"""

import torch
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fu_flower.engine import Weights


class OneTimeKey:
    """One side's key for a single sum. `public` is the text that the other side needs."""

    def __init__(self) -> None:
        self._key = X25519PrivateKey.generate()
        self.public = self._key.public_key().public_bytes_raw().hex()

    def add_pad(self, sums: Weights, other: str, sign: int) -> None:
        """Add the pad that this side shares with the `other` to int64 `sums`, modulo 2⁶⁴.

        Raises:
            ValueError: `other` is no key.
        """
        secret = self._key.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(other)))
        key = HKDF(hashes.SHA256(), 32, None, b"fu-flower sums").derive(secret)
        stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
        for _, total in sorted(sums.items()):
            pad = bytearray(stream.update(bytes(total.nbytes)))
            total.add_(torch.frombuffer(pad, dtype=torch.int64).view(total.shape), alpha=sign)
