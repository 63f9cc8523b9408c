"""The folder that `fu deploy init` writes: its paths, and the checks on hosts and site ids."""

import ipaddress
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from fu_flower.store.layout import FORMAT
from fu_flower.store.records import read_json
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import write_json

LINK_NAME = "federation"
"""The SuperLink's name in Flower's config, which is also the value for the setting `runtime`."""

LOOPBACK = "127.0.0.1"
INVITATION = "invitation"
"""In a site's folder: the secret with which it sends its public keys to the server."""

_RECORD = "federation.json"
_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", re.IGNORECASE | re.ASCII)
_LONGEST_ID = 100


@dataclass(frozen=True)
class Federation:
    """A federation's folder and addresses.

    Sites connect to the front, a reverse proxy, at `hosts[0]` and `port`. The SuperLink behind it
    is at `link_host` and `link_port`: on loopback, unless it has a container of its own.
    """

    path: Path
    hosts: Sequence[str]
    port: int
    link_port: int
    link_host: str = LOOPBACK

    def __post_init__(self) -> None:
        for host in (*self.hosts, self.link_host):
            _check_host(host)
        if self.link_host != LOOPBACK and as_ip(self.link_host):
            raise BadInput("--link-host is a container's name, and not an IP address.")
        if not (0 < self.port < 65536 and 0 < self.link_port < 65536):
            raise BadInput("A port runs from 1 to 65535. Change --port or --link-port.")
        if self.port == self.link_port:
            raise BadInput("The front and the SuperLink need a port each. Change --link-port.")

    @classmethod
    def open(cls, path: Path) -> "Federation":
        """Open the folder that `fu deploy init` wrote."""
        folder = path.expanduser().absolute()
        if not (folder / _RECORD).is_file():
            raise BadInput(f"{path} has no {_RECORD}. Give the folder of `fu deploy init`.")
        record = read_json(folder / _RECORD)
        try:
            link_host = record.get("link_host", LOOPBACK)
            return cls(folder, record["hosts"], record["port"], record["link_port"], link_host)
        except (KeyError, TypeError) as error:
            raise BadInput(f"{folder / _RECORD} is damaged. Restore it from a backup.") from error

    def save(self) -> None:
        """Write `federation.json`, which marks the folder as a federation."""
        record = {"hosts": list(self.hosts), "port": self.port, "link_port": self.link_port}
        write_json(self.path / _RECORD, {"format": FORMAT} | record | {"link_host": self.link_host})

    @property
    def server(self) -> Path:
        """The folder of the SuperLink and its front."""
        return self.path / "server"

    @property
    def connection(self) -> Path:
        """The value of FLWR_HOME for `fu` and `flwr`."""
        return self.path / "connection"

    @property
    def authority_key(self) -> Path:
        """The file of the key that signs the server's certificate. No running part needs it."""
        return self.path / "authority" / "ca.key"

    @property
    def address(self) -> str:
        """The `host:port` to which the sites connect."""
        host = self.hosts[0]
        return f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"

    @property
    def is_local(self) -> bool:
        """Whether only sites on this machine can connect."""
        return all(host == "localhost" or _is_loopback(host) for host in self.hosts)

    @property
    def link_address(self) -> str:
        """The `host:port` at which `fu` and the front reach the SuperLink."""
        return f"{self.link_host}:{self.link_port}"

    @property
    def enrolments(self) -> Path:
        """The file that lists the sites."""
        return self.server / "sites.json"

    @property
    def token_file(self) -> Path:
        """The file of the secret that opens the SuperLink's control API."""
        return self.server / "control.token"

    def control_token(self) -> str:
        """Return that secret, or raise BadInput if an earlier release wrote the folder."""
        if not (self.token_file.is_file() and self.enrolments.is_file()):
            raise BadInput(f"{self.path} is of an earlier release. Run `fu deploy renew` on it.")
        return self.token_file.read_text().strip()

    def site(self, name: str) -> Path:
        """Return the folder that is handed to a site."""
        return self.path / "sites" / name

    def check_new_sites(self, names: Sequence[str], known: Collection[str] = ()) -> None:
        """Raise BadInput if an id is taken, or cannot be both a folder's name and a setting."""
        taken = {name.casefold() for name in known}
        for name in names:
            plain = name.isprintable() and name == name.strip() and not set(name) & set("/\\,")
            if not (plain and 0 < len(name.encode()) <= _LONGEST_ID) or name.startswith("."):
                raise BadInput(
                    f"{name!r} cannot be a site's id. Use 1 to {_LONGEST_ID} bytes of text without "
                    "slashes or commas, with no dot at the start and no space at either end."
                )
            if name.casefold() in taken or self.site(name).exists():
                raise BadInput(f"There is a site {name!r} already. Give each site its own id.")
            taken.add(name.casefold())


def as_ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """Return `host` as an IP address, or None if it is not one."""
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    return (address := as_ip(host)) is not None and address.is_loopback


def _check_host(host: str) -> None:
    if address := as_ip(host):
        usable = not address.is_unspecified and "%" not in host
    else:
        labels = host.split(".")
        usable = len(host) < 254 and all(map(_LABEL.fullmatch, labels)) and not labels[-1].isdigit()
    if not usable:
        raise BadInput(
            f"{host!r} is not an address that a site can connect to. Give --host a DNS name or "
            "an IP address, without a scheme or a port."
        )
