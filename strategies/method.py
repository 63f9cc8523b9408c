"""What an unlearning method declares and does, and the steps that many methods share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from enum import StrEnum
from typing import Any, ClassVar, Literal, NamedTuple, get_type_hints

from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.engine import Hardware, UpdateSum, Weights
from fu_flower.federation import Outcome
from fu_flower.federation.disclosures import Disclosure
from fu_flower.federation.protocol import QueryReply
from fu_flower.models import Vectors
from fu_flower.models.architecture import Architecture
from fu_flower.requests.request import SCOPES, Request, Scope
from fu_flower.settings import Flat, Options, Settings, section_of
from fu_flower.store.history import History
from fu_flower.store.model import Model
from fu_flower.store.records import HistoryKind, Participant
from fu_flower.store.run import Run
from fu_flower.strategies.context import ClientConfig, Handler, StrategyContext
from fu_flower.strategies.training.algorithms import make_trainer
from fu_flower.strategies.training.fedavg import FedAvg, Linear
from fu_flower.strategies.training.loop import AfterRound, RoundResult
from fu_flower.utils.errors import RunFailed
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.source_hash import code_hash, files_hash


class Need(StrEnum):
    """What a method cannot work without."""

    CONDITIONED_MODEL = "conditioned-model"
    STORED_UPDATES = "stored-updates"
    LEAVER_ONLINE = "leaver-online"
    RETAINED_DATA = "retained-data"
    SERVER_DATA = "server-data"
    OWN_TRAINING = "own-training"


EVERY_SCOPE = frozenset(SCOPES)
"""The `scopes` of a method that serves clients, groups, samples and classes."""
CLIENTS_AND_CLASSES: frozenset[Scope] = frozenset({"all", "class"})


class Fallback(NamedTuple):
    """Settings by key that replace the ones asked for, and a sentence that tells the user why."""

    values: Flat
    reason: str


class Method(ABC):
    """An unlearning method. Subclass it, set `name` and `needs`, and write `forget`.

    Attributes:
        name: The method's name in commands, and the prefix of its settings.
        needs: What it cannot work without. It is given nothing else.
        scopes: The requests that it serves: `all` of a client's data, or a `group`, `sample` or
            `class`. For those three, its `leavers` are the parts that the request takes.
        keeps: What training must store for it, if it needs stored updates.
        starts_afresh: Whether it does without the original's weights. It is then not given them,
            and only so can its result be `forgotten` by construction.
        replays: If it needs stored updates, the server steps for which it reads them rightly:
            the plain `mean`, any `linear` one such as FedAvgM's, or `any`.
        tasks: The kinds of input that it supports. None means all.
        citation: Its paper.
        discloses: What its own handlers and queries send, and to whom.
        disclosures: Those of them that a site's policy can withhold. If a site does, the method
            does not start.
        options: Its settings. Annotate this with a subclass of `Options`.
        trainer: The run's training procedure, which `train` uses.
    """

    name: ClassVar[str]
    needs: ClassVar[frozenset[Need]]
    scopes: ClassVar[frozenset[Scope]] = frozenset({"all"})
    keeps: ClassVar[frozenset[HistoryKind]] = frozenset({HistoryKind.UPDATES})
    starts_afresh: ClassVar[bool] = False
    replays: ClassVar[Literal["mean", "linear", "any"]] = "mean"
    tasks: ClassVar[frozenset[str] | None] = None
    citation: ClassVar[str] = ""
    discloses: ClassVar[str] = ""
    disclosures: ClassVar[frozenset[Disclosure]] = frozenset()
    options: Options
    _files_hash: ClassVar[str]

    def __init_subclass__(cls) -> None:
        cls._files_hash = files_hash(cls)

    def __init__(self, context: StrategyContext) -> None:
        self.options = self.options_in(context.settings)
        self.trainer = make_trainer(context)
        self.trainer.hooks = self
        self.architecture = self.trainer.architecture

    @abstractmethod
    def forget(self, grid: Grid, original: Model) -> Model:
        """Return a model that has forgotten `self.leavers`.

        Args:
            grid: Flower's grid.
            original: The model before the request. For a method that starts afresh it has its
                architecture and rounds, and no weights.
        """

    def train_original(self, grid: Grid, architecture: Architecture, rounds: int) -> Model:
        """Train from fresh weights. A method with `Need.OWN_TRAINING` overrides this."""
        trainer = make_trainer(replace(self.context, architecture=architecture))
        return trainer.train(grid, self.fresh(architecture), until=rounds)

    def after_training(self, grid: Grid) -> None:  # noqa: B027
        """Keep what a later request will need. Each `fu train` that prepares for it ends so."""

    # What the framework asks of the class.

    @classmethod
    def uses(cls, settings: Settings) -> frozenset[Need]:
        """Return the method's needs under `settings`. Override it if they depend on those."""
        return cls.needs

    @classmethod
    def is_fresh_start(cls, settings: Settings) -> bool:
        """Return whether it starts afresh under `settings`. Override it if that depends on them."""
        return cls.starts_afresh

    @classmethod
    def learns_at_server(cls, settings: Settings) -> bool:
        """Return whether it learns from labelled samples at the server, as its references then do.

        They are made by its `train_original` if it overrides that, and otherwise by training with
        the server as one more client.
        """
        return Need.SERVER_DATA in cls.uses(settings)

    @classmethod
    def asks_members(cls, settings: Settings) -> bool:
        """Return whether the retained clients must be online."""
        return Need.RETAINED_DATA in cls.uses(settings) or settings.forget.recovery_rounds > 0

    @classmethod
    def requires(cls, settings: Settings) -> frozenset[Disclosure]:
        """Return what every member must disclose: `disclosures`, and what its needs imply."""
        implied = {
            Disclosure.UPDATES: bool(cls.stores()),
            Disclosure.LABEL_COUNTS: Need.CONDITIONED_MODEL in cls.uses(settings),
        }
        return cls.disclosures | {kind for kind, is_implied in implied.items() if is_implied}

    @classmethod
    def prefers(cls, settings: Settings) -> frozenset[Disclosure]:
        """Return the disclosures without which the method runs, but does worse."""
        return frozenset()

    @classmethod  # noqa: B027
    def check(cls, settings: Settings) -> None:
        """Raise BadInput if the method cannot run with `settings`. It is called before any work."""

    @classmethod
    def fallback(cls, run: Run, settings: Settings, leavers: Collection[str]) -> Fallback | None:
        """Return other settings to use, if `run` lacks what `settings` need for this request."""
        return None

    @classmethod
    def stores(cls) -> frozenset[HistoryKind]:
        """Return what training must store for this method."""
        return cls.keeps if Need.STORED_UPDATES in cls.needs else frozenset()

    @classmethod
    def options_class(cls) -> type[Options]:
        """Return the class that `options` is annotated with."""
        annotated: type[Options] = get_type_hints(cls)["options"]
        return annotated

    @classmethod
    def options_in(cls, settings: Settings) -> Any:
        """Return the method's options. A handler calls this with `instruction.settings`.

        Raises:
            BadInput: A setting with the method's prefix is unknown, or its value is not allowed.
        """
        return section_of(settings, cls.name, cls.options_class())

    @classmethod
    def own_settings(cls, settings: Settings) -> dict[str, Any]:
        """Return the settings of a request that change this method's result."""
        values: dict[str, Any] = {"forget.recovery-rounds": settings.forget.recovery_rounds}
        if settings.forget.recovery_rounds and settings.forget.recovery_epochs:
            values["forget.recovery-epochs"] = settings.forget.recovery_epochs
        options = cls.options_in(settings).model_dump(mode="json")
        values |= {f"{cls.name}.{key}": value for key, value in options.items()}
        if Need.SERVER_DATA in cls.uses(settings):
            values |= {"server.data": settings.server.data, "server.limit": settings.server.limit}
        return values

    @classmethod
    def source_hash(cls) -> str:
        """Return a hash that changes when the method's code, or its handlers', is edited."""
        return fingerprint(cls._files_hash, code_hash(cls))

    # What a method is given.

    @property
    def context(self) -> StrategyContext:
        """The stage of the run that the method works in. Its trainer has the same."""
        return self.trainer.context

    @context.setter
    def context(self, context: StrategyContext) -> None:
        self.trainer.context = context

    @property
    def settings(self) -> Settings:
        """The settings of the command. Its trainer has the same."""
        return self.trainer.settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self.trainer.settings = settings

    @property
    def leavers(self) -> dict[str, Participant]:
        """The clients that leave, or the parts that leave their clients, by id."""
        everyone = self.context.run.record.participants.items()
        return {name: leaver for name, leaver in everyone if name in self.context.leavers}

    @property
    def request(self) -> Request:
        """The request that the method serves."""
        assert self.context.request, "only `forget` serves a request"
        return self.context.request

    @property
    def history(self) -> History:
        """The updates that training stored."""
        if self.context.history is None:
            raise RunFailed(f"{self.name} reads stored updates, which its `needs` do not declare.")
        return self.context.history

    @property
    def vectors(self) -> Vectors:
        """Turns the weights into one vector, and back."""
        return self.trainer.vectors

    def leavers_share(self) -> float:
        """Return the leavers' fraction of all training samples."""
        gone = sum(client.examples for client in self.leavers.values())
        return gone / (gone + sum(client.examples for client in self.context.members.values()))

    def server_optimiser(self) -> Linear:
        """Return the server's rate and momentum, for a method that `replays` linear steps."""
        return self.trainer.linear_form(self.settings) or Linear()

    def seed(self, *use: object) -> int:
        """Return the request's seed for one use, which any JSON values name."""
        return self.trainer.seed(*use)

    def fresh(self, architecture: Architecture) -> Model:
        """Return a model of `architecture` that derives from no client."""
        return self.trainer.fresh(architecture)

    def hardware(self) -> Hardware:
        """Return the device on which the server's own steps run."""
        return self.trainer.hardware()

    # Steps that many methods share.

    def recover(self, grid: Grid, model: Model, rounds: int) -> Model:
        """Return `model` after `rounds` of ordinary training on the retained clients."""
        return make_trainer(self.context, rounds=rounds).train(
            grid, model.replace(rounds=0), until=rounds
        )

    def at_leavers(self, grid: Grid, model: Model, client_config: ClientConfig) -> Model:
        """Have the leavers train `model` for one round, and return the mean of their models."""
        return self.on_leavers(client_config).train(grid, model.replace(rounds=0), until=1)

    def on_leavers(self, client_config: ClientConfig) -> FedAvg:
        """Return a trainer in whose rounds every leaver, and no one else, takes part.

        It takes their plain mean, without the run's server optimiser or schedule.
        """
        everyone = replace(client_config, require_all=True, evaluate=False)
        trainer = FedAvg(self._phase_context("leaver", self.leavers), everyone)
        trainer.schedule_rounds = None
        return trainer

    def phase(
        self, name: str, clients: Mapping[str, Participant], client_config: ClientConfig
    ) -> FedAvg:
        """Return a trainer of `clients`, with checkpoints and seeds of its own under `name`."""
        return make_trainer(self._phase_context(name, clients), client_config)

    def _phase_context(self, name: str, clients: Mapping[str, Participant]) -> StrategyContext:
        stage = self.context.stage
        stage = replace(stage, name=f"{stage.name} {name}", method=f"{stage.label} {name}")
        folder = self.context.folder.with_name(name.replace(" ", "-"))
        return replace(self.context, stage=stage, folder=folder, members=clients)

    def query(
        self,
        grid: Grid,
        handler: Handler,
        clients: Mapping[str, Participant],
        model: Model,
        seed: int,
        config: Callable[[list[str]], dict[str, Any]] = lambda clients: {},
        zeros: Mapping[str, Tensor] | None = None,
    ) -> Outcome[QueryReply]:
        """Ask `clients` for something that is not training, such as a statistic of their data.

        Args:
            grid: Flower's grid.
            handler: A function from a `Node` and a `Query` to a `QueryReply`.
            clients: Whom to ask.
            model: The architecture and weights that they get.
            seed: Their `instruction.seed`.
            config: Returns the `instruction.config` for the clients of one node.
            zeros: The sums over no client, if the replies have `sums` of whole numbers to add up.

        Returns:
            Each node's reply, the `total` of their sums, and why any client has none.
        """
        context = replace(self.context, settings=self.settings)
        return context.query(grid, handler, clients, model, seed, config, zeros)

    # A method's own rounds: `train` runs them, and the hooks below it change them.

    def train(
        self, grid: Grid, model: Model, until: int, after_round: AfterRound | None = None
    ) -> Model:
        """Repeat `round` until `model` has `until` rounds, with checkpoints and resume."""
        own_round = None if type(self).round is Method.round else self.round
        return self.trainer.train(grid, model, until, after_round, own_round)

    def round(self, grid: Grid, model: Model, server_round: int) -> RoundResult:
        """Train `model` for one round. By default that is the trainer's round."""
        return self.trainer.round(grid, model, server_round)

    def sample(self, server_round: int) -> list[str]:
        """Return the clients that train in a round. By default the trainer draws them."""
        return self.trainer.sample(server_round)

    def client_weight(self, client: str) -> float:
        """Return a client's weight in the average. By default it is the trainer's."""
        return self.trainer.client_weight(client)

    def server_step(self, server_round: int, weights: Weights) -> None:
        """Do the server's own work while the clients train from `weights`."""
        self.trainer.server_step(server_round, weights)

    def combine(self, updates: UpdateSum, delivered: float) -> Weights:
        """Return the next weights from the sum of the updates, as `FedAvg.combine` does."""
        return self.trainer.combine(updates, delivered)
