"""The server's list of sites: whom it has invited, who has sent keys, and whom it has admitted."""

import hashlib
import hmac
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_ssh_public_key
from pydantic import BaseModel

from fu_flower.deploy.federation import Federation
from fu_flower.store.records import JsonFile
from fu_flower.utils import signing
from fu_flower.utils.errors import BadInput, unknown
from fu_flower.utils.files import file_lock
from fu_flower.utils.names import sort_names


class SiteKeys(BaseModel):
    """A site's public keys: the `signer`'s, and with its `signature` the `node`'s."""

    signer: str
    node: str
    signature: str

    @classmethod
    def signed_by(cls, key: Ed25519PrivateKey, site: str, node: str) -> Self:
        """Return the keys of `site`, given its node's public key in OpenSSH's format."""
        signer, signature = (
            key.public_key().public_bytes_raw(),
            signing.sign(key, _said(site, node)),
        )
        return cls(signer=signer.hex(), node=node, signature=signature)

    def node_key(self) -> ec.EllipticCurvePublicKey | None:
        """Return the key with which the node signs its calls, or None if that is no such key."""
        try:
            key = load_ssh_public_key(self.node.encode())
        except (ValueError, UnsupportedAlgorithm):
            return None
        return key if isinstance(key, ec.EllipticCurvePublicKey) else None

    def are_of(self, site: str) -> bool:
        """Return whether the signer has vouched for the node's key, as that site's."""
        is_signed = signing.is_signed_by(self.signer, _said(site, self.node), self.signature)
        return is_signed and self.node_key() is not None


def _said(site: str, node: str) -> list[str]:
    return ["fu-flower node key", site, node]


class Application(BaseModel):
    """What a site sends to enrol, and again to learn the roster."""

    site: str
    invitation: str
    keys: SiteKeys


class Roster(BaseModel):
    """The signing key of each `admitted` site, and the sites that are still `awaited`."""

    admitted: dict[str, str] = {}
    awaited: list[str] = []


class Enrolment(BaseModel):
    """The hash of a site's `invitation`, and its `keys` once it has sent them."""

    invitation: str
    keys: SiteKeys | None = None
    is_admitted: bool = False


class Enrolments(JsonFile):
    """Each site's enrolment, in `server/sites.json`."""

    sites: dict[str, Enrolment] = {}

    @classmethod
    def of(cls, federation: Federation) -> Self:
        """Return a federation's list as it is now."""
        return cls.read(path) if (path := federation.enrolments).exists() else cls()

    @classmethod
    @contextmanager
    def editing(cls, federation: Federation) -> Iterator[Self]:
        """Yield the list, and save it after the block. The SuperLink edits it too."""
        with file_lock(federation.enrolments):
            before = (enrolments := cls.of(federation)).model_copy(deep=True)
            yield enrolments
            if enrolments != before:
                enrolments.write(federation.enrolments)

    def site(self, name: str) -> Enrolment:
        """Return a site's enrolment, or raise BadInput."""
        if name not in self.sites:
            raise unknown("site", name, sort_names(self.sites))
        return self.sites[name]

    def invite(self, site: str) -> str:
        """Return a new invitation for a site. Its earlier keys and invitation no longer count."""
        self.sites[site] = Enrolment(invitation=hash_of(invitation := secrets.token_urlsafe()))
        return invitation

    def receive(self, application: Application) -> None:
        """Keep the keys that an invited site sends first.

        Raises:
            BadInput: The invitation is not valid, or has been used with other keys.
        """
        entry = self.sites.get(site := application.site)
        if not (entry and hmac.compare_digest(entry.invitation, hash_of(application.invitation))):
            raise BadInput(f"The server has no such invitation for {site}. {_INVITE}")
        others = [other.keys for name, other in self.sites.items() if other.keys and name != site]
        if not application.keys.are_of(site) or application.keys.node in (k.node for k in others):
            raise BadInput(f"The keys of {site} are damaged, or another site's. {_INVITE}")
        if entry.keys not in (None, application.keys):
            raise BadInput(f"The invitation of {site} has been used with other keys. {_INVITE}")
        entry.keys = application.keys

    @property
    def admitted(self) -> dict[str, SiteKeys]:
        """The keys of the sites that may connect."""
        return {name: e.keys for name, e in self.sites.items() if e.is_admitted and e.keys}

    @property
    def roster(self) -> Roster:
        """What the sites are asked to approve."""
        signers = {name: keys.signer for name, keys in self.admitted.items()}
        return Roster(admitted=signers, awaited=sort_names(self.sites.keys() - signers.keys()))


_INVITE = "The operator makes a new one with `fu deploy rekey-site`."


def hash_of(invitation: str) -> str:
    """Return what is kept of an invitation."""
    return hashlib.sha256(invitation.encode()).hexdigest()
