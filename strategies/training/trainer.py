"""The one place that chooses a run's training procedure."""

import inspect

from fu_flower.settings import Settings
from fu_flower.strategies.context import ClientConfig, StrategyContext
from fu_flower.strategies.training.algorithms import FedAdam, FedAvgM, FedProx, FedYogi
from fu_flower.strategies.training.fedavg import FedAvg, Linear
from fu_flower.utils import importing
from fu_flower.utils.errors import BadInput, unknown

ALGORITHMS: dict[str, type[FedAvg]] = {
    "fedavg": FedAvg,
    "fedavgm": FedAvgM,
    "fedprox": FedProx,
    "fedadam": FedAdam,
    "fedyogi": FedYogi,
}


def find_algorithm(settings: Settings) -> type[FedAvg]:
    """Return the class that `train.algorithm` names.

    Raises:
        BadInput: It names nothing, or no subclass of `FedAvg`.
    """
    name = settings.train.algorithm
    if not importing.is_reference(name):
        if name.lower() not in ALGORITHMS:
            raise unknown("training algorithm", name, [*ALGORITHMS, "module:Class"])
        return ALGORITHMS[name.lower()]
    found = importing.load(name)
    if not (inspect.isclass(found) and issubclass(found, FedAvg)):
        raise BadInput(
            f"train.algorithm={name} is not a subclass of fu_flower.FedAvg. Subclass that, and "
            "override `optimise`. Flower's own strategies cannot checkpoint or resume."
        )
    return found


def make_trainer(
    context: StrategyContext, client_config: ClientConfig | None = None, rounds: int | None = None
) -> FedAvg:
    """Return the trainer for one stage of a run.

    The original, the references, every method, recovery and relearning all get theirs here, so
    they cannot differ in how they train.

    Args:
        context: The stage that it trains.
        client_config: What the clients do in each round. By default they train as usual.
        rounds: The rounds over which the learning rate's schedule runs. Default: the run's.
    """
    trainer = find_algorithm(context.settings)(context, client_config)
    trainer.schedule_rounds = rounds or trainer.schedule_rounds
    return trainer


def momentum_of(settings: Settings) -> float:
    """Return the share of an update that the server applies again in each later round."""
    return (find_algorithm(settings).linear_form(settings) or Linear()).momentum
