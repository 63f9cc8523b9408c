"""Training in which the server takes part with samples of its own."""

from fu_flower.engine import Batch, LocalTrainer, UpdateSum, Weights, Workload
from fu_flower.utils.errors import RunFailed, describe


class ServerTraining:
    """Trains the server's copy of the model in each round, and mixes it with the clients' mean.

    Args:
        trainer: Trains a copy of the model.
        samples: The server's samples.
        constants: What is added to each of their batches.
        clients_share: The clients' weight in the mix. The server has the rest.
    """

    def __init__(
        self, trainer: LocalTrainer, samples: Batch, constants: Batch, clients_share: float
    ) -> None:
        self._trainer, self._samples, self._constants = trainer, samples, constants
        self._clients_share = clients_share

    def step(self, weights: Weights, lr: float, seed: int) -> None:
        """Train from a round's `weights` on the server's samples."""
        workload = Workload("server", self._samples, seed, self._constants)
        (trained,) = self._trainer.run(weights, [workload], lr)
        if trained.error:
            raise RunFailed(
                f"The server's step failed: {describe(trained.error)}"
            ) from trained.error
        self._weights = trained.weights

    def mixed(self, start: Weights, clients: Weights) -> Weights:
        """Return `start` after the weighted mean of the clients' change and the server's."""
        both, share = UpdateSum(start), self._clients_share
        if not (both.add(clients, share) and both.add(self._weights, 1 - share)):
            raise RunFailed("The server's update has diverged. Lower its learning rate.")
        return both.apply()

    def release(self) -> None:
        """Free the server's copy of the model."""
        self._trainer.release()
