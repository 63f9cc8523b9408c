"""The commands that list and compare methods: `fu methods`, `fu compare` and `fu sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from fu_flower.cli.lazy import api, research
from fu_flower.cli.options import (
    App,
    AsJson,
    Classes,
    Everywhere,
    Groups,
    Missing,
    Pairs,
    RunFolder,
    Samples,
    SamplesFrom,
    ids,
    pairs,
    show,
)
from fu_flower.utils.errors import RunFailed

app = App()


@app.command()
def methods(
    folder: Annotated[
        Path | None,
        typer.Argument(metavar="[RUN]", help="Also say which are possible in this run."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the unlearning methods, what they forget and what they need."""
    show(api.methods(folder), research.methods, as_json)


@app.command()
def compare(
    folder: RunFolder,
    methods: Annotated[
        list[str], typer.Option(metavar="A,B|all", help="Names, or module:Class, or `all`.")
    ],
    arguments: Pairs = None,
    client: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Who would leave, or else where to look. May be repeated."),
    ] = None,
    group: Groups = None,
    sample: Samples = None,
    samples_from: SamplesFrom = None,
    classes: Classes = None,
    missing: Missing = False,
    everywhere: Everywhere = False,
    as_json: AsJson = False,
) -> None:
    """Run several methods from one original, and judge them alike."""
    comparison = api.compare(
        folder,
        client or None,
        methods,
        pairs(arguments),
        groups=group or None,
        samples=ids(sample, samples_from),
        classes=classes or None,
        missing=missing,
        everywhere=everywhere,
    )
    show(comparison, research.comparison, as_json)
    page = api.report(folder)
    if not as_json:
        print(f"The report is {page}")


@app.command()
def sweep(
    preset: Annotated[Path, typer.Argument(metavar="PRESET.toml", help="It has a [sweep] table.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the runs and results.csv.")],
    arguments: Pairs = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what is left, and how long it may take.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Compare methods over a grid of settings, leavers and seeds."""
    if dry_run:
        return show(api.sweep_cost(preset, out, pairs(arguments)), research.sweep_cost, as_json)
    show(means := api.sweep(preset, out, pairs(arguments)), research.sweep, as_json)
    if not as_json:
        print(f"Every model's figures are in {out / 'results.csv'}")
    succeeded = {row["model"] for row in means if row["verdicts"].keys() - {"failed"}}
    if failed := {row["model"]: 0 for row in means if row["failures"]}.keys() - succeeded:
        raise RunFailed(
            f"{', '.join(sorted(failed))} failed in every cell. results.csv gives the reasons."
        )
