"""A site's signing key, and the keys of the peers that it has approved."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fu_flower.store.records import JsonFile
from fu_flower.utils import signing
from fu_flower.utils.errors import BadInput


class _Peers(JsonFile):
    peers: dict[str, str]


@dataclass(frozen=True)
class Identity:
    """The `folder` with a site's signing key and its peers' public keys."""

    folder: Path

    @classmethod
    def of_site(cls, config: Mapping[str, Any]) -> Self:
        """Return the identity that a node config names."""
        return cls(Path(str(config.get("identity", "identity"))).expanduser())

    @property
    def key_path(self) -> Path:
        """The file of the private key."""
        return self.folder / "signing.key"

    @property
    def is_enrolled(self) -> bool:
        """Whether the site has its key, and has approved its peers."""
        return self.key_path.is_file() and self._peers_path.is_file()

    def key(self) -> Ed25519PrivateKey:
        """Return the signing key, which is made on first use."""
        return signing.private_key(self.key_path, tells=False)

    @property
    def signer(self) -> str:
        """The public key, in hex digits."""
        return self.key().public_key().public_bytes_raw().hex()

    def peers(self) -> dict[str, str]:
        """Return the public key of each approved peer, or raise BadInput if there are none yet."""
        if not self.is_enrolled:
            raise BadInput(
                "it has approved no peers to mask its sums with. Run `fu deploy enrol` there, or "
                "put `secure-sums = false` in its node config"
            )
        try:
            return _Peers.read(self._peers_path).peers
        except BadInput as error:
            raise BadInput(
                f"{self._peers_path} is damaged. Delete it, and run `fu deploy enrol` there"
            ) from error

    def approve(self, peers: Mapping[str, str]) -> None:
        """Replace the approved peers."""
        _Peers(peers=dict(peers)).write(self._peers_path)

    @property
    def _peers_path(self) -> Path:
        return self.folder / "peers.json"
