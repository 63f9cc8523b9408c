"""Writing a federation's folder, inviting and removing sites, and renewing its certificates."""

import json
import os
import secrets
import shutil
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
from PIL import Image

from fu_flower.data.styled_digits import styled_digits
from fu_flower.deploy import keys, scripts
from fu_flower.deploy.enrolments import Enrolments
from fu_flower.deploy.federation import INVITATION, LOOPBACK, Federation
from fu_flower.runtime.flower_private import credentials
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import replacing

_PRIVATE, _PLAIN, _SCRIPT = 0o600, 0o644, 0o755
_MAX_SAMPLE_SITES = 4
_IMAGES_A_PERSON = 8


def create(federation: Federation, sites: Sequence[str], with_samples: bool = False) -> None:
    """Write all that a federation needs into a folder that is new or empty."""
    path = federation.path
    nearest = next(folder for folder in (path, *path.parents) if os.path.lexists(folder))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise BadInput(f"{nearest} is not a folder that can be written to. Choose another.")
    if nearest == path and any(path.iterdir()):
        raise BadInput(
            f"{path} is not empty, and nothing was changed. Choose a new folder, or change a "
            "federation with `fu deploy add-site` and `fu deploy renew`."
        )
    federation.check_new_sites(sites)
    if len(sites) < 2:
        raise BadInput("A federation needs two sites or more. Give --site for each.")
    if with_samples and len(sites) > _MAX_SAMPLE_SITES:
        raise BadInput(
            f"There is sample data for {_MAX_SAMPLE_SITES} sites. Name no more than that."
        )
    _write_server(federation, keys.new_authority())
    add_sites(federation, sites)
    if with_samples:
        _write_samples([federation.site(site) / "data" for site in sites])
    federation.save()


def add_sites(federation: Federation, sites: Sequence[str]) -> None:
    """Write a folder for each of `sites`, with its invitation."""
    federation.check_new_sites(sites, Enrolments.of(federation).sites)
    _invite(federation, sites)
    for site in sites:
        _write(federation.site(site) / "node.toml", scripts.node_config(site))
        _write_site_connection(federation, site)


def rekey_sites(federation: Federation, sites: Sequence[str]) -> None:
    """Shut out the present keys of `sites`, and write each a new invitation."""
    for site in sites:
        Enrolments.of(federation).site(site)
    _invite(federation, sites)


def remove_sites(federation: Federation, sites: Sequence[str]) -> None:
    """Shut `sites` out. Their folders stay, as a site on this machine has its data there."""
    with Enrolments.editing(federation) as enrolments:
        for site in dict.fromkeys(sites):
            enrolments.site(site)
            del enrolments.sites[site]


def _invite(federation: Federation, sites: Sequence[str]) -> None:
    with Enrolments.editing(federation) as enrolments:
        for site in sites:
            federation.site(site).mkdir(0o700, parents=True, exist_ok=True)
            _write(federation.site(site) / INVITATION, enrolments.invite(site), _PRIVATE)


def renew(
    federation: Federation, hosts: Sequence[str], new_authority: bool, link_host: str | None = None
) -> datetime:
    """Write a new server certificate, and return when it expires. The sites' keys stay.

    Keys that an earlier release made for the sites do not, so those sites are invited anew.
    """
    hosts, link_host = hosts or federation.hosts, link_host or federation.link_host
    federation = replace(federation, hosts=hosts, link_host=link_host)
    if new_authority:
        authority = keys.new_authority()
    else:
        authority = keys.read_authority(federation.authority_key, federation.server / "ca.crt")
    until = _write_server(federation, authority)
    made_here = sorted(key.stem for key in (federation.server / "keys").glob("*.pub"))
    _invite(federation, [site for site in made_here if site not in Enrolments.of(federation).sites])
    shutil.rmtree(federation.server / "keys", ignore_errors=True)
    (federation.server / "register-sites").unlink(missing_ok=True)
    for site in Enrolments.of(federation).sites:
        if federation.site(site).is_dir():
            _write_site_connection(federation, site)
    federation.save()
    return until


def _write_server(federation: Federation, authority: keys.Credential) -> datetime:
    """Write the server's keys, scripts and configs, and return when its certificate expires."""
    names = [*federation.hosts, *{federation.link_host} - {LOOPBACK}]
    server, credential = federation.server, keys.new_server(authority, names)
    _write(federation.authority_key, authority.key_text, _PRIVATE)
    _write(server / "ca.crt", authority.certificate_text)
    _write(server / "server.key", credential.key_text, _PRIVATE)
    _write(server / "server.crt", credential.certificate_text)
    _write(server / "nginx.conf", scripts.nginx_config(federation))
    _write(server / "start-superlink", scripts.start_superlink(), _SCRIPT)
    _write(server / "start-front", scripts.start_front(), _SCRIPT)
    if not federation.token_file.exists():
        _write(federation.token_file, secrets.token_urlsafe(), _PRIVATE)
    login = credentials(federation.link_address, federation.token_file.read_text().strip())
    _write(federation.connection / "credentials.yaml", json.dumps(login), _PRIVATE)
    _write(federation.connection / "config.toml", scripts.connection(federation))
    _write(federation.connection / "env", scripts.environment(federation))
    return credential.certificate.not_valid_after_utc


def _write_site_connection(federation: Federation, site: str) -> None:
    """Write a site's copy of the authority's certificate, and its start script."""
    folder = federation.site(site)
    _write(folder / "ca.crt", (federation.server / "ca.crt").read_text())
    _write(folder / "start", scripts.start_site(federation), _SCRIPT)


def _write(path: Path, text: str, mode: int = _PLAIN) -> None:
    """Replace a file atomically, setting its permissions before it has any content."""
    with replacing(path, mode) as scratch:
        scratch.write_text(text, encoding="utf-8")


def _write_samples(folders: Sequence[Path]) -> None:
    """Write one domain of `styled-digits` into each folder, as `<class>/<number>.png`.

    The first gets every 8 and 9 in place of that, so that an audit can tell if a model knows it.
    Beside the folder, `people.csv` lists the same images and gives each to a made-up person.
    """
    images, labels, styles = styled_digits()
    first, *others = sorted(set(styles))
    domains = np.where(labels >= 8, first, np.where(np.isin(styles, others), styles, ""))
    for domain, folder in zip([first, *others], folders, strict=False):
        lines = ["path,label,person"]
        for place, row in enumerate(row for row, style in enumerate(domains) if style == domain):
            name = f"{labels[row]}/{row:04d}.png"
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(images[row]).save(folder / name)
            lines.append(f"{folder.name}/{name},{labels[row]},{domain}-{place // _IMAGES_A_PERSON}")
        _write(folder.with_name("people.csv"), "\n".join(lines) + "\n")
