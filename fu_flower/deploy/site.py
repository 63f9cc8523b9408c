"""A site's own folder: its node config, its server, and the keys that it makes for itself."""

import re
import ssl
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_ssh_private_key

from fu_flower.clients.identity import Identity
from fu_flower.deploy import keys
from fu_flower.deploy.enrolments import Application, Roster, SiteKeys, hash_of
from fu_flower.deploy.federation import INVITATION
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.files import private_folder, write_bytes
from fu_flower.utils.progress import log

TIMEOUT = 10
WITH_TWO_SITES = "With two sites, each can infer the other's updates from the total."
_SECONDS_TO_REACH = 60


@dataclass(frozen=True)
class SiteFolder:
    """The folder at `path`, whose server is at `address`."""

    path: Path
    address: str

    @classmethod
    def open(cls, path: Path, address: str | None = None) -> Self:
        """Open a site's folder. The default `address` is the one in its start script.

        Raises:
            BadInput: The folder is not a site's, or names no server.
        """
        if not all((path / name).is_file() for name in ("start", "node.toml")):
            raise BadInput(
                f"{path} lacks start or node.toml. Give a site's folder, as in DIR/sites."
            )
        written = re.search(
            r"--superlink[ =]['\"]?([^\s'\"]+)", (path / "start").read_text("utf-8")
        )
        address = address or (written[1] if written else "")
        host, _, port = address.rpartition(":")
        if not (host and port.isdecimal() and int(port) < 65536):
            raise BadInput(f"{address!r} is not the server's address. Give --superlink HOST:PORT.")
        return cls(path.expanduser().absolute(), address)

    def config(self) -> dict[str, Any]:
        """Return the node config, or raise BadInput if Flower could not use it."""
        try:
            config = tomllib.loads((path := self.path / "node.toml").read_text("utf-8"))
        except ValueError as error:
            raise BadInput(
                f"{path} is not TOML in UTF-8 without a BOM ({error}). Mend it."
            ) from error
        if missing := [key for key in ("client", "data", "state") if key not in config]:
            raise BadInput(f"{path} lacks {', '.join(missing)}. Add that.")
        if lists := [key for key, value in config.items() if isinstance(value, list)]:
            raise BadInput(f'Flower takes no list in {path}. Write {lists[0]} = "a,b".')
        return config

    @property
    def name(self) -> str:
        """The site's id."""
        return str(self.config()["client"])

    @property
    def identity(self) -> Identity:
        """Its signing key and approved peers."""
        return Identity(self.path / Identity.of_site(self.config()).folder)

    def node_key(self) -> ec.EllipticCurvePrivateKey:
        """Return the key with which the node signs its calls, or raise BadInput."""
        try:
            key = load_ssh_private_key((self.path / "site.key").read_bytes(), None)
        except (OSError, ValueError, TypeError):
            key = None
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise BadInput(
                "site.key is missing or damaged. Run `fu deploy enrol` here. If the site has "
                "enrolled before, it needs a new invitation from `fu deploy rekey-site`."
            )
        return key

    def trust(self) -> ssl.SSLContext:
        """Return a context that trusts the federation's authority alone."""
        return ssl.create_default_context(cafile=self.path / "ca.crt")

    def make_keys(self) -> None:
        """Make new keys, unless the site has made some for its present invitation."""
        used, invitation = self.identity.folder / "invitation.sha256", hash_of(self._invitation())
        if used.exists() and used.read_text() == invitation:
            return
        private_folder(used.parent)
        self.identity.key_path.unlink(missing_ok=True)
        self.identity.key()
        write_bytes(self.path / "site.key", keys.new_site_key().encode())
        write_bytes(used, invitation.encode())

    def await_roster(self) -> dict[str, str]:
        """Send the public keys, and return every site's signing key once all are admitted.

        Raises:
            BadInput: The server refuses the invitation, or has other keys for this site.
        """
        shown: list[str] = []
        while (roster := self._apply()).awaited:
            if roster.awaited != shown:
                log.info(
                    "Waiting for the operator to admit %s.", ", ".join(shown := roster.awaited)
                )
            time.sleep(1)
        if roster.admitted.get(self.name) != self.identity.signer:
            raise BadInput("The server lists another key for this site. Tell its operator.")
        return roster.admitted

    def _apply(self) -> Roster:
        own = SiteKeys.signed_by(self.identity.key(), self.name, keys.public_text(self.node_key()))
        body = Application(site=self.name, invitation=self._invitation(), keys=own).model_dump()
        deadline = time.monotonic() + _SECONDS_TO_REACH
        while True:
            try:
                url = f"https://{self.address}/enrol"
                reply = httpx.post(url, json=body, verify=self.trust(), timeout=TIMEOUT)
                if reply.status_code == httpx.codes.CONFLICT:
                    raise BadInput(reply.text)
                return Roster.model_validate_json(reply.raise_for_status().content)
            except (httpx.HTTPError, OSError) as error:
                if time.monotonic() > deadline or "CERTIFICATE" in str(error):
                    raise RunFailed(
                        f"The server at {self.address} did not take the keys "
                        f"({str(error).splitlines()[0]}). `fu deploy check` names the cause."
                    ) from error
            time.sleep(1)

    def _invitation(self) -> str:
        if not (path := self.path / INVITATION).is_file():
            raise BadInput(f"{path} is missing. Get it from the operator's DIR/sites/{self.name}.")
        return path.read_text("utf-8-sig", "replace").strip()
