"""Write what is made from the settings: docs/settings.md, and the run config in pyproject.toml."""

import json
from itertools import groupby
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from fu_flower.settings import fields

ROOT = Path(__file__).parent.parent
CONFIG_TABLE = "[tool.flwr.app.config]\n"
INTRODUCTION = """\
# Settings

Give a setting as `KEY=VALUE`, in a TOML preset, as a dictionary in Python, or in Flower's
`--run-config`. Arguments override the preset. A list is written `a,b`. A relative path in a preset
starts at the preset's folder, or else at the working directory.

A run keeps the settings of its latest training. Those that shape a round (`seed`, `data.*`,
`model.*`, `train.*` and a method's training keys) cannot change afterwards, except `data.source`
when the data has moved, `train.rounds`, `train.quorum` and `train.deadline`.

`make reference` writes this page from the code.
"""


def settings_page() -> str:
    """Return a table for each section."""
    lines = [INTRODUCTION]
    for section, keys in groupby(fields(), lambda key: key.rpartition(".")[0]):
        lines += [f"## {section or 'General'}\n", "| Key | Default | Meaning |", "|---|---|---|"]
        lines += [*(_row(key, fields()[key]) for key in keys), ""]
    return "\n".join(lines)


def _row(key: str, field: FieldInfo) -> str:
    default = (
        "" if field.default in (None, ()) else "`" + json.dumps(field.default).strip('"') + "`"
    )
    meaning = field.description
    if get_origin(field.annotation) is Literal:
        meaning = f"{meaning} One of {', '.join(f'`{c}`' for c in get_args(field.annotation))}."
    return f"| `{key}` | {default} | {meaning} |"


def pyproject() -> str:
    """Return pyproject.toml with every key declared in its last table, as Flower demands."""
    head = (ROOT / "pyproject.toml").read_text("utf-8").partition(CONFIG_TABLE)[0]
    return head + CONFIG_TABLE + "".join(f'{key} = ""\n' for key in ("preset", "out", *fields()))


FILES = {"docs/settings.md": settings_page, "pyproject.toml": pyproject}

if __name__ == "__main__":
    for name, make in FILES.items():
        (ROOT / name).write_text(make(), "utf-8")
