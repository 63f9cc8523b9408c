"""The model from which a method starts, and training one if the run's does not suit it."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from flwr.serverapp import Grid

from fu_flower.federation import Federation
from fu_flower.models.architecture import Architecture
from fu_flower.models.extension import is_personalised
from fu_flower.ops.sites import describe, store_label_counts
from fu_flower.ops.user_code import model_sources
from fu_flower.requests.request import Request
from fu_flower.requests.versions import DataVersion, ErasedData
from fu_flower.settings import Settings
from fu_flower.store.checkpoints import Checkpoints, read_card
from fu_flower.store.lineage import Lineage
from fu_flower.store.model import Model
from fu_flower.store.records import Client, ModelCard
from fu_flower.store.run import Run
from fu_flower.strategies import Method, Need, Stage, StrategyContext
from fu_flower.strategies.retrain import Retrain
from fu_flower.utils.errors import BadInput
from fu_flower.utils.importing import is_ours


@dataclass(frozen=True)
class Original:
    """The model before `request`, as `method` needs it.

    That is the run's own, unless the method needs another network or a training of its own. It is
    then trained in `originals/KEY/`, on the same clients and for as many rounds.
    """

    run: Run
    settings: Settings
    request: Request | None
    method: type[Method] = Retrain

    @cached_property
    def architecture(self) -> Architecture:
        """Its network."""
        architecture = self.run.architecture(self.request)
        if Need.CONDITIONED_MODEL in self.method.needs and not is_personalised(architecture):
            return self.run.record.architecture.model_copy(update={"conditioned": True})
        return architecture

    @cached_property
    def training_key(self) -> list[object]:
        """What sets the method's training apart from the run's, which may be nothing."""
        if Need.OWN_TRAINING not in (method := self.method).needs:
            return []
        options = method.options_in(self.settings).model_dump(mode="json")
        return [method.name, options, *([] if is_ours(method) else [method.source_hash()])]

    @cached_property
    def folder(self) -> Path | None:
        """Where it is trained, unless it is the run's own."""
        if not self.training_key and self.architecture == self.run.architecture(self.request):
            return None
        ids = sorted(self.clients)
        # Before a request with parts, it had its clients' whole data.
        sources = ids if self.request and self.request.parts else self.run.record.sources(ids)
        key = self.training_key, self.architecture.key, sources, *model_sources(self.settings)
        return self.run.store.path("originals", *key)

    @property
    def checkpoints(self) -> Path:
        """The folder of its rounds."""
        return (
            self.folder / "checkpoints" if self.folder else self.run.training_folder(self.request)
        )

    @property
    def path(self) -> Path:
        """Its file, once it is trained."""
        if self.folder is None:
            return self.run.model_file(self.request)
        return Checkpoints(self.checkpoints).path(self.run.card(self.request).rounds)

    @property
    def is_trained(self) -> bool:
        """Whether it has as many rounds as the run's model."""
        return self.folder is None or Checkpoints(self.checkpoints).latest() == self.path

    @property
    def label(self) -> str:
        """The word that tells it and its references from the run's."""
        return self.method.name if self.training_key else "conditioned"

    @property
    def clients(self) -> dict[str, Client]:
        """Those who trained it."""
        leavers = self.request.leavers if self.request else ()
        return {c.id: c for c in self.run.record.clients if c.state == "member" or c.id in leavers}

    @property
    def retained(self) -> dict[str, Client]:
        """Those who stay, less the sites that joined afterwards and so never saw it."""
        trained = {version.client for version in read_card(self.path).ancestry}
        leavers, joined = (self.request.leavers, self.request.joined) if self.request else ([], [])
        staying = {name: c for name, c in self.run.members.items() if name not in leavers}
        had_joined = trained if self.settings.is_remote else staying.keys() - joined
        return {name: client for name, client in staying.items() if name in had_joined} or staying

    def ensure(self, federation: Federation) -> None:
        """Train what it lacks, and let the method keep what it will need of the members."""
        if self.folder is None:
            return
        run, clients = self.run, self.clients
        if not self.is_trained:
            answers = describe(federation, clients, is_personalised(self.architecture))
            store_label_counts(run, answers.require_all())
            run.store.record(self.folder, "methods' own originals", run.record.sources(clients))
            stage = Stage("train", method=f"{self.label} original")
            members = {name: client for name, client in clients.items() if not client.is_empty}
            context = StrategyContext(
                run, self.settings, federation.router, stage, self.checkpoints, members
            )
            rounds = run.card(self.request).rounds
            train_as(self.method, context, federation.grid, self.architecture, rounds)
        after_training(federation, self.method, run.members, self.architecture)


def after_training(
    federation: Federation, method: type[Method], clients: Collection[str], network: Architecture
) -> None:
    """Let `method` keep what it will need of the members among `clients`, who trained `network`."""
    if method.after_training is Method.after_training:
        return
    run = federation.run
    members = {name: client for name, client in run.members.items() if name in clients}
    router, folder = federation.router.restricted_to(members), run.training_folder()
    context = StrategyContext(run, federation.settings, router, Stage("train"), folder, members)
    method(replace(context, architecture=network)).after_training(federation.grid)


def prepare_again(
    federation: Federation, method: type[Method], request: Request, network: Architecture
) -> None:
    """Let a method that asks no client keep again what it needs of a request's holders.

    What it kept in training includes the parts that the request takes.
    """
    if request.parts and Need.RETAINED_DATA not in method.needs:
        after_training(federation, method, request.holders, network)


def train_as(
    method: type[Method],
    context: StrategyContext,
    grid: Grid,
    architecture: Architecture,
    rounds: int,
) -> Model:
    """Train the members as `method` does, and save the result as the folder's last checkpoint."""
    run, checkpoints = context.run, Checkpoints(context.folder)
    if checkpoints.latest() != checkpoints.path(rounds):
        everyone = frozenset(client.id for client in run.record.clients)
        others = ErasedData(clients=everyone, clean=frozenset(run.record.sources(context.members)))
        lineage = Lineage.afresh(run.inherited, withheld=others)
        context = replace(context, architecture=architecture).recorded_in(lineage, context.members)
        model = method(context).train_original(grid, architecture, rounds)
        if Need.OWN_TRAINING in method.needs:
            correct_ancestry(context.folder.parent, lineage, frozenset(run.inherited))
        lineage.note(model.ancestry)
        model = model.replace(ancestry=frozenset(lineage.sources), rounds=rounds)
        model.save(checkpoints.path(rounds), store=run.store)
        checkpoints.prune()
    return Model.load(checkpoints.path(rounds))


def saved_models(folder: Path) -> dict[Path, ModelCard]:
    """Return the card of each model below `folder`."""
    cards = {}
    for path in folder.rglob("*.safetensors"):
        with suppress(BadInput):  # It is no model, and a purge takes it for that reason.
            cards[path] = read_card(path)
    return cards


def correct_ancestry(folder: Path, lineage: Lineage, given: frozenset[DataVersion]) -> None:
    """Put the lineage into each model that a method saved without it, or what it was `given`."""
    for path, card in saved_models(folder).items():
        if not lineage.known.get(card.hash, given).issubset(card.ancestry):
            Model.load(path).replace(ancestry=lineage.ancestry_of(card.hash)).save(path)
