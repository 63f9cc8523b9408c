"""Testing a site's folder before its first round, without disturbing a site that runs."""

import re
import socket
import ssl
import time
import tomllib
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_ssh_private_key

from fu_flower import __version__
from fu_flower.clients.policy import Policy
from fu_flower.data.client_dataset import site_selection
from fu_flower.data.load import draw, locate
from fu_flower.runtime.flower_private import is_registered
from fu_flower.settings import Settings
from fu_flower.utils.errors import BadInput, Finding, FuError, describe

_SECONDS_AHEAD, _SECONDS_BEHIND = 5, 305
"""How far a site's clock may be from the server's before Flower refuses its calls."""
_TIMEOUT = 10


def check_site(folder: Path, settings: Settings, address: str | None = None) -> list[Finding]:
    """Test the site in `folder`, which reads its data with `settings`.

    Raises:
        BadInput: The folder is not a site's, or names no server.
    """
    if not all((folder / name).is_file() for name in ("start", "node.toml")):
        raise BadInput(f"{folder} lacks start or node.toml. Give a site's folder, as in DIR/sites.")
    script = (folder / "start").read_text("utf-8")
    written = re.search(r"--superlink[ =]['\"]?([^\s'\"]+)", script)
    address = address or (written[1] if written else "")
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65536):
        raise BadInput(f"{address!r} is not the server's address. Give --superlink HOST:PORT.")
    server = _Server(folder, address, host.strip("[]"), int(port))
    return [*server.findings(), *_config_and_data(folder, settings)]


@dataclass(frozen=True)
class _Server:
    """The server as one site reaches it."""

    folder: Path
    address: str
    host: str
    port: int

    def findings(self) -> Iterator[Finding]:
        """Yield a finding for each test. One that fails leaves those that need it untested."""
        blocked = None
        for test in (self._address, self._certificate, self._clock, self._key, self._version):
            name = test.__name__.removeprefix("_")
            if blocked:
                yield Finding(name, None, f"Not tested, since the {blocked} fails.")
                continue
            try:
                yield Finding(name, *test())
            except (FuError, httpx.HTTPError) as error:
                yield Finding(name, False, describe(error))
                blocked = name if name != "key" else None

    def _address(self) -> tuple[bool, str]:
        try:
            socket.create_connection((self.host, self.port), _TIMEOUT).close()
        except (OSError, UnicodeError) as error:
            raise BadInput(
                f"Nothing answers at {self.address} ({error}). See that the server's front runs, "
                "that its port is open to this machine, and that `start` has the right address."
            ) from error
        return True, f"{self.address} answers."

    def _certificate(self) -> tuple[bool, str]:
        try:
            with (
                socket.create_connection((self.host, self.port), _TIMEOUT) as plain,
                self._trust().wrap_socket(plain, server_hostname=self.host) as secure,
            ):
                until = (secure.getpeercert() or {})["notAfter"]
        except OSError as error:
            cause = getattr(error, "verify_message", error)
            raise BadInput(
                f"ca.crt does not vouch for {self.host} ({cause}). Get the server's ca.crt. If the "
                f"name or the date is wrong, the operator runs `fu deploy renew DIR --host "
                f"{self.host}`."
            ) from error
        return True, f"It is valid for {self.host} until {until}."

    def _clock(self) -> tuple[bool, str]:
        stamp = self._get("/version").headers.get("date")
        if stamp is None:
            raise BadInput(f"{self.address} tells no time, so it is not the server's front.")
        ahead = time.time() - parsedate_to_datetime(stamp).timestamp() - 0.5  # It is rounded down.
        if -_SECONDS_BEHIND < ahead < _SECONDS_AHEAD:
            return True, f"It is within {abs(ahead) + 0.5:.0f} s of the server's."
        raise BadInput(
            f"It is {abs(ahead):.0f} s {'ahead of' if ahead > 0 else 'behind'} the server's. "
            f"Flower allows {_SECONDS_AHEAD} s ahead and {_SECONDS_BEHIND} s behind. Use NTP."
        )

    def _key(self) -> tuple[bool, str]:
        try:
            key = load_ssh_private_key((self.folder / "site.key").read_bytes(), None)
        except (OSError, ValueError, TypeError):
            key = None
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise BadInput("site.key is missing, damaged or unreadable. Copy it here again.")
        known = is_registered(self.address, self.folder / "ca.crt", key)
        if known is None:
            raise BadInput("The front runs, but the SuperLink does not. The operator starts it.")
        if not known:
            raise BadInput("The server does not know it. The operator runs server/register-sites.")
        return True, "The server has registered it."

    def _version(self) -> tuple[bool | None, str]:
        reply, version = self._get("/version"), f"fu-flower {__version__}"
        if reply.status_code != httpx.codes.OK:
            return None, "The server does not say. The operator runs `fu deploy renew DIR`."
        if reply.text != version:
            theirs = reply.text[:40]
            return False, f"The server has {theirs}, and this site {version}. Install the same."
        return True, f"Both have {version}."

    def _trust(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.folder / "ca.crt")

    def _get(self, path: str) -> httpx.Response:
        return httpx.get(f"https://{self.address}{path}", verify=self._trust(), timeout=_TIMEOUT)


def _config_and_data(folder: Path, settings: Settings) -> Iterator[Finding]:
    try:
        config = _node_config(folder / "node.toml")
        policy = Policy.of_site(config)
    except BadInput as error:
        yield Finding("policy", False, describe(error))
        yield Finding("data", None, "Not tested, since node.toml cannot be used.")
        return
    withheld = ", ".join(kind.words for kind in policy.withheld) or "nothing"
    binds = "It binds the operator." if policy.modules else "Without `modules`, it relies on trust."
    yield Finding("policy", True, f"It withholds {withheld}. {binds}")
    try:
        with chdir(folder):
            wanted = site_selection(str(config["data"]), settings, None)
            data = draw(wanted, locate(wanted.source, wanted.choices))
    except (FuError, OSError) as error:
        yield Finding("data", False, describe(error))
    else:
        counts = f"{len(data):,} samples in {len(data.labels.names)} classes."
        yield Finding("data", True, " ".join([counts, *data.account.lines()]))


def _node_config(path: Path) -> dict[str, Any]:
    try:
        config = tomllib.loads(path.read_text("utf-8"))
    except ValueError as error:
        raise BadInput(f"{path} is not TOML in UTF-8 without a BOM ({error}). Mend it.") from error
    if missing := [key for key in ("client", "data", "state") if key not in config]:
        raise BadInput(f"{path} lacks {', '.join(missing)}. Add that.")
    if lists := [key for key, value in config.items() if isinstance(value, list)]:
        raise BadInput(f'Flower takes no list in {path}. Write {lists[0]} = "a,b".')
    return config
