"""What released subclasses and callers rely on beyond names.

In release 0.1.0 a `Method` was itself a `FedAvg`, `round` returned a pair of model and metrics, and
`Settings` had an attribute for each built-in method.
"""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any

from fu_flower.compat.names import HOOKS, TRAINER_METHODS


def _adapt_subclasses(base: Any) -> None:
    """Let `base` and its subclasses define and call each hook under either of its names."""
    inherited = vars(base).get("__init_subclass__")

    def on_subclass(cls: Any) -> None:
        if inherited:
            inherited.__func__(cls)
        _pair_hooks(cls)
        if "round" in vars(cls):
            cls.round = _returning_result(cls.round)

    _pair_hooks(base)
    base.__init_subclass__ = classmethod(on_subclass)


def _pair_hooks(cls: type) -> None:
    for pair in HOOKS.items():
        owner = next(vars(base) for base in cls.__mro__ if vars(base).keys() & pair)
        defined = next(owner[name] for name in pair if name in owner)
        for name in set(pair) - owner.keys():
            setattr(cls, name, defined)


def _returning_result(own_round: Callable[..., Any]) -> Callable[..., Any]:
    """Return `own_round`, with the pair that it may return made into a `RoundResult`."""

    @wraps(own_round)
    def call(self: Any, *arguments: Any, **named: Any) -> Any:
        result = own_round(self, *arguments, **named)
        if not isinstance(result, tuple):
            return result
        strategies = import_module("fu_flower.strategies")
        return strategies.RoundResult(*result, self.shares, self.trained)

    return call


def _adapt_method(method: Any) -> None:
    """Forward the trainer's methods from `Method`, and a subclass's overrides to the trainer."""
    _adapt_subclasses(method)
    for name in TRAINER_METHODS:
        setattr(method, name, _on_trainer(name))
    initialise = method.__init__

    @wraps(initialise)
    def with_overrides(self: Any, *arguments: Any, **named: Any) -> None:
        initialise(self, *arguments, **named)
        for name in TRAINER_METHODS:
            if getattr(type(self), name) is not vars(method)[name]:
                setattr(self.trainer, name, getattr(self, name))

    method.__init__ = with_overrides


def _on_trainer(name: str) -> Callable[..., Any]:
    def call(self: Any, *arguments: Any, **named: Any) -> Any:
        return getattr(type(self.trainer), name)(self.trainer, *arguments, **named)

    return call


def _adapt_round_result(result: Any) -> None:
    result.__iter__ = lambda self: iter((self.model, self.metrics))
    result.__getitem__ = lambda self, index: (self.model, self.metrics)[index]


def _adapt_settings(settings: Any) -> None:
    inherited = settings.__getattr__

    def find(self: Any, name: str) -> Any:
        if not name.startswith("_"):
            registry = import_module("fu_flower.strategies.registry")
            if (method := name.rstrip("_").replace("_", "-")) in registry.METHODS:
                return registry.find(method).options_in(self)
        return inherited(self, name)

    settings.__getattr__ = find


BEHAVIOUR: dict[str, Callable[[Any], None]] = {
    "FedAvg": _adapt_subclasses,
    "Method": _adapt_method,
    "RoundResult": _adapt_round_result,
    "Settings": _adapt_settings,
}
"""The function that adapts each class, by the class's name."""
