"""Finding the trackers that `log.to` names."""

import inspect
from importlib.util import find_spec

from fu_flower.settings import Settings
from fu_flower.trackers.base import Tracker
from fu_flower.utils import importing
from fu_flower.utils.errors import BadInput, unknown

TRACKERS = {
    "tensorboard": ("fu_flower.trackers.to_tensorboard:TensorBoard", "tensorboard"),
    "mlflow": ("fu_flower.trackers.to_mlflow:MLflow", "mlflow-skinny"),
    "wandb": ("fu_flower.trackers.to_wandb:WeightsAndBiases", "wandb"),
}
"""Each built-in tracker's class and package. Its name is also that of its module and its extra."""


def find_trackers(settings: Settings) -> dict[str, type[Tracker]]:
    """Return the classes that `log.to` names, by name. No tracker's library is imported yet.

    Raises:
        BadInput: A name is unknown, its package is missing, or it is no complete `Tracker`.
    """
    names = (name if importing.is_reference(name) else name.lower() for name in settings.log.to)
    return {name: _own(name) if importing.is_reference(name) else _built_in(name) for name in names}


def _built_in(name: str) -> type[Tracker]:
    if name not in TRACKERS:
        raise unknown("tracker", name, [*TRACKERS, "module:Class"])
    reference, package = TRACKERS[name]
    if find_spec(name) is None:
        raise BadInput(
            f"log.to={name} needs a package that is not installed. Run `pip install {package}`, "
            "or give `log.to=` to go on without a tracker."
        )
    return _own(reference)


def _own(reference: str) -> type[Tracker]:
    found = importing.load(reference)
    if not (inspect.isclass(found) and issubclass(found, Tracker)) or inspect.isabstract(found):
        raise BadInput(
            f"log.to={reference} is not a tracker. Subclass fu_flower.trackers.Tracker, and "
            "define `log(self, server_round, metrics)`."
        )
    return found
