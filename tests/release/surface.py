"""Describes the installed package in the form that `recorded/` has."""

import csv
import inspect
import json
import pkgutil
import re
from pathlib import Path
from unittest import mock

import typer
from PIL import Image

import fu_flower

RECORDED = Path(__file__).with_name("recorded")
SMALL = {
    "runtime": "inline",
    "device": "cpu",
    "data.limit": 300,
    "data.public": 60,
    "data.clients": 4,
    "data.concentration": 0.5,
    "model.name": "fu_flower.testing:backbone",
    "train.rounds": 2,
    "train.epochs": 1,
    "train.batch-size": 8,
    "audit.retrainings": 0,
    "audit.relearning-rounds": 0,
    "audit.features": 0,
    "engine.server-threads": 1,
    "zerofu.rounds": 2,
    "zerofu.steps": 2,
    "zerofu.batch-size": 8,
}
SWEEP = """[sweep]
seeds = [0, 1]
leavers = ["1"]
methods = ["continue"]
continue.rounds = [1]
"""
_KEYED_BY_DATA = ("derived", "erased", "verdicts", "reasons")


def recorded(name):
    return json.loads((RECORDED / f"{name}.json").read_text("utf-8"))


def pairs(values):
    return [f"{key}={value}" for key, value in values.items()]


def lines(run):
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def parameters(reference):
    """Return each parameter as `KIND name` or `KIND name=default`."""
    found = []
    for own in inspect.signature(pkgutil.resolve_name(reference)).parameters.values():
        is_literal = isinstance(own.default, None | bool | int | float | str | tuple)
        default = "" if own.default is own.empty else f"={own.default!r}" if is_literal else "=..."
        found += [] if own.name == "self" else [f"{own.kind.name} {own.name}{default}"]
    return found


def commands(fu):
    """Return the arguments, in order, and the options of every command that `fu` reaches."""
    with mock.patch.object(typer.Typer, "__call__", autospec=True, side_effect=SystemExit) as call:
        fu("--help")

    def describe(own):
        default = own.default if isinstance(own.default, bool | int | str) else None
        many = own.multiple or own.nargs == -1
        flag = getattr(own, "is_flag", False)
        kind = own.type.name
        return {
            "type": kind,
            "required": own.required,
            "many": many,
            "flag": flag,
            "default": default,
        }

    def walk(name, command):
        arguments = [own for own in command.params if own.param_type_name == "argument"]
        options = [own for own in command.params if own.param_type_name == "option"]
        flags = {flag: describe(own) for own in options for flag in own.opts}
        yield name, {"arguments": list(map(describe, arguments)), "options": flags}
        for word, inner in getattr(command, "commands", {}).items():
            yield from walk(f"{name} {word}", inner)

    return dict(walk("fu", typer.main.get_command(call.call_args.args[0])))


def shape(value, path="", found=None):
    """Return the JSON types at each path. `[]` is any item, and `*` any key that is itself data."""
    found = {} if found is None else found
    names = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}
    found.setdefault(path or ".", set()).add(names.get(type(value), "number"))
    if isinstance(value, list):
        for item in value:
            shape(item, f"{path}[]", found)
    elif isinstance(value, dict):
        for key, item in value.items():
            is_data = path.endswith(_KEYED_BY_DATA) and key != "verdict"
            shape(item, f"{path}.{'*' if is_data or re.fullmatch('[0-9]+', key) else key}", found)
    return found


def documents(fu, folder):
    """Take one run through every command, and return all the JSON and CSV that comes of it."""

    def do(*words):
        status, output, error = fu(*words)
        assert status == 0, (words, error)
        return json.loads(output) if "--json" in words else None

    def read(pattern):
        (path,) = folder.glob(pattern)
        return json.loads(path.read_text("utf-8"))

    run, photo, grid = folder / "run", folder / "photo.png", folder / "grid.toml"
    Image.linear_gradient("L").save(photo)
    grid.write_text(SWEEP)
    audited = {"audit.retrainings": 1, "audit.relearning-rounds": 1, "audit.features": 24}
    marked = {"audit.backdoor": "true", "audit.backdoor-clients": 1}
    found = {"fu data": do("data", *pairs(SMALL), "--json")}
    do("train", "--out", run, *pairs(SMALL | audited | marked))
    found["fu methods"] = do("methods", "--json")
    found["fu methods RUN"] = do("methods", run, "--json")
    printed = do("compare", run, "--client", 1, "--methods", "retrain", "--json")
    found["comparison.json"] = read("run/comparisons/*/comparison.json")
    assert printed == found["comparison.json"]
    do("forget", run, "--client", 1, "--method", "zerofu", "--ticket", "REQ-1")
    found["fu audit --dry-run"] = do("audit", run, "--dry-run", "--json")
    printed = do("audit", run, "--json")
    found["fu status"] = do("status", run, "--json")
    found["fu predict"] = do("predict", run, photo, "--client", 0, "--json")
    do("export", run, "--to", folder / "model", "--client", 0)
    found["model.json"] = read("model/model.json")
    found["cost.json"] = read("run/requests/1/*/cost.json")
    found["origin.json"] = read("run/comparisons/*/origin.json")
    found["metrics.jsonl"] = lines(run)
    found |= {name: read(f"run/{name}") for name in ("audit.json", "run.json", "labels.json")}
    assert printed == found["audit.json"]
    do("purge", run, "--yes")
    found["receipt.json"] = read("run/requests/1/receipt.json")
    values = pairs(SMALL | {"audit.retrainings": 1, "forget.method": "continue"})
    found["fu sweep"] = do("sweep", grid, "--out", folder / "grid", *values, "--json")
    with (folder / "grid" / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        found["results.csv"] = list(csv.DictReader(file))
    assert fu_flower.status(run)["requests"][0]["state"] == "purged"
    return found
