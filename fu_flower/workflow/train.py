"""Training the run's model, from the start or from where it stands."""

from flwr.serverapp import Grid

from fu_flower.nodes import Nodes
from fu_flower.progress import log
from fu_flower.settings import Settings, as_flat
from fu_flower.store.run import Run
from fu_flower.strategies import FedAvg, Setup, Stage


def train(run: Run, settings: Settings, grid: Grid, nodes: Nodes) -> None:
    """Train the members until the model has `train.rounds` rounds behind it."""
    if (done := run.rounds) >= settings.train.rounds:
        log.info("The model has %d rounds already. Raise train.rounds to go on.", done)
        return
    run.record.settings = as_flat(settings)
    run.save()
    away = run.pending.away if run.pending else []
    members = {name: client for name, client in run.members.items() if name not in away}
    strategy = FedAvg(Setup(run, settings, nodes, Stage("train"), run.training_folder(), members))
    model = run.model() if run.model_path() else strategy.fresh(run.record.architecture)
    strategy.train(grid, model, until=settings.train.rounds)
