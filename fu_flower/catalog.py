"""The unlearning methods by name. A method is imported only when it is asked for."""

from typing import TYPE_CHECKING

from fu_flower import importing
from fu_flower.errors import unknown

if TYPE_CHECKING:
    from fu_flower.strategies import Method

METHODS = {
    "zerofu": "fu_flower.strategies.zerofu:ZeroFU",
    "fedsycle": "fu_flower.strategies.fedsycle:FedSycle",
    "retrain": "fu_flower.strategies.retrain:Retrain",
}


def find(name: str) -> "type[Method]":
    """Return the strategy class of a method."""
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    method: type[Method] = importing.load(METHODS[name])
    return method
