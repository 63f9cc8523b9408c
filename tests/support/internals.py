"""All that tests need of the core and cannot get from a command, the API or the run's files."""

from fu_flower import Run, client_app
from fu_flower.clients.node import Node
from fu_flower.data.public import load_public
from fu_flower.federation import ClientRouter
from fu_flower.ops.job import Job
from fu_flower.ops.sweep.grid import cells
from fu_flower.ops.train import Train
from fu_flower.settings import gather, gather_sweep
from fu_flower.store.history import History
from fu_flower.strategies import HistoryKind, Stage, StrategyContext, zerofu

CONSTANTS = {
    "bytes that a comparison scores at once": "fu_flower.ops.compare._BYTES_AT_ONCE",
    "samples predicted at once": "fu_flower.ops.predict._CHUNK",
}
FUNCTIONS = {
    "the doctor's round on Ray": "fu_flower.ops.doctor._simulation",
    "the server's check of the sites' policies": "fu_flower.ops.run_method.withheld",
}


def replace(monkeypatch, what, value):
    """Replace one of `CONSTANTS` or `FUNCTIONS` for the rest of a test."""
    monkeypatch.setattr((CONSTANTS | FUNCTIONS)[what], value)


def train_on(grid, out, values):
    """Do what `fu_flower.train` does, with the nodes of `grid`."""
    job = Job.draft(out, gather(None, values), is_new=True).with_steps(Train())
    job.out.mkdir(exist_ok=True)
    try:
        job.execute(grid)
    finally:
        client_app.release()
    return Run.open(out)


def sweep_cells(preset, values=None):
    """Return the cells of a sweep, each with its `place`, `settings` and `run_key`."""
    return cells(*gather_sweep(preset, values))


def node_of(run):
    """Return a simulated node as the run's next message would find it."""
    run = Run.open(run)
    return Node({"num-partitions": 1}, run.settings, run.record.input_spec, _exclusions(run))


def site_node(run, config):
    """Return the node of the real site with that node config."""
    run = Run.open(run)
    exclusions = _exclusions(run).for_site(config["client"])
    return Node(config, run.settings, run.record.input_spec, exclusions)


def public_samples(run):
    """Return the inputs that the run sets aside for the server now."""
    run = Run.open(run)
    return load_public(run.settings, run.record.input_spec, (), _exclusions(run)).inputs


def _exclusions(run):
    return ClientRouter(run.settings, run.path, run).exclusions


def context_of(run, stage, folder=None, members=None, settings=None, **more):
    """Return what a strategy of `stage` is given, by default for all the run's members."""
    settings, members = settings or run.settings, run.members if members is None else members
    router = ClientRouter(settings, run.path, run)
    return StrategyContext(run, settings, router, Stage(stage), folder, members, **more)


def history_of(run, kinds=HistoryKind, rounds=None, momentum=0.0):
    """Return the updates that the run has stored."""
    return History(run, set(kinds), run.rounds if rounds is None else rounds, momentum)


def moments_path(run, client):
    """Return the file that holds a client's class moments, if the run has them."""
    return zerofu._moments(run).path(client)
