"""The commands, as Python functions. `fu` is a thin layer over these.

`settings` maps keys such as "train.rounds" to values, and `preset` names a TOML file of them.
Bad input raises `BadInput` before any work; a run that fails raises `RunFailed`. Within your own
ServerApp, pass its `grid`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from fu_flower.deploy.database import check_stopped, scrub
from fu_flower.jobs.plan import default_folder, plan
from fu_flower.jobs.purge import Purge, carry_out, note_scrubbed, plan_purge, read_receipt
from fu_flower.planning.job import MAIN_JOB, Step
from fu_flower.planning.needs import listed
from fu_flower.planning.references import cost
from fu_flower.settings import Flat, gather, gather_sweep
from fu_flower.store.lock import locked
from fu_flower.store.records import read_json
from fu_flower.store.run import Run
from fu_flower.strategies import registry
from fu_flower.utils.display import showing_progress
from fu_flower.utils.errors import BadInput, FuError
from fu_flower.utils.progress import log

if TYPE_CHECKING:
    from flwr.clientapp import ClientApp
    from flwr.serverapp import Grid
    from torch import Tensor

Location = str | Path | Run
Values = Mapping[str, Any] | None
Clients = str | int | Iterable[str | int]
Files = str | Path | Iterable[str | Path]


def run(
    out: Location | None = None,
    settings: Values = None,
    *,
    preset: str | Path | None = None,
    progress: bool = True,
) -> Run:
    """Do the main job: train, forget `forget.client`, audit, and write the report."""
    done = _do(MAIN_JOB, out or default_folder(), gather(preset, settings), progress)
    report(done)
    return done


def train(
    out: Location,
    settings: Values = None,
    *,
    preset: str | Path | None = None,
    progress: bool = True,
) -> Run:
    """Train a federation into `out`. On an existing run, resume or go on to more rounds."""
    return _do(("train",), out, gather(preset, settings), progress)


def import_model(
    model: "str | Path | Mapping[str, Tensor]",
    clients: Clients,
    out: Location,
    settings: Values = None,
    *,
    preset: str | Path | None = None,
    grid: "Grid | None" = None,
    progress: bool = True,
) -> Run:
    """Start a run from a file or state dict that `clients` trained elsewhere."""
    given: Flat = {"forget.method": "retrain", "train.prepare-for": "retrain"}
    given |= {} if grid is None else {"runtime": "own-app", "sites.patience": 5}
    job = plan(("import",), out, given | gather(preset, settings))
    job.clients = tuple(dict.fromkeys(c.strip() for text in _ids(clients) for c in text.split(",")))
    with TemporaryDirectory() as folder, showing_progress() if progress else nullcontext():
        from safetensors.torch import save_file

        from fu_flower.jobs.launch import launch

        if isinstance(model, Mapping):
            tensors = {
                name: value.detach().cpu().contiguous().clone() for name, value in model.items()
            }
            save_file(tensors, model := Path(folder, "model.safetensors"))
        job.models = (Path(model).expanduser().absolute(),)
        launch(job, grid)
    return Run.open(job.out)


def add_forgetting(app: "ClientApp", data: Callable[[str], Any]) -> None:
    """Let your own ClientApp answer fu-flower. `data` returns a client's PyTorch data set."""
    from fu_flower.client_app import serve_in

    serve_in(app, data)


def forget(
    run: Location,
    clients: Clients,
    method: str | None = None,
    settings: Values = None,
    *,
    ticket: str | None = None,
    grid: "Grid | None" = None,
    progress: bool = True,
) -> Run:
    """Remove `clients` from the run's model. `method` defaults to the run's `forget.method`."""
    given = gather(None, settings) | {"forget.client": _ids(clients)}
    given |= {} if method is None else {"forget.method": method}
    return _do(("forget",), run, given, progress, ticket, grid=grid)


def audit(
    run: Location,
    settings: Values = None,
    *,
    models: Files = (),
    grid: "Grid | None" = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Compare the latest request's result with retraining, and return `audit.json`.

    `models` are safetensors files made elsewhere. Each gets a row, judged by measurement alone.
    """
    done = _do(("audit",), run, gather(None, settings), progress, models=models, grid=grid)
    return read_json(done.path / "audit.json")


def audit_cost(run: Location, settings: Values = None, *, models: Files = ()) -> dict[str, Any]:
    """Return what `audit` would have to train, and an estimate of its time. Nothing is written."""
    job = plan(("audit",), run, gather(None, settings))
    return cost(Run.open(run), job.settings, len(_paths(models)))


def compare(
    run: Location,
    clients: Clients,
    methods: str | Iterable[str] = "all",
    settings: Values = None,
    *,
    progress: bool = True,
) -> dict[str, Any]:
    """Try `methods` on `clients`, and return the audit's format with a row for each.

    The run's model, requests and audit stay as they are.
    """
    texts = [methods] if isinstance(methods, str) else methods
    names = [name.strip() for text in texts for name in text.split(",") if name.strip()]
    given = gather(None, settings) | {"forget.client": _ids(clients)}
    return read_json(Path(str(_do(("compare",), run, given, progress, methods=names).comparison())))


def sweep(
    preset: str | Path, out: str | Path, settings: Values = None, *, progress: bool = True
) -> list[dict[str, Any]]:
    """Run or resume the preset's `[sweep]`, write `out/results.csv`, and return the means."""
    from fu_flower.jobs.sweeps.grid import cells

    grid = cells(*gather_sweep(preset, settings))
    from fu_flower.jobs.sweeps.results import summary
    from fu_flower.jobs.sweeps.work import work_through

    with showing_progress() if progress else nullcontext():
        return summary(work_through(grid, Path(out).expanduser().absolute()))


def report(run: Location) -> Path:
    """Write the latest audit and comparison as one page, with its exports in `report/`."""
    path = Run.open(run).path
    from fu_flower.reports.write import write_report

    with locked(path):
        return write_report(Run.open(path))


def purge(
    run: Location,
    request: str | int | None = None,
    *,
    database: str | Path | None = None,
    confirm: Callable[[Purge], bool] = lambda planned: True,
    progress: bool = True,
) -> list[dict[str, Any]]:
    """Erase what derives from the leavers of `request`, or of all, and return the receipts.

    `confirm` sees the plan first, and may refuse it. `database` is a stopped SuperLink's file.
    """
    path, wanted = Run.open(run).path, None if request is None else str(request)
    if database:
        check_stopped(Path(database))
    with locked(path):
        planned = plan_purge(Run.open(path), wanted)
        if not confirm(planned):
            return []
        carry_out(planned)
        if database:
            scrub(Path(database))
            note_scrubbed(planned)
    with showing_progress() if progress else nullcontext():
        if not database:
            _erase_at_sites(planned.run)
    return [read_receipt(planned.run, request) for request in planned.requests]


def _erase_at_sites(run: Run) -> None:
    from fu_flower.jobs.launch import launch

    # Simulated clients keep their files on this machine, so Ray need not start for them.
    job = plan(("erase",), run, {} if run.settings.is_remote else {"runtime": "inline"})
    try:
        launch(job)
    except FuError as error:
        log.warning("The sites could not be asked to erase their copies. %s", error)


def inspect_data(settings: Values = None, *, preset: str | Path | None = None) -> dict[str, Any]:
    """Return what is understood of `data.source`, and how simulated clients would share it."""
    chosen = registry.settle(gather(preset, settings))
    from fu_flower.data.overview import overview

    return overview(chosen)


def status(run: Location) -> dict[str, Any]:
    """Return the run's rounds, classes, clients and requests."""
    return Run.open(run).status()


def export(run: Location, to: str | Path, client: str | int | None = None) -> Path:
    """Write the current model, as `client` would use it, into the folder `to`."""
    opened = Run.open(run)
    from fu_flower.jobs import serving

    return serving.export(opened, Path(to).expanduser(), None if client is None else str(client))


def predict(run: Location, images: Files, client: str | int | None = None) -> list[dict[str, Any]]:
    """Classify image files with the current model, as `client` would use it."""
    opened = Run.open(run)
    from fu_flower.jobs import serving

    return serving.predict(opened, _paths(images), None if client is None else str(client))


def methods(run: Location | None = None) -> list[dict[str, Any]]:
    """List the methods and their needs. Given a run, also say which are possible there."""
    opened = None if run is None else Run.open(run)
    return [listed(name, opened) for name in registry.installed()]


def _ids(clients: Clients) -> list[str]:
    ids = [str(clients)] if isinstance(clients, str | int) else [str(client) for client in clients]
    if not ids:
        raise BadInput("Name at least one client.")
    return ids


def _paths(files: Files) -> list[Path]:
    return [Path(file) for file in ([files] if isinstance(files, str | Path) else files)]


def _do(
    steps: tuple[Step, ...],
    out: Location,
    given: Flat,
    progress: bool,
    ticket: str | None = None,
    models: Files = (),
    methods: Sequence[str] = (),
    grid: "Grid | None" = None,
) -> Run:
    with showing_progress() if progress else nullcontext():
        job = plan(steps, out, given, ticket, methods)
        job.models = tuple(dict.fromkeys(path.expanduser().absolute() for path in _paths(models)))
        from fu_flower.jobs.launch import launch  # Late, so that bad input is refused at once.

        launch(job, grid)
    return Run.open(job.out)
