"""The one place that chooses a run's training procedure."""

from fu_flower.strategies.context import ClientConfig, StrategyContext
from fu_flower.strategies.training.fedavg import FedAvg


def make_trainer(context: StrategyContext, client_config: ClientConfig | None = None) -> FedAvg:
    """Return the trainer for one stage of a run.

    The original, the references, every method, recovery and relearning all get theirs here, so
    they cannot differ in how they train.

    Args:
        context: The stage that it trains.
        client_config: What the clients do in each round. By default they train as usual.
    """
    return FedAvg(context, client_config)
