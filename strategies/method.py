"""What every unlearning method declares and does."""

from abc import abstractmethod
from enum import StrEnum
from typing import Any, ClassVar

from flwr.serverapp import Grid

from fu_flower.settings import Settings, as_flat
from fu_flower.store.model import Model
from fu_flower.strategies.fedavg import FedAvg


class Need(StrEnum):
    """What a method cannot work without."""

    CONDITIONED_MODEL = "conditioned-model"
    STORED_UPDATES = "stored-updates"
    LEAVER_ONLINE = "leaver-online"
    RETAINED_DATA = "retained-data"
    SERVER_DATA = "server-data"


class Method(FedAvg):
    """An unlearning method. Its settings are the keys that begin with its `name`."""

    name: ClassVar[str]
    needs: ClassVar[frozenset[Need]]

    @classmethod
    def own_settings(cls, settings: Settings) -> dict[str, Any]:
        """Return the settings of a request that change this method's result."""
        prefixes = (f"{cls.name}.", "forget.recovery-rounds")
        return {key: value for key, value in as_flat(settings).items() if key.startswith(prefixes)}

    @classmethod
    def asks_members(cls, settings: Settings) -> bool:
        """Whether the retained clients must be online."""
        return Need.RETAINED_DATA in cls.needs or settings.forget.recovery_rounds > 0

    @classmethod
    def check(cls, settings: Settings) -> None:
        """Raise BadInput, before any work, if the method cannot run with `settings`."""

    @abstractmethod
    def forget(self, grid: Grid, original: Model) -> Model:
        """Return `original` without `self.setup.leavers`, and with the seconds that this took."""
