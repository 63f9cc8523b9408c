"""Training the originals and references that methods need of their own."""

from collections.abc import Collection
from dataclasses import replace

from flwr.serverapp import Grid

from fu_flower.federation import ClientRouter
from fu_flower.models.architecture import Architecture
from fu_flower.planning.originals import clients_of, folder_of, is_trained, label, network
from fu_flower.settings import Settings
from fu_flower.steps.create_run import admit, ask_profiles
from fu_flower.store.checkpoints import Checkpoints, inherited_ancestry
from fu_flower.store.lineage import Lineage, recording
from fu_flower.store.model import Model
from fu_flower.store.records import Client, Request
from fu_flower.store.run import Run
from fu_flower.store.sources import ErasedSources
from fu_flower.strategies import Method, Need, Stage, StrategyContext


def ensure_original(
    run: Run,
    settings: Settings,
    grid: Grid,
    router: ClientRouter,
    method: type[Method],
    request: Request | None,
) -> Run:
    """Return the run that holds the method's original, after training what it lacks."""
    folder = folder_of(run, settings, method, request)
    if folder is None:
        return run
    architecture, clients = network(run, method, request), clients_of(run, request)
    if (own := Run.find(folder)) is None:
        run.mark_derived(folder, "methods' own originals", run.record.sources(clients))
        blank = [Client(id=c.id, examples=0, digest="", source=c.source) for c in clients.values()]
        changes = {
            "architecture": architecture,
            "clients": blank,
            "requests": [],
            "imported": False,
        }
        own = Run(folder, run.record.model_copy(update=changes))
        profiles, outcome = ask_profiles(settings, grid, router, clients, architecture.conditioned)
        outcome.require_all()
        own.save_label_counts({})
        admit(own, profiles)
    if not is_trained(run, settings, method, request):
        stage = Stage("train", method=f"{label(method, settings)} original")
        context = StrategyContext(own, settings, router, stage, own.training_folder(), own.members)
        train_as(method, context, grid, architecture, run.model(request).rounds)
    after_training(method, own, settings, grid, router, run.members)
    if request and request.parts:  # It gets the clients as the request has divided them.
        own.save_label_counts(own.stored_label_counts() | run.stored_label_counts())
        own.record = own.record.model_copy(
            update={"clients": run.record.clients, "supposed": request}
        )
    return own


def after_training(
    method: type[Method],
    run: Run,
    settings: Settings,
    grid: Grid,
    router: ClientRouter,
    members: Collection[str],
) -> None:
    """Let `method` keep in `run` what it will need of those of its clients who are `members`."""
    if method.after_training is Method.after_training:
        return
    own = {name: client for name, client in run.members.items() if name in members}
    asked, folder = router.restricted_to(own), run.training_folder()
    context = StrategyContext(run, settings, asked, Stage("train"), folder, own)
    method(context).after_training(grid)


def after_division(
    method: type[Method],
    run: Run,
    settings: Settings,
    grid: Grid,
    router: ClientRouter,
    request: Request,
) -> None:
    """Let a method that asks no client keep again what it needs of a request's holders.

    What it kept in training includes the parts that the request takes.
    """
    if request.parts and Need.RETAINED_DATA not in method.needs:
        after_training(method, run, settings, grid, router, request.holders)


def train_as(
    method: type[Method],
    context: StrategyContext,
    grid: Grid,
    architecture: Architecture,
    rounds: int,
) -> Model:
    """Train the members as `method` does, and save the result as the folder's last checkpoint."""
    checkpoints = Checkpoints(context.folder)
    if checkpoints.latest() != checkpoints.path(rounds):
        record = context.run.record
        everyone = frozenset(client.id for client in record.clients)
        others = ErasedSources(clients=everyone, clean=frozenset(record.sources(context.members)))
        router = context.router.restricted_to(context.members)
        inherited = inherited_ancestry(architecture)
        with recording(
            Lineage(set(inherited), () if others.among(inherited) else others)
        ) as lineage:
            own = method(replace(context, router=router, architecture=architecture))
            model = own.train_original(grid, architecture, rounds)
        model.replace(ancestry=frozenset(lineage.sources)).save(checkpoints.path(rounds))
        checkpoints.prune()
    return Model.load(checkpoints.path(rounds))
