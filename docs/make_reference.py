"""Write the reference pages that are made from the code, and Flower's run config."""

import json
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Literal, get_args, get_origin

import click
import typer
from api_reference import api_page
from pydantic.fields import FieldInfo

from fu_flower.cli.commands import app
from fu_flower.strategies.registry import METHODS, all_fields, find

ROOT = Path(__file__).parent.parent
CONFIG_TABLE = "[tool.flwr.app.config]\n"
MESSAGES = "docs/reference/messages.md"
METHODS_TABLE = "| Method | What it discloses |\n|---|---|\n"
_AS_TEXT = str.maketrans({"|": "\\|", "<": "&lt;"})
INTRODUCTION = """\
# Settings

Give a setting as `KEY=VALUE`, in a TOML file (a *preset*), as a dictionary in Python, or in
Flower's `--run-config`. Arguments override the preset. A list is written `a,b`. A relative path in
a preset starts at the preset's folder, or else at the working directory. With
`base = "other.toml"`, or a list of files, a preset inherits their keys and may override them.

A run keeps the settings of its latest training. Those that shape a round (`seed`, `data.*`,
`model.*`, `train.*` and a method's training keys) cannot change afterwards, except `data.source`
when the data has moved, `train.rounds`, `train.quorum` and `train.deadline`.

`make reference` writes this page from the code.
"""
COMMANDS = """\
# Commands

Every command exits with 0 when done, 1 when it failed and 2 on bad input. `KEY=VALUE` is a
[setting](settings.md). Each command has a [Python function](api.md) of the same name, with four
exceptions: `fu import` is `import_model`, `fu data` is `inspect_data`, and `fu deploy` and
`fu doctor` have none.

| Environment variable | Names the folder for |
|---|---|
| `FU_CACHE` | Decoded images and other files that can be made again. Default: the user's cache. |
| `FU_DATA` | Your copies of named data sets: `$FU_DATA/pacs` is used in place of a download. |

`make reference` writes this page from the code.
"""


def commands_page() -> str:
    """Return each command's usage, with a table of its options."""
    return "\n".join([COMMANDS, *_sections(typer.main.get_command(app), "fu")])


def _sections(command: click.Command, name: str) -> Iterator[str]:
    if isinstance(command, click.Group):
        for word, own in command.commands.items():
            yield from _sections(own, f"{name} {word}")
        return
    written = {_written(parameter): parameter for parameter in command.params}
    usage = (w if p.required or w.startswith("[") else f"[{w}]" for w, p in written.items())
    yield f"## {name}\n\n{command.help}\n\n```\n{name} {' '.join(usage)}\n```\n"
    if options := {w: p for w, p in written.items() if isinstance(p, click.Option)}:
        yield "| Option | Meaning |\n|---|---|"
        for words, option in options.items():
            default = f" Default: {option.default}." * (type(option.default) is int)
            row = f"`{words}`", f"{option.help}{default}"
            yield f"| {' | '.join(cell.translate(_AS_TEXT) for cell in row)} |"
        yield ""


def _written(parameter: click.Parameter) -> str:
    if isinstance(parameter, click.Option):
        return parameter.opts[0] + f" {parameter.metavar or 'TEXT'}" * (not parameter.is_flag)
    return str(parameter.metavar)


def settings_page() -> str:
    """Return a table for each section."""
    lines = [INTRODUCTION]
    for section, keys in groupby(all_fields(), lambda key: key.rpartition(".")[0]):
        lines += [f"## {section or 'General'}\n", "| Key | Default | Meaning |", "|---|---|---|"]
        lines += [*(_row(key, all_fields()[key]) for key in keys), ""]
    return "\n".join(lines)


def _row(key: str, field: FieldInfo) -> str:
    default = (
        "" if field.default in (None, ()) else "`" + json.dumps(field.default).strip('"') + "`"
    )
    meaning = field.description
    if get_origin(field.annotation) is Literal:
        meaning = f"{meaning} One of {', '.join(f'`{c}`' for c in get_args(field.annotation))}."
    return f"| `{key}` | {default} | {meaning} |"


def messages_page() -> str:
    """Return the page of messages, with each method's `discloses` in its last table."""
    head = (ROOT / MESSAGES).read_text("utf-8").partition(METHODS_TABLE)[0]
    rows = (f"| `{name}` | {text} |\n" for name in METHODS if (text := find(name).discloses))
    return head + METHODS_TABLE + "".join(rows)


def pyproject() -> str:
    """Return pyproject.toml with every key declared in its last table, as Flower demands."""
    head = (ROOT / "pyproject.toml").read_text("utf-8").partition(CONFIG_TABLE)[0]
    return (
        head + CONFIG_TABLE + "".join(f'{key} = ""\n' for key in ("preset", "out", *all_fields()))
    )


FILES = {
    "docs/reference/api.md": api_page,
    "docs/reference/commands.md": commands_page,
    MESSAGES: messages_page,
    "docs/reference/settings.md": settings_page,
    "pyproject.toml": pyproject,
}

if __name__ == "__main__":
    for name, make in FILES.items():
        (ROOT / name).write_text(make(), "utf-8")
