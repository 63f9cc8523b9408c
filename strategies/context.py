"""What a strategy is given to work with."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from fu_flower.federation import ClientRouter
from fu_flower.federation.protocol import MessageSpec, Train, Update
from fu_flower.models.architecture import Architecture
from fu_flower.settings import Settings
from fu_flower.store.history import History
from fu_flower.store.records import Client
from fu_flower.store.run import Run


@dataclass(frozen=True)
class Stage:
    """Which of a run's trainings this is. No two stages share random numbers."""

    name: str
    request: str | None = None
    replicate: int = 0
    method: str | None = None

    @property
    def label(self) -> str:
        """The stage's name in `metrics.jsonl`. All methods of one request share random numbers."""
        return self.method or self.name

    @property
    def title(self) -> str:
        """The label of the progress bar, and of messages."""
        return self.label + (f" {self.replicate}" if self.replicate else "")


@dataclass(frozen=True)
class StrategyContext:
    """One stage of a run. Only `members` may train, and checkpoints go to `folder`.

    A method also gets the original's `architecture`, and what its needs declare. `server_data`
    returns the server's own pixels and labels, with nothing of the leavers' domains.
    `own_training` is the folder beside the checkpoints of its `train_original`.
    """

    run: Run
    settings: Settings
    router: ClientRouter
    stage: Stage
    folder: Path
    members: dict[str, Client]
    leavers: tuple[str, ...] = ()
    server_data: Callable[[], tuple[Tensor, Tensor]] | None = None
    architecture: Architecture | None = None
    history: History | None = None
    own_training: Path | None = None


@dataclass(frozen=True)
class ClientConfig:
    """What clients do in a round. By default they train as usual.

    `handler` is a type of message, or another package's function from `(node, instruction)` to an
    update. It finds `given` in `instruction.extras`. With `each`, the server gets each client's
    weights. With `everyone`, no client may be left out. With `scored`, the last model is validated.
    """

    handler: MessageSpec[Train, Update] | Callable[[Any, Train], Update] | None = None
    lr: float | None = None
    epochs: int | None = None
    given: dict[str, Tensor] = field(default_factory=dict)
    each: bool = False
    everyone: bool = False
    scored: bool = True
