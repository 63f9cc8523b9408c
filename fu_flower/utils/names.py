"""The one order of clients, classes and domains."""

from collections.abc import Iterable


def sort_names(names: Iterable[str]) -> list[str]:
    """Sort numbers by value, and then other names by their letters."""
    return sorted(names, key=lambda n: (0, int(n), n) if n.isdecimal() else (1, 0, n))
