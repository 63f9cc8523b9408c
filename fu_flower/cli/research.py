"""The commands that list and compare methods: `fu methods`, `fu compare` and `fu sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from fu_flower.cli.lazy import api, research
from fu_flower.cli.options import AsJson, Pairs, RunFolder, pairs, show
from fu_flower.cli.typer_app import App

app = App()


@app.command()
def methods(
    folder: Annotated[
        Path | None,
        typer.Argument(metavar="[RUN]", help="Also say which are possible in this run."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the unlearning methods and what they need."""
    show(api.methods(folder), research.methods, as_json)


@app.command()
def compare(
    folder: RunFolder,
    client: Annotated[
        list[str], typer.Option(metavar="ID", help="Who would leave. May be repeated.")
    ],
    methods: Annotated[
        list[str], typer.Option(metavar="A,B|all", help="Names, or module:Class, or `all`.")
    ],
    arguments: Pairs = None,
    as_json: AsJson = False,
) -> None:
    """Run several methods from one original, and judge them alike."""
    show(api.compare(folder, client, methods, pairs(arguments)), research.comparison, as_json)
    page = api.report(folder)
    if not as_json:
        print(f"The report is {page}")


@app.command()
def sweep(
    preset: Annotated[Path, typer.Argument(metavar="PRESET.toml", help="It has a [sweep] table.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the runs and results.csv.")],
    arguments: Pairs = None,
    as_json: AsJson = False,
) -> None:
    """Compare methods over a grid of settings, leavers and seeds."""
    show(api.sweep(preset, out, pairs(arguments)), research.sweep, as_json)
    if not as_json:
        print(f"Every model's figures are in {out / 'results.csv'}")
