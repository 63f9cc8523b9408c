"""The commands that make and check a certificate: `fu certify` and `fu verify`."""

from pathlib import Path
from typing import Annotated

import typer

from fu_flower.cli.lazy import api, display, tables
from fu_flower.cli.options import (
    App,
    AsJson,
    Organisation,
    PrivateKey,
    RequestName,
    RunFolder,
    show,
)
from fu_flower.utils.terminal import one_line

app = App()


@app.command()
def certify(
    folder: RunFolder,
    to: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")],
    request: RequestName = None,
    organisation: Organisation = None,
    key: PrivateKey = None,
) -> None:
    """Write one page on a request for a data protection officer, and sign it."""
    with display.showing_progress():
        page = api.certify(folder, to, request, organisation=organisation, key=key)
    signed, public = (page.with_suffix(suffix).name for suffix in (".json", ".pub"))
    print(one_line(f"Wrote {page}, with its signed copy {signed} and the public key {public}"))


@app.command()
def verify(
    certificate: Annotated[Path, typer.Argument(metavar="FILE.json", help="The signed file.")],
    key: Annotated[
        Path | None,
        typer.Option(metavar="PUBLIC_KEY", help="The key that you know to be the signer's."),
    ] = None,
    model: Annotated[
        Path | None,
        typer.Option(metavar="EXPORT", help="Check that the erasure holds in this model."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check a certificate's signature. No run folder is needed."""
    show(api.verify(certificate, key=key, model=model), tables.verified, as_json)
