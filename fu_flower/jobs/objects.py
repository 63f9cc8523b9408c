"""Taking classes, functions and other objects where a setting takes a name, as in a notebook."""

from collections.abc import Iterable

from fu_flower.settings import Flat
from fu_flower.utils import importing
from fu_flower.utils.errors import BadInput

_KEYS = ("model.name", "data.source", "server.data", "train.algorithm", "forget.method")


def with_names(given: Flat, others: Iterable[str] = ()) -> Flat:
    """Return the settings with a `module:attribute` for each object.

    An object that other processes cannot import, here or among the `others`, runs inline.

    Raises:
        BadInput: There is such an object, and another runtime is given.
    """
    named = {key: _name(given[key]) for key in _KEYS if key in given}
    if not isinstance(methods := given.get("train.prepare-for", ""), str):
        methods = list(
            map(importing.name_of, methods if isinstance(methods, list | tuple) else [methods])
        )
        named["train.prepare-for"], others = methods, [*others, *methods]
    local = [
        own
        for own in (*named.values(), *others)
        if isinstance(own, str) and importing.is_local(own)
    ]
    if local and given.get("runtime", "inline") not in ("inline", "own-app"):
        raise BadInput(
            f"{local[0].partition(':')[2]} exists only in this process. Use runtime=inline, or "
            "move it into a module."
        )
    return ({"runtime": "inline"} if local else {}) | given | named


def _name(value: object) -> object:
    is_object = callable(value) or (hasattr(value, "__getitem__") and not isinstance(value, str))
    return importing.name_of(value) if is_object else value
