"""What a strategy is given to work with."""

from dataclasses import dataclass
from pathlib import Path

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

    @property
    def title(self) -> str:
        """The label of the progress bar."""
        return self.name.capitalize() + (f" {self.replicate}" if self.replicate else "")


@dataclass(frozen=True)
class Setup:
    """One stage of a run. Only `members` may train, and checkpoints go to `folder`."""

    run: Run
    settings: Settings
    nodes: Nodes
    stage: Stage
    folder: Path
    members: dict[str, Client]
    leavers: tuple[str, ...] = ()
