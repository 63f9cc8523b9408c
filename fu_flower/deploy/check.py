"""Testing a site's folder before its first round, without disturbing a site that runs."""

import socket
import time
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

import httpx

from fu_flower import __version__
from fu_flower.clients.policy import Policy
from fu_flower.data.client_dataset import site_selection
from fu_flower.data.load import draw, locate
from fu_flower.deploy.site import TIMEOUT, WITH_TWO_SITES, SiteFolder
from fu_flower.runtime.environment import FLOWERS_OWN_SUPERNODE
from fu_flower.runtime.flower_private import is_registered
from fu_flower.settings import Settings
from fu_flower.utils.errors import BadInput, Finding, FuError, describe
from fu_flower.utils.signing import roster_fingerprint

_SECONDS_AHEAD, _SECONDS_BEHIND = 5, 305
"""How far a site's clock may be from the server's before Flower refuses its calls."""


def check_site(site: SiteFolder, settings: Settings) -> list[Finding]:
    """Test a site, which reads its data with `settings`."""
    host, _, port = site.address.rpartition(":")
    server = _Server(site, site.address, host.strip("[]"), int(port))
    return [*server.findings(), *_config_and_data(site, settings)]


@dataclass(frozen=True)
class _Server:
    """The server as one site reaches it."""

    site: SiteFolder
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
            socket.create_connection((self.host, self.port), TIMEOUT).close()
        except (OSError, UnicodeError) as error:
            raise BadInput(
                f"Nothing answers at {self.address} ({error}). See that the server's front runs, "
                "that its port is open to this machine, and that `start` has the right address."
            ) from error
        return True, f"{self.address} answers."

    def _certificate(self) -> tuple[bool, str]:
        try:
            with (
                socket.create_connection((self.host, self.port), TIMEOUT) as plain,
                self.site.trust().wrap_socket(plain, server_hostname=self.host) as secure,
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
        known = is_registered(self.address, self.site.path / "ca.crt", self.site.node_key())
        if known is None:
            raise BadInput("The front runs, but the SuperLink does not. The operator starts it.")
        if not known:
            raise BadInput(
                "The server does not know it. Run `fu deploy enrol` here, and "
                "have the operator admit it."
            )
        return True, "The server has registered it."

    def _version(self) -> tuple[bool | None, str]:
        reply, version = self._get("/version"), f"fu-flower {__version__}"
        if reply.status_code != httpx.codes.OK:
            return None, "The server does not say. The operator runs `fu deploy renew DIR`."
        if reply.text != version:
            theirs = reply.text[:40]
            return False, f"The server has {theirs}, and this site {version}. Install the same."
        return True, f"Both have {version}."

    def _get(self, path: str) -> httpx.Response:
        return httpx.get(f"https://{self.address}{path}", verify=self.site.trust(), timeout=TIMEOUT)


def _config_and_data(site: SiteFolder, settings: Settings) -> Iterator[Finding]:
    try:
        policy = Policy.of_site(config := site.config())
    except BadInput as error:
        yield Finding("policy", False, describe(error))
        yield Finding("data", None, "Not tested, since node.toml cannot be used.")
        return
    yield Finding("policy", *_binding(site, policy))
    yield Finding("masks", *_masks(site, policy))
    try:
        with chdir(site.path):
            wanted = site_selection(str(config["data"]), settings, None)
            data = draw(wanted, locate(wanted.source, wanted.choices))
    except (FuError, OSError) as error:
        yield Finding("data", False, describe(error))
    else:
        counts = f"{len(data):,} samples in {len(data.labels.names)} classes."
        yield Finding("data", True, " ".join([counts, *data.account.lines()]))


def _binding(site: SiteFolder, policy: Policy) -> tuple[bool, str]:
    words = (site.path / "start").read_text("utf-8").split()
    if policy.modules is None:
        return False, (
            "It does not bind, as the server can have this site run any code. List in `modules` "
            "only what is installed here."
        )
    if "flower-supernode" in words or any(word.startswith(FLOWERS_OWN_SUPERNODE) for word in words):
        return False, (
            "It does not bind, as `start` runs Flower's own SuperNode, which runs the server's "
            "code. Have it run fu-supernode, without --isolation."
        )
    shared = ", ".join(kind.words for kind in sorted(policy.allowed)) or "nothing"
    return True, f"It binds the operator. Beside totals, sizes and names, it shares {shared}."


def _masks(site: SiteFolder, policy: Policy) -> tuple[bool | None, str]:
    if not policy.masks:
        return None, "It uses none, so the server sees each of its updates."
    if not site.identity.is_enrolled:
        return False, "It has approved no peers yet. Run `fu deploy enrol` here."
    try:
        peers = site.identity.peers()
        roster = roster_fingerprint(peers | {site.name: site.identity.signer})
    except BadInput as error:
        return False, describe(error)
    if len(peers) < (least := policy.least_peers(len(peers))):
        return False, f"It wants {least} peers in a sum, and has {len(peers)}. Lower `min-peers`."
    pair = f" {WITH_TWO_SITES}" * (len(peers) == 1)
    return (
        True,
        f"The approved roster of {len(peers) + 1} sites has the fingerprint {roster}.{pair}",
    )
