"""The server's side of training and of each method. Import it as `fu_flower.strategies`.

Each built-in method's class is here too, such as `ZeroFU`. Names are imported on first use, so that
commands which only need the registry start without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fu_flower.store.records import HistoryKind
from fu_flower.strategies import registry

if TYPE_CHECKING:
    from fu_flower.strategies.context import ClientConfig, Stage, StrategyContext
    from fu_flower.strategies.method import EVERY_SCOPE, Fallback, Method, Need
    from fu_flower.strategies.training.algorithms import make_trainer
    from fu_flower.strategies.training.fedavg import FedAvg
    from fu_flower.strategies.training.loop import RoundResult

_MODULES = {
    **dict.fromkeys(("ClientConfig", "Stage", "StrategyContext"), "context"),
    **dict.fromkeys(("EVERY_SCOPE", "Fallback", "Method", "Need"), "method"),
    "FedAvg": "training.fedavg",
    "RoundResult": "training.loop",
    "make_trainer": "training.algorithms",
}
_METHODS = {reference.partition(":")[2]: name for name, reference in registry.METHODS.items()}

__all__ = [
    "EVERY_SCOPE",
    "ClientConfig",
    "Fallback",
    "FedAvg",
    "HistoryKind",
    "Method",
    "Need",
    "RoundResult",
    "Stage",
    "StrategyContext",
    "make_trainer",
]
__all__ += list(_METHODS)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    if name in _METHODS:
        return registry.find(_METHODS[name])
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
