"""Write `recorded/` from a checkout of release 0.1.0, whose private modules this may use.

cd CHECKOUT && PYTHONPATH=.:THIS_REPOSITORY/tests python -B -m release.record
"""

import io
import json
import os
import pkgutil
import subprocess
import tomllib
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, get_args, get_origin

import fu_flower
from release import names, surface

COMMIT = "66fba90"


def fu(*words):
    from fu_flower.cli import main

    with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()) as error:
        try:
            main(list(map(str, words)))
        except SystemExit as ended:
            return ended.code, output.getvalue(), error.getvalue()


def choices(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for inner in get_args(annotation) for choice in choices(inner)]


def write(name, content):
    """A line for each entry."""
    entries = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
    (surface.RECORDED / f"{name}.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")


def record(root, folder):
    from fu_flower.settings import Settings, as_flat, fields

    members = [f"{owner}.{name}" for owner, own in names.MEMBERS.items() for name in own.split()]
    functions = [f"fu_flower:{name}" for name in names.TOP if name.islower()]
    references = [*functions, *names.CALLED, *members]
    callables = [name for name in references if callable(pkgutil.resolve_name(name))]
    write("signatures", {name: surface.parameters(name) for name in callables})
    write("commands", surface.commands(fu))
    write("settings", as_flat(Settings()))
    write("choices", {k: own for k, v in fields().items() if (own := choices(v.annotation))})
    app = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["flwr"]["app"]
    write("flower", {"components": app["components"], "config": names.dotted(app["config"])})
    write("methods", {method["name"]: method["needs"] for method in fu_flower.methods()})
    shapes = {}
    for name, content in surface.documents(fu, folder).items():
        shapes[name] = {path: " ".join(sorted(own)) for path, own in surface.shape(content).items()}
    write("fields", shapes)


if __name__ == "__main__":
    root = Path(fu_flower.__file__).parents[1]
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=root, text=True)
    if not head.startswith(COMMIT):
        raise SystemExit(f"{root} is not a checkout of {COMMIT}.")
    with TemporaryDirectory() as folder:
        os.environ["FU_CACHE"] = str(Path(folder, "cache"))
        record(root, Path(folder))
