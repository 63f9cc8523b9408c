"""The app's own strategies. The name does not clash with fu-flower's."""

from flwr.serverapp.strategy import FedAvg


def everyone(nodes: int) -> FedAvg:
    """Return Flower's stock FedAvg, over all nodes."""
    return FedAvg(fraction_evaluate=0.0, min_train_nodes=nodes, min_available_nodes=nodes)
