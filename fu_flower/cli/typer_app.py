"""A Typer app whose plain-text help works with a newer Click.

Flower pins a Typer that is older than the Click installed beside it.
"""

from collections.abc import Callable
from typing import Any, get_args, get_type_hints

import click
import typer
from typer.core import TyperArgument, TyperCommand
from typer.models import ArgumentInfo, CommandFunctionType


class _Command(TyperCommand):
    def get_help(self, ctx: click.Context) -> str:
        """Return the help with the arguments' texts, and without escapes meant for Rich.

        Click 8.5 clears those texts, so they are read again from the annotations.
        """
        hints = get_type_hints(self.callback, include_extras=True)
        for argument in (own for own in self.params if isinstance(own, TyperArgument)):
            for info in get_args(hints[str(argument.name)]):
                if isinstance(info, ArgumentInfo):
                    argument.help = info.help
        return super().get_help(ctx).replace("\\[", "[")

    def format_arguments(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write nothing, since Typer lists the arguments with the options."""


class App(typer.Typer):
    """A group of commands whose help includes their arguments."""

    def command(
        self, name: str | None = None, **options: Any
    ) -> Callable[[CommandFunctionType], CommandFunctionType]:
        return super().command(name, cls=_Command, **options)
