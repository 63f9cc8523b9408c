"""The base class of the experiment trackers, to which `log.to` sends each round's metrics."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar


@dataclass(frozen=True)
class TrackedStage:
    """One training within a run, such as the original's, a method's or a reference's.

    Attributes:
        id: 16 hex digits. They stay the same when the training is resumed or continued.
        name: Such as `train`, `request 1 retrain` or `reference 2`. Names can repeat in a run.
        run: The name of the run folder.
        settings: The settings that shape the training, by key. None of them names a client.
        folder: A folder in the run for this tracker's files, which all stages share. `fu purge`
            deletes it.
    """

    id: str
    name: str
    run: str
    settings: dict[str, Any]
    folder: Path


class Tracker(ABC):
    """Receives the rounds of one stage. Subclass it, and name it with `log.to=module:Class`.

    An instance is made when a stage has a round to send, and again whenever the stage goes on.
    If it raises an error, there is a warning and training goes on. It gets the rounds that it
    missed later.

    Args:
        stage: The training whose rounds follow.

    Attributes:
        buffers: Set it if rounds are safe only after `close`. If the process is killed before
            that, they are sent again.
    """

    buffers: ClassVar[bool] = False

    def __init__(self, stage: TrackedStage) -> None:
        self.stage = stage

    @classmethod  # noqa: B027
    def check(cls) -> None:
        """Check, before any training, that the tracker can work.

        Raises:
            BadInput: It cannot, for example because credentials are missing.
        """

    @classmethod
    def destination(cls) -> str | None:
        """Return a text that identifies where rounds go, or None if all stays in `stage.folder`.

        When the text changes, all rounds are sent again. Unless it is None, a purge's receipt
        names the tracker as beyond its reach. Only a hash of the text is stored.
        """
        return ""

    @abstractmethod
    def log(self, server_round: int, metrics: dict[str, float]) -> None:
        """Record a round. Rounds come in order, each after its checkpoint is saved.

        Args:
            server_round: The round's number.
            metrics: Its figures by name. None of them describes a single client.
        """

    def close(self, failed: bool) -> None:  # noqa: B027
        """Write what is buffered, and release resources.

        Args:
            failed: Whether an error or an interruption ended the stage.
        """
