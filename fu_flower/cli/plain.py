"""Typer's plain help, mended. Flower pins a Typer that is older than the Click beside it."""

from collections.abc import Callable
from typing import Any, get_args, get_type_hints

import click
import typer
from typer.core import TyperArgument, TyperCommand
from typer.models import ArgumentInfo, CommandFunctionType


class _Command(TyperCommand):
    def get_help(self, ctx: click.Context) -> str:
        """Put back the arguments' help, which Click 8.5 clears, and undo escapes meant for Rich."""
        hints = get_type_hints(self.callback, include_extras=True)
        for argument in (own for own in self.params if isinstance(own, TyperArgument)):
            for info in get_args(hints[str(argument.name)]):
                if isinstance(info, ArgumentInfo):
                    argument.help = info.help
        return super().get_help(ctx).replace("\\[", "[")

    def format_arguments(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Leave the arguments to Typer, which lists them with the options."""


class App(typer.Typer):
    """A group of commands whose help is whole."""

    def command(
        self, name: str | None = None, **options: Any
    ) -> Callable[[CommandFunctionType], CommandFunctionType]:
        return super().command(name, cls=_Command, **options)
