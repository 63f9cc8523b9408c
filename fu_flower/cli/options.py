"""What the commands share: their Typer app, their arguments, and the printing of a result."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fu_flower.cli.lazy import settings, tables
from fu_flower.utils.errors import BadInput, Finding, RunFailed
from fu_flower.utils.terminal import escaped

if TYPE_CHECKING:
    from rich.console import RenderableType

from typing import get_args, get_type_hints

import click
from typer.core import TyperArgument, TyperCommand
from typer.models import ArgumentInfo, CommandFunctionType

RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="The run folder.")]
PresetAndPairs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[PRESET.toml] [KEY=VALUE]...", help="Settings, such as train.rounds=5."
    ),
]
Pairs = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings for this command only."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.")]
AsClient = Annotated[
    str | None, typer.Option("--client", metavar="ID", help="Use the model as this client would.")
]

Clients = Annotated[
    list[str] | None,
    typer.Option(metavar="ID", help="Who leaves, or else where to look. May be repeated."),
]
Method = Annotated[
    str | None, typer.Option(metavar="NAME", help="Default: auto, or the run's forget.method.")
]
RequestName = Annotated[
    str | None, typer.Option(metavar="ID", help="Its number or a ticket. Default: the latest.")
]
PrivateKey = Annotated[
    Path | None,
    typer.Option(metavar="PRIVATE_KEY", help="Default: your own, which is made on first use."),
]
Organisation = Annotated[
    str | None, typer.Option(metavar="NAME", help="Who issues the certificates. It is remembered.")
]
GroupsFrom = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A text file with a group's id on each line.")
]
Groups = Annotated[
    list[str] | None,
    typer.Option("--group", metavar="ID", help="A group, such as a person. May be repeated."),
]
Samples = Annotated[
    list[str] | None,
    typer.Option("--sample", metavar="ID", help="A sample's id or path. May be repeated."),
]
SamplesFrom = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A text file with a sample's id on each line.")
]
Classes = Annotated[
    list[str] | None, typer.Option("--class", metavar="NAME", help="A class. May be repeated.")
]
Missing = Annotated[bool, typer.Option("--missing", help="The samples whose files have vanished.")]
Everywhere = Annotated[
    bool, typer.Option("--everywhere", help="An id means the same person at every site.")
]


def ids(named: list[str] | None, file: Path | None) -> list[str] | None:
    """Return the ids of a flag and of its file, or None if neither was given."""
    if file is None:
        return named or None
    from fu_flower.data.readers.columns import read_ids

    return [*(named or ()), *read_ids(file)]


def pairs(arguments: list[str] | None) -> dict[str, Any]:
    """Return the settings in `KEY=VALUE` arguments, and raise BadInput if there is a preset."""
    preset, values = settings.split_arguments(arguments or [])
    if preset:
        raise BadInput(
            f"This command takes no preset ({preset}): the run has its settings. Use KEY=VALUE."
        )
    return values


def show(result: Any, draw: Callable[[Any], "RenderableType"], as_json: bool = False) -> None:
    """Print `result` as JSON, or as the table that `draw` makes of it."""
    if as_json:
        print(json.dumps(result, indent=2, allow_nan=False))
    else:
        tables.console().print(draw(escaped(result)))


def show_findings(findings: Sequence[Finding], as_json: bool) -> None:
    """Print the tests of a site or a machine, and raise RunFailed if any failed."""
    show([finding._asdict() for finding in findings], tables.findings, as_json)
    if failed := [finding.name for finding in findings if finding.passed is False]:
        raise RunFailed(f"These tests failed: {', '.join(failed)}.")


class _Command(TyperCommand):
    def get_help(self, ctx: click.Context) -> str:
        """Return the help with the arguments' texts, and without escapes meant for Rich.

        Click 8.5 clears those texts, so they are read again from the annotations.
        """
        hints = get_type_hints(self.callback, include_extras=True)
        for argument in (param for param in self.params if isinstance(param, TyperArgument)):
            for info in get_args(hints[str(argument.name)]):
                if isinstance(info, ArgumentInfo):
                    argument.help = info.help
        return super().get_help(ctx).replace("\\[", "[")

    def format_arguments(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write nothing, since Typer lists the arguments with the options."""


class App(typer.Typer):
    """A group of commands whose plain-text help includes their arguments.

    Flower pins a Typer that is older than the Click installed beside it, and so loses them.
    """

    def command(
        self, name: str | None = None, **options: Any
    ) -> Callable[[CommandFunctionType], CommandFunctionType]:
        return super().command(name, cls=_Command, **options)
