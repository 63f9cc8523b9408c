"""The commands of `fu deploy`. Each parses its arguments and calls `fu_flower.deploy`."""

import shlex
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fu_flower.cli.lazy import display, federations, settings
from fu_flower.cli.options import App, AsJson, Pairs, pairs, show_findings
from fu_flower.utils.errors import BadInput
from fu_flower.utils.terminal import one_line

if TYPE_CHECKING:
    from fu_flower.deploy.federation import Federation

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
Site = Annotated[Path, typer.Argument(metavar="SITE", help="The site's folder.")]
SiteIds = Annotated[list[str], typer.Option("--site", metavar="ID", help="May be repeated.")]
Superlink = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Default: the address in `start`.")
]
_APPROVE = "Every site then approves the new roster, with `fu deploy enrol`."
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
    """Write the server's files, and a folder with an invitation for each site."""
    from fu_flower.deploy.provision import create

    sites = site or ["site-1", "site-2", "site-3"]
    link_port = port + 1 if link_port is None else link_port
    path, link = folder.expanduser().absolute(), (link_port, link_host or federations.LOOPBACK)
    federation = federations.Federation(path, host or ["localhost"], port, *link)
    create(federation, sites, sample_data)
    print(f"""\
Wrote a federation of {len(sites)} sites, which connect to {federation.address}.

On this machine, keep these two running:
  {_quoted_path(folder, "server/start-superlink")}
  {_quoted_path(folder, "server/start-front")}
Hand each site its folder in {folder / "sites"}. It sets `data` in node.toml, makes its
keys with `fu deploy enrol .`, and runs ./start. Admit the sites, and then train:
  fu deploy admit {_quoted_path(folder)}
  . {_quoted_path(folder, "connection/env")}
  fu train runtime={federations.LINK_NAME} sites.expected={len(sites)} --out RUN""")
    if federation.is_local:
        print(f"\nFor sites on other machines: fu deploy renew {_quoted_path(folder)} --host NAME")


@app.command()
def add_site(folder: Folder, site: SiteIds) -> None:
    """Write a folder with an invitation for a new site."""
    from fu_flower.deploy.provision import add_sites

    add_sites(_enrolling(folder), site)
    for name in site:
        print(one_line(f"Hand {folder / 'sites' / name} to the site."))
    print(f"It enrols, and you admit it. {_APPROVE} It joins a run at the next `fu train`.")


@app.command()
def rekey_site(folder: Folder, site: SiteIds) -> None:
    """Shut out a site's keys at once, and invite it to make new ones."""
    from fu_flower.deploy.provision import rekey_sites

    rekey_sites(_enrolling(folder), site)
    for name in site:
        print(one_line(f"Hand {folder / 'sites' / name / federations.INVITATION} to the site."))
    print(f"It enrols again, you admit it, and it restarts. {_APPROVE}")


@app.command()
def remove_site(folder: Folder, site: SiteIds) -> None:
    """Shut a site out at once. `fu erase` takes its data out of a model, so run that first."""
    from fu_flower.deploy.provision import remove_sites

    remove_sites(_enrolling(folder), site)
    print(one_line(f"Shut out {', '.join(site)}. {_APPROVE}"))


@app.command()
def enrol(
    folder: Site,
    superlink: Superlink = None,
    fingerprint: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT", help="Approve the roster unasked, if it has this fingerprint."
        ),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Approve any roster, for a trial.")] = False,
) -> None:
    """At a site, make its keys, send the public ones, and approve the other sites' keys."""
    from fu_flower.deploy.site import WITH_TWO_SITES, SiteFolder
    from fu_flower.utils.signing import roster_fingerprint, signer_fingerprint

    (site := SiteFolder.open(folder, superlink)).make_keys()
    own = signer_fingerprint(site.identity.signer)
    print(one_line(f"Tell the operator that {site.name} has the fingerprint {own}."), flush=True)
    with display.showing_progress():
        roster = site.await_roster()
    peers = {name: signer for name, signer in roster.items() if name != site.name}
    before = site.identity.peers() if site.identity.is_enrolled else {}
    for name in sorted({*peers, *before}):
        change = "new" if name not in before else "removed" if name not in peers else "new keys"
        note = f" ({change})" * (peers.get(name) != before.get(name))
        print(one_line(f"  {signer_fingerprint((before | peers)[name])}  {name}{note}"))
    print(f"The roster has the fingerprint {(shown := roster_fingerprint(roster))}.")
    if len(roster) == 2:
        print(WITH_TWO_SITES)
    if fingerprint is not None and fingerprint.lower().replace(" ", "") != shown.replace(" ", ""):
        raise BadInput(
            "That is not the roster's fingerprint, so nothing was approved. Ask the sites."
        )
    if peers != before and not (yes or fingerprint):
        typer.confirm("Do the other sites see the same, asked by another channel?", abort=True)
    site.identity.approve(peers)
    print("The roster is approved.")


@app.command()
def admit(
    folder: Folder,
    wait: Annotated[bool, typer.Option("--wait", help="Go on until all are admitted.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Admit any keys, for a trial.")] = False,
) -> None:
    """Admit the sites that have sent their keys, and list all with their fingerprints."""
    from fu_flower.deploy.enrolments import Enrolments
    from fu_flower.utils.signing import roster_fingerprint, signer_fingerprint

    federation, asked = _enrolling(folder), set[str]()
    while True:
        for name, entry in Enrolments.of(federation).sites.items():
            if entry.keys and not entry.is_admitted and name not in asked:
                asked.add(name)
                shown = signer_fingerprint(entry.keys.signer)
                question = f"Does {name} say that its fingerprint is {shown}?"
                if yes or typer.confirm(one_line(question)):
                    with Enrolments.editing(federation) as enrolments:
                        enrolments.site(name).is_admitted = enrolments.site(name).keys == entry.keys
        roster = Enrolments.of(federation).roster
        if not wait or asked.issuperset(roster.awaited):
            break
        time.sleep(0.5)
    for name, signer in roster.admitted.items():
        print(one_line(f"  {signer_fingerprint(signer)}  {name}"))
    if roster.awaited:
        print(one_line(f"Not admitted yet: {', '.join(roster.awaited)}."))
    else:
        print(f"The roster has the fingerprint {roster_fingerprint(roster.admitted)}.")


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
    was_enrolled = before.enrolments.exists()
    until = provision.renew(before, host or (), authority, link_host)
    print(f"The new certificate lasts until {until:%Y-%m-%d}. Restart the SuperLink and the front.")
    if not was_enrolled:
        print(
            f"The sites now make their own keys. Hand each its invitation in {folder / 'sites'}. "
            "It runs `fu deploy enrol`, and you run `fu deploy admit`."
        )
    if authority:
        print(f"Each site needs the new {folder / 'server' / 'ca.crt'}.")
    if (address := federations.Federation.open(folder).address) != before.address:
        print(f"A site that has its folder already must run ./start --superlink {address}")


@app.command()
def check(
    folder: Site, arguments: Pairs = None, superlink: Superlink = None, as_json: AsJson = False
) -> None:
    """At a site, test the address, certificate, clock, key, version, policy, masks and data."""
    from fu_flower.deploy.check import check_site
    from fu_flower.deploy.site import SiteFolder

    chosen = settings.validate(pairs(arguments))
    show_findings(check_site(SiteFolder.open(folder, superlink), chosen), as_json)


def _enrolling(folder: Path) -> "Federation":
    """Open a federation, or refuse one whose sites an earlier release gave their keys."""
    (federation := federations.Federation.open(folder)).control_token()
    return federation


def _quoted_path(folder: Path, name: str = "") -> str:
    """Return a path quoted for the shell, in a form that is never taken for an option."""
    path = str(folder / name)
    return shlex.quote(f"./{path}" if path.startswith("-") else path)
