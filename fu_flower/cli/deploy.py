"""The commands of `fu deploy`. Each parses its arguments and calls `fu_flower.deploy`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from fu_flower.cli.lazy import federations, settings
from fu_flower.cli.options import App, AsJson, Pairs, pairs, show_findings

app = App(help="Set up a federation across machines.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The federation's folder.")]
LinkHost = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The SuperLink's container, on a network that only the front and `fu` share. The "
        "SuperLink then listens beyond loopback.",
    ),
]
_HOST_HELP = "A name or address of the server. May be repeated; sites use the first."


@app.command()
def init(
    folder: Folder,
    site: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="May be repeated. Default: site-1, site-2 and site-3."),
    ] = None,
    host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help=f"{_HOST_HELP} Default: localhost.")
    ] = None,
    port: Annotated[int, typer.Option(metavar="N", help="The port that sites connect to.")] = 8443,
    link_port: Annotated[
        int | None,
        typer.Option(metavar="N", help="The SuperLink's port on loopback. Default: --port + 1."),
    ] = None,
    sample_data: Annotated[
        bool, typer.Option("--sample-data", help="Give each site some digits, for a trial.")
    ] = False,
    link_host: LinkHost = None,
) -> None:
    """Write certificates, keys, start scripts, and a folder for each site."""
    from fu_flower.deploy.provision import create

    sites = site or ["site-1", "site-2", "site-3"]
    link_port = port + 1 if link_port is None else link_port
    path, link = folder.expanduser().absolute(), (link_port, link_host or federations.LOOPBACK)
    federation = federations.Federation(path, host or ["localhost"], port, *link)
    create(federation, sites, sample_data)
    print(f"""\
Wrote a federation of {len(sites)} sites, which connect to {federation.address}.

On this machine, keep these two running, and then register the sites:
  {_quoted_path(folder, "server/start-superlink")}
  {_quoted_path(folder, "server/start-front")}
  {_quoted_path(folder, "server/register-sites")}
Hand each site its folder in {folder / "sites"}. It sets `data` in node.toml, tests the
folder with `fu deploy check`, and runs ./start.
Then train:
  . {_quoted_path(folder, "connection/env")}
  fu train runtime={federations.LINK_NAME} sites.expected={len(sites)} --out RUN""")
    if federation.is_local:
        print(f"\nFor sites on other machines: fu deploy renew {_quoted_path(folder)} --host NAME")


@app.command()
def add_site(
    folder: Folder, site: Annotated[list[str], typer.Option(metavar="ID", help="May be repeated.")]
) -> None:
    """Write a key and a folder for a new site."""
    from fu_flower.deploy.provision import add_sites

    add_sites(federations.Federation.open(folder), site)
    for name in site:
        print(f"Hand {folder / 'sites' / name} to the site.")
    register = _quoted_path(folder, "server/register-sites")
    print(f"Run {register}. A site joins at the next `fu train`.")


@app.command()
def renew(
    folder: Folder,
    host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help=f"{_HOST_HELP} Default: as before.")
    ] = None,
    authority: Annotated[
        bool, typer.Option("--authority", help="Also replace the authority that the sites trust.")
    ] = False,
    link_host: LinkHost = None,
) -> None:
    """Make a new certificate for the server, and write the scripts again."""
    from fu_flower.deploy import provision

    before = federations.Federation.open(folder)
    until = provision.renew(before, host or (), authority, link_host)
    print(f"The new certificate lasts until {until:%Y-%m-%d}. Restart the SuperLink and the front.")
    if authority:
        print(f"Each site needs the new {folder / 'server' / 'ca.crt'}.")
    if (address := federations.Federation.open(folder).address) != before.address:
        print(f"A site that has its folder already must run ./start --superlink {address}")


@app.command()
def check(
    folder: Annotated[Path, typer.Argument(metavar="SITE", help="The site's folder.")],
    arguments: Pairs = None,
    superlink: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Default: the address in `start`.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """At a site, test the address, certificate, clock, key, version, policy and data."""
    from fu_flower.deploy.check import check_site

    chosen = settings.validate(pairs(arguments))
    show_findings(check_site(folder.expanduser().absolute(), chosen, superlink), as_json)


def _quoted_path(folder: Path, name: str = "") -> str:
    """Return a path quoted for the shell, in a form that is never taken for an option."""
    path = str(folder / name)
    return shlex.quote(f"./{path}" if path.startswith("-") else path)
