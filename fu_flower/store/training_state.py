"""What a training keeps beside its checkpoints: the server optimiser's state, and its best round.

Both are saved as model files with the model's ancestry, so that a purge finds them.
"""

from pathlib import Path

from fu_flower.engine import Weights
from fu_flower.store.checkpoints import Checkpoints
from fu_flower.store.metrics import Metrics
from fu_flower.store.model import Model
from fu_flower.store.records import BEST_ROUND, OPTIMISER_STATE


def save_optimiser_state(folder: Path, model: Model, state: Weights) -> None:
    """Save the state that goes with `model`, before that model's checkpoint."""
    states = Checkpoints(folder / OPTIMISER_STATE)
    if state:
        model.replace(weights=state).save(states.path(model.rounds))
        states.prune()
    else:
        states.path(model.rounds).unlink(missing_ok=True)


def load_optimiser_state(folder: Path, server_round: int) -> Weights:
    """Return the state after a round. It is empty if there was none, or a request dropped it."""
    path = Checkpoints(folder / OPTIMISER_STATE).path(server_round)
    return Model.load(path).weights if path.exists() else {}


class BestRound:
    """Keeps the model with the best validation accuracy of a training. The later wins a tie."""

    def __init__(self, folder: Path, lines: Metrics) -> None:
        self._saved = Checkpoints(folder / BEST_ROUND)
        scored = [(x["val_acc"], x["round"]) for x in lines.read() if "val_acc" in x]
        self._best = max((s for s in scored if self._saved.path(s[1]).exists()), default=None)

    def offer(self, model: Model, accuracy: object) -> None:
        """Save `model` if no earlier round did better. Without an accuracy it is not saved."""
        if isinstance(accuracy, float) and (self._best is None or accuracy >= self._best[0]):
            self._best = accuracy, model.rounds
            model.save(self._saved.path(model.rounds))
            self._saved.prune()

    def instead_of(self, last: Model) -> Model | None:
        """Return the best round's model, unless that is `last` or no round was validated."""
        if self._best is None or self._best[1] == last.rounds:
            return None
        return Model.load(self._saved.path(self._best[1]))
