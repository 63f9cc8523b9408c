"""Make the page of the Python API from the signatures and the Google-style docstrings.

Signatures are read from the source, so that the page shows them as written on every Python version.
"""

import ast
import inspect
import re
from collections.abc import Iterator, Sequence
from importlib import import_module
from itertools import pairwise
from textwrap import dedent

import fu_flower

INTRODUCTION = """\
# Python API

The functions of `fu_flower` do what [the commands](commands.md) do. The later sections describe
what you need to [add a method](../how-to/add-a-method.md) and to test it. Each heading is the name
to import.

`make reference` writes this page from the docstrings.

<!-- fmt: off -->
"""
FOR_AUTHORS = {
    "Writing a method: the server's side": [
        "fu_flower.Method",
        "fu_flower.Need",
        "fu_flower.ClientConfig",
        "fu_flower.FedAvg",
        "fu_flower.strategies.make_trainer",
        "fu_flower.strategies.RoundResult",
        "fu_flower.strategies.StrategyContext",
        "fu_flower.strategies.HistoryKind",
        "fu_flower.settings.Options",
        "fu_flower.store.model.Model",
        "fu_flower.models.Vectors",
    ],
    "Writing a method: the client's side": [
        "fu_flower.clients.node.Node",
        "fu_flower.clients.training.train_locally",
        "fu_flower.federation.protocol.Train",
        "fu_flower.federation.protocol.Query",
        "fu_flower.federation.protocol.QueryReply",
        "fu_flower.models.cross_entropy",
        "fu_flower.models.restore",
        "fu_flower.utils.hashing.derive_seed",
    ],
    "Adding a kind of input": ["fu_flower.tasks.Task"],
    "Writing a tracker": ["fu_flower.trackers.Tracker", "fu_flower.trackers.TrackedStage"],
}
# These classes also have members that only the framework calls.
SHOWN_MEMBERS = {
    "Run": {"open", "model", "members", "settings", "label_counts", "status"},
    "FedSycle": set[str](),
    "Retrain": set[str](),
    "ZeroFU": set[str](),
}
HIDDEN_MEMBERS = {
    *(
        "model_config",
        "pack",
        "unpack",
        "has_tensors_of",
        "bases",
        "tracked",
        "lacks",
        "with_subkeys",
    ),
    *(
        "lineage",
        "recorded_in",
        "note",
        "traced",
        "expect",
        "keep_base",
        "restore_bases",
        "networks",
    ),
}
_SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n((?: +.*\n?)+)", re.MULTILINE)
_WIDTH = 100
_Attribute = ast.AnnAssign | ast.Assign


def api_page() -> str:
    """Return the page, with an entry for each public name."""
    authors = {name for names in FOR_AUTHORS.values() for name in names}
    public = [path for name in fu_flower.__all__ if (path := f"fu_flower.{name}") not in authors]
    testing = import_module("fu_flower.testing")
    sections = {
        "Functions": [name for name in public if not inspect.isclass(_load(name))],
        "Classes and errors": [name for name in public if inspect.isclass(_load(name))],
        **FOR_AUTHORS,
        "Testing a method": [
            f"fu_flower.testing.{name}" for name in vars(testing) if name.startswith("check_")
        ],
    }
    parts = [INTRODUCTION]
    for title, names in sections.items():
        parts += [f"## {title}\n", *(part for name in names for part in _entry(name))]
    return "\n".join(parts)


def _load(name: str) -> type:
    module, _, attribute = name.rpartition(".")
    found: type = getattr(import_module(module), attribute)
    return found


def _entry(name: str) -> Iterator[str]:
    loaded = _load(name)
    node = _parse(loaded)
    yield f"### `{name}`\n"
    if isinstance(node, ast.FunctionDef):
        yield from _described(node)
        return
    shown = SHOWN_MEMBERS.get(node.name)
    members = {
        member: found
        for owner in reversed(loaded.__mro__)
        if owner.__module__.startswith("fu_flower.")
        for member, found in _members(_parse(owner).body)
        if shown is None or member in shown
    }
    attributes = [member for member, _ in members.values() if isinstance(member, _Attribute)]
    yield from _described(node, [f"    {ast.unparse(attribute)}" for attribute in attributes])
    yield from (f"- `{member}`: {meaning}\n" for member, (_, meaning) in members.items() if meaning)
    for member, (definition, _) in members.items():
        if isinstance(definition, ast.FunctionDef):
            yield f"#### `{node.name}.{member}`\n"
            yield from _described(definition)


def _parse(loaded: type) -> ast.ClassDef | ast.FunctionDef:
    node = ast.parse(inspect.getsource(loaded)).body[0]
    assert isinstance(node, ast.ClassDef | ast.FunctionDef)
    return node


def _members(body: list[ast.stmt]) -> Iterator[tuple[str, tuple[ast.stmt, str]]]:
    """Yield a class's public members by name. An attribute comes with the docstring after it."""
    for node, after in pairwise([*body, None]):
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
            name, meaning = node.name, ""
        elif isinstance(node, _Attribute):
            name = re.split(r"[: ]", ast.unparse(node))[0]
            text = after.value if isinstance(after, ast.Expr) else None
            meaning = " ".join(str(text.value).split()) if isinstance(text, ast.Constant) else ""
        else:
            continue
        if not name.startswith("_") and name not in HIDDEN_MEMBERS:
            yield name, (node, meaning)


def _described(node: ast.ClassDef | ast.FunctionDef, body: Sequence[str] = ()) -> Iterator[str]:
    yield "\n".join(["```python", _signature(node) + ":" * bool(body), *body, "```\n"])
    yield _SECTION.sub(_section, ast.get_docstring(node) or "").rstrip() + "\n"


def _signature(node: ast.ClassDef | ast.FunctionDef) -> str:
    if isinstance(node, ast.ClassDef):
        bases = ", ".join(map(ast.unparse, node.bases))
        return f"class {node.name}" + f"({bases})" * bool(bases)
    decorators = "".join(f"@{ast.unparse(decorator)}\n" for decorator in node.decorator_list)
    returns = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    parameters = list(_parameters(node.args))
    line = f"def {node.name}({', '.join(parameters)}){returns}"
    if len(line) > _WIDTH:
        line = "\n".join([f"def {node.name}(", *(f"    {p}," for p in parameters), f"){returns}"])
    return decorators + line


def _parameters(arguments: ast.arguments) -> Iterator[str]:
    def written(argument: ast.arg, default: ast.expr | None) -> str:
        return ast.unparse(argument) + (f" = {ast.unparse(default)}" if default else "")

    positional = [*arguments.posonlyargs, *arguments.args]
    required = [None] * (len(positional) - len(arguments.defaults))
    yield from map(written, positional, [*required, *arguments.defaults])
    if arguments.vararg or arguments.kwonlyargs:
        yield "*" + (ast.unparse(arguments.vararg) if arguments.vararg else "")
    yield from map(written, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        yield f"**{ast.unparse(arguments.kwarg)}"


def _section(match: re.Match[str]) -> str:
    """Return one section of a docstring as Markdown."""
    title, body = match[1], dedent(match[2])
    if title in ("Returns", "Yields"):
        return f"**{title}:** {' '.join(body.split())}\n"
    items = (" ".join(item.split()).partition(": ") for item in re.split(r"\n(?=\S)", body))
    return f"**{title}:**\n\n" + "".join(f"- `{name}`: {text}\n" for name, _, text in items)
