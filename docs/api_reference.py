"""Make the page of the Python API from the signatures and the Google-style docstrings.

Signatures are read from the source, so that the page shows them as written on every Python version.
"""

import ast
import inspect
import re
from collections.abc import Iterator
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
"""
FOR_AUTHORS = {
    "Writing a method: the server's side": [
        "fu_flower.Method",
        "fu_flower.Need",
        "fu_flower.ClientConfig",
        "fu_flower.FedAvg",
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
        "fu_flower.models.cross_entropy",
        "fu_flower.models.restore",
        "fu_flower.utils.hashing.derive_seed",
    ],
}
# These classes also have members that only the framework calls.
SHOWN_MEMBERS = {
    "Run": {"open", "model", "members", "settings", "label_counts"},
    "FedSycle": set[str](),
    "Retrain": set[str](),
    "ZeroFU": set[str](),
}
_SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n((?: +.*\n?)+)", re.MULTILINE)
_WIDTH = 100


def api_page() -> str:
    """Return the page, with an entry for each public name."""
    authors = {name for names in FOR_AUTHORS.values() for name in names}
    public = [name for own in fu_flower.__all__ if (name := f"fu_flower.{own}") not in authors]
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
    node = ast.parse(inspect.getsource(_load(name))).body[0]
    assert isinstance(node, ast.ClassDef | ast.FunctionDef)
    yield f"### `{name}`\n"
    yield from _described(node)
    if isinstance(node, ast.FunctionDef):
        return

    def shown(member: str) -> bool:
        return not member.startswith("_") and member in SHOWN_MEMBERS.get(node.name, [member])

    if rows := [row for member, row in _attributes(node) if shown(member)]:
        yield "".join(rows)
    for method in node.body:
        if isinstance(method, ast.FunctionDef) and shown(method.name) and ast.get_docstring(method):
            yield f"#### `{node.name}.{method.name}`\n"
            yield from _described(method)


def _attributes(owner: ast.ClassDef) -> Iterator[tuple[str, str]]:
    """Yield each attribute's name and its list item, with the docstring that follows it."""
    for node, after in pairwise([*owner.body, None]):
        if isinstance(node, ast.AnnAssign | ast.Assign):
            written = ast.unparse(node)
            text = after.value if isinstance(after, ast.Expr) else None
            meaning = " ".join(str(text.value).split()) if isinstance(text, ast.Constant) else ""
            name = re.split(r"[: ]", written)[0]
            if name != "model_config":
                yield name, f"- `{written}`{': ' * bool(meaning)}{meaning}\n"


def _described(node: ast.ClassDef | ast.FunctionDef) -> Iterator[str]:
    yield f"```python\n{_signature(node)}\n```\n"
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
