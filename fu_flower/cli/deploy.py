"""The arguments of `fu deploy`."""

import typer

app = typer.Typer(help="Set up a federation across machines.", no_args_is_help=True)
