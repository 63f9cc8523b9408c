"""The order in which clients, classes and domains are listed everywhere."""

from collections.abc import Iterable


def sort_names(names: Iterable[str]) -> list[str]:
    """Return `names` sorted: whole numbers first and by value, then the others as text."""
    return sorted(names, key=lambda n: (0, int(n), n) if n.isdecimal() else (1, 0, n))
