"""What every unlearning method declares and does, and the steps that many have in common."""

from abc import abstractmethod
from dataclasses import replace
from enum import StrEnum
from typing import Any, ClassVar, get_type_hints

from flwr.serverapp import Grid

from fu_flower.models.architecture import Architecture
from fu_flower.settings import Options, Settings, section_of
from fu_flower.store.history import History
from fu_flower.store.model import Model
from fu_flower.store.records import Client, HistoryKind
from fu_flower.strategies.context import ClientConfig, StrategyContext
from fu_flower.strategies.training.fedavg import FedAvg
from fu_flower.utils.errors import RunFailed
from fu_flower.utils.importing import source_hash


class Need(StrEnum):
    """What a method cannot work without."""

    CONDITIONED_MODEL = "conditioned-model"
    STORED_UPDATES = "stored-updates"
    LEAVER_ONLINE = "leaver-online"
    RETAINED_DATA = "retained-data"
    SERVER_DATA = "server-data"
    OWN_TRAINING = "own-training"


class Method(FedAvg):
    """An unlearning method. It is given only what its `needs` declare.

    Annotate `options` with a `Options`, and the settings that begin with `name` arrive there.
    """

    name: ClassVar[str]
    needs: ClassVar[frozenset[Need]]
    keeps: ClassVar[frozenset[HistoryKind]] = frozenset({HistoryKind.UPDATES})
    """What training must store, if the method needs stored updates."""
    starts_afresh: ClassVar[bool] = False
    """Whether no site is ever sent a model that holds the leaver."""
    citation: ClassVar[str] = ""
    source: ClassVar[str]
    options: Options

    def __init_subclass__(cls) -> None:
        cls.source = source_hash(cls)

    def __init__(self, context: StrategyContext) -> None:
        super().__init__(context)
        self.options = self.options_in(context.settings)
        if context.architecture:
            self.architecture = context.architecture

    @abstractmethod
    def forget(self, grid: Grid, original: Model) -> Model:
        """Return `original` without `self.context.leavers`."""

    def train_original(self, grid: Grid, architecture: Architecture, rounds: int) -> Model:
        """Train from the start. Override it if the method needs a training of its own."""
        return FedAvg(self.context).train(grid, self.fresh(architecture), until=rounds)

    @classmethod
    def options_in(cls, settings: Settings) -> Any:
        """Return the method's own settings."""
        return section_of(settings, cls.name, get_type_hints(cls)["options"])

    @classmethod
    def own_settings(cls, settings: Settings) -> dict[str, Any]:
        """Return the settings of a request that change this method's result."""
        options = cls.options_in(settings).model_dump(mode="json")
        own = {"forget.recovery-rounds": settings.forget.recovery_rounds}
        if settings.forget.recovery_rounds and settings.forget.recovery_epochs:
            own["forget.recovery-epochs"] = settings.forget.recovery_epochs
        own |= {f"{cls.name}.{key}": value for key, value in options.items()}
        if Need.SERVER_DATA in cls.uses(settings):
            return own | {
                "server.data": settings.server.data,
                "server.limit": settings.server.limit,
            }
        return own

    @classmethod
    def uses(cls, settings: Settings) -> frozenset[Need]:
        """Return the needs under these settings."""
        return cls.needs

    @classmethod
    def stores(cls) -> frozenset[HistoryKind]:
        """Return what training must store for this method."""
        return cls.keeps if Need.STORED_UPDATES in cls.needs else frozenset()

    @classmethod
    def asks_members(cls, settings: Settings) -> bool:
        """Whether the retained clients must be online."""
        return Need.RETAINED_DATA in cls.uses(settings) or settings.forget.recovery_rounds > 0

    @classmethod
    def check(cls, settings: Settings) -> None:
        """Raise BadInput, before any work, if the method cannot run with `settings`."""

    @property
    def history(self) -> History:
        """What training stored."""
        if self.context.history is None:
            raise RunFailed(f"{self.name} reads stored updates, which its `needs` do not declare.")
        return self.context.history

    @property
    def leavers(self) -> dict[str, Client]:
        """The clients that leave."""
        return {c.id: c for c in self.context.run.record.clients if c.id in self.context.leavers}

    def leavers_share(self) -> float:
        """Return the leavers' part of all training samples."""
        gone = sum(client.examples for client in self.leavers.values())
        return gone / (gone + sum(client.examples for client in self.context.members.values()))

    def phase(self, name: str, clients: dict[str, Client], local: ClientConfig) -> FedAvg:
        """Return a training of `clients`, with checkpoints and random numbers of its own."""
        stage = self.context.stage
        stage = replace(stage, name=f"{stage.name} {name}", method=f"{stage.label} {name}")
        folder = self.context.folder.with_name(name.replace(" ", "-"))
        return FedAvg(replace(self.context, stage=stage, folder=folder, members=clients), local)

    def on_leavers(self, local: ClientConfig) -> FedAvg:
        """Return a phase in which every leaver, and no one else, does `local`."""
        return self.phase("leaver", self.leavers, replace(local, everyone=True, scored=False))

    def at_leavers(self, grid: Grid, model: Model, local: ClientConfig) -> Model:
        """Have the leavers do `local` once, and return the mean of their models."""
        return self.on_leavers(local).train(grid, model.replace(rounds=0), until=1)

    def recover(self, grid: Grid, model: Model, rounds: int) -> Model:
        """Train on the retained clients. All methods of a request get the same batches."""
        return FedAvg(self.context).train(grid, model.replace(rounds=0), until=rounds)
