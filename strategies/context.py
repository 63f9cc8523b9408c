"""What a trainer or a method is given to work with, and what it tells the clients to do."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.federation import ClientRouter, Outcome, protocol
from fu_flower.federation.protocol import Query, QueryReply
from fu_flower.models.architecture import Architecture
from fu_flower.requests.request import Request
from fu_flower.settings import Settings
from fu_flower.store.history import History
from fu_flower.store.lineage import Lineage
from fu_flower.store.model import Model
from fu_flower.store.records import Participant
from fu_flower.store.run import Run
from fu_flower.utils.hashing import derive_seed
from fu_flower.utils.importing import reference_to

Handler = str | Callable[[Any, Any], Any]
"""A function from a node and an instruction to a reply, or its `module:function`."""


@dataclass(frozen=True)
class Stage:
    """Names one of a run's trainings. Each has random numbers of its own.

    Attributes:
        name: What the stage does, such as `train`, `forget` or `reference`.
        request: The id of the request that it serves.
        replicate: The number of a reference.
        method: The method that runs. It has no part in the seeds, so all methods of a request
            get the same batches.
        start: The seed of its first weights, if it shares them with another stage.
    """

    name: str
    request: str | None = None
    replicate: int = 0
    method: str | None = None
    start: int | None = None

    def seed(self, run_seed: int, *use: object) -> int:
        """Return this stage's seed for one use, which any JSON values name."""
        return derive_seed(run_seed, self.name, self.request, self.replicate, *use)

    def weights_seed(self, run_seed: int) -> int:
        """Return the seed of this stage's first weights."""
        return self.seed(run_seed, "weights") if self.start is None else self.start

    @property
    def label(self) -> str:
        """The stage's name in `metrics.jsonl`."""
        return self.method or self.name

    @property
    def title(self) -> str:
        """The stage's name in progress bars and messages."""
        return self.label + (f" {self.replicate}" if self.replicate else "")


@dataclass(frozen=True)
class StrategyContext:
    """All that one stage of a run may use. A method gets only what its needs declare.

    Attributes:
        run: The run folder.
        settings: The settings of the command.
        router: Sends instructions to the clients.
        stage: Which training this is.
        folder: Where its checkpoints go.
        members: The clients that may train.
        leavers: The ids of the clients that leave, or of the parts that a request takes.
        server_data: Returns the server's own inputs and labels, less the leavers' own domains.
        architecture: The network of the original, if it is not the run's first.
        history: The updates that training stored.
        own_training: The folder that holds what the method's `train_original` wrote.
        request: The request that a method serves.
        lineage: The record of what a method is given and whom it asks.
    """

    run: Run
    settings: Settings
    router: ClientRouter
    stage: Stage
    folder: Path
    members: Mapping[str, Participant]
    leavers: tuple[str, ...] = ()
    server_data: Callable[[], tuple[Tensor, Tensor]] | None = None
    architecture: Architecture | None = None
    history: History | None = None
    own_training: Path | None = None
    request: Request | None = None
    lineage: Lineage | None = None

    def query(
        self,
        grid: Grid,
        handler: Handler,
        clients: Mapping[str, Participant],
        model: Model,
        seed: int,
        config: Callable[[list[str]], dict[str, Any]],
        zeros: Mapping[str, Tensor] | None = None,
        needs_all: bool = True,
    ) -> Outcome[QueryReply]:
        """Ask `clients` for what is not training, as `Method.query` and `ClientRouter.sum` say."""
        self.note(model)

        def instruction(asked: list[str]) -> Query:
            return Query(
                settings=self.settings,
                architecture=model.architecture,
                tensors=model.weights,
                handler=handler_name(handler),
                seed=seed,
                config=config(asked),
            )

        work = {client.id: client.examples for client in clients.values()}
        return self.router.sum(
            grid, protocol.QUERY, instruction, work, zeros or {}, needs_all=needs_all
        )

    def recorded_in(self, lineage: Lineage, allowed: Collection[str]) -> "StrategyContext":
        """Return a context that may ask only the `allowed` clients, and notes all in `lineage`."""
        router, run = self.router.restricted_to(allowed, lineage), self.run.traced_by(lineage)
        return replace(self, run=run, router=router, lineage=lineage)

    def note(self, model: Model, is_exact: bool = False) -> None:
        """Note in the lineage that `model` is used. If its ancestry `is_exact`, remember that."""
        if self.lineage:
            self.lineage.note(model.ancestry)
        if self.lineage and is_exact:
            self.lineage.known[model.hash] = model.ancestry

    def traced(self, model: Model) -> Model:
        """Return `model` with the ancestry that is recorded for it, if there is a lineage."""
        return (
            model.replace(ancestry=self.lineage.ancestry_of(model.hash)) if self.lineage else model
        )


@dataclass(frozen=True)
class ClientConfig:
    """What the clients do in a round. By default they train as the run's settings say.

    Attributes:
        handler: A function from a `Node` and a `Train` to an `Update`, or its `module:function`.
        lr: The learning rate. Default: `train.lr`.
        epochs: The number of local epochs. Default: `train.epochs`.
        extra_tensors: Tensors that the handler finds in `instruction.extras`.
        return_models: Whether the server gets each client's own weights, and not only their sum.
        require_all: Whether every client must take part, so that one failure fails the round.
        evaluate: Whether the clients validate the model after the last round.
        values: JSON values that the handler finds in `instruction.config`.
    """

    handler: Handler | None = None
    lr: float | None = None
    epochs: int | None = None
    extra_tensors: dict[str, Tensor] = field(default_factory=dict)
    return_models: bool = False
    require_all: bool = False
    evaluate: bool = True
    values: dict[str, Any] = field(default_factory=dict)

    @property
    def is_ordinary(self) -> bool:
        """Whether the clients use the run's loss and rate.

        Only then do the run's algorithm and schedule apply. Otherwise a round is plain averaging.
        """
        return self.handler is None and self.lr is None


def handler_name(handler: Handler) -> str:
    """Return the `module:function` by which a site finds `handler`."""
    return handler if isinstance(handler, str) else reference_to(handler)
