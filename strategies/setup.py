"""What a strategy is given to work with."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from fu_flower.nodes import Nodes
from fu_flower.settings import Settings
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
class Setup:
    """One stage of a run. Only `members` may train, and checkpoints go to `folder`.

    `server_data` returns the server's own pixels and labels, with nothing of the leavers' domains.
    """

    run: Run
    settings: Settings
    nodes: Nodes
    stage: Stage
    folder: Path
    members: dict[str, Client]
    leavers: tuple[str, ...] = ()
    server_data: Callable[[], tuple[Tensor, Tensor]] | None = None
