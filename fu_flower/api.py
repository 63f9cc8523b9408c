"""The commands as Python functions. The command `fu` is a thin layer over them.

Most functions work on a run: a folder that holds a federation's settings, models and erasure
requests. They raise `BadInput` if they cannot work with what they were given, and `RunFailed` if
the work began and could not finish. One function at a time may write to a run, and another one
raises `BadInput` meanwhile.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from fu_flower.ops import tickets
from fu_flower.ops.arguments import check_text, naming, with_defaults_for_data, with_names
from fu_flower.ops.effort import Work, is_light
from fu_flower.ops.job import Job, default_folder
from fu_flower.ops.methods import listed
from fu_flower.ops.purge import Purge, carry_out, plan_purge, to_purge
from fu_flower.ops.purge_sites import EraseAtSites, erase_without_flower
from fu_flower.requests.targets import NO_TARGETS, Targets
from fu_flower.requests.ticket import Wish
from fu_flower.runtime.control import live_status
from fu_flower.runtime.simulation import starting_early
from fu_flower.settings import Flat, gather, gather_sweep, validate
from fu_flower.settings.inputs import Preset
from fu_flower.store.evaluations import current_evaluation
from fu_flower.store.exports import listed_exports
from fu_flower.store.folder import locked
from fu_flower.store.keys import IdKey, SealedKey
from fu_flower.store.layout import PLAN_FILE
from fu_flower.store.receipts import read_receipt
from fu_flower.store.records import read_json
from fu_flower.store.run import Run
from fu_flower.store.sweep_results import is_sweep
from fu_flower.store.ticket_states import TicketStates
from fu_flower.strategies import registry
from fu_flower.utils.display import showing_progress
from fu_flower.utils.errors import BadInput, FuError, RunFailed
from fu_flower.utils.importing import name_of
from fu_flower.utils.progress import log

if TYPE_CHECKING:
    from flwr.clientapp import ClientApp
    from flwr.serverapp import Grid
    from torch import Tensor

    from fu_flower.ops.sweep.grid import Cell

Location = str | Path | Run
Values = Mapping[str, Any] | None
Clients = str | int | Iterable[str | int]
Ids = str | int | Iterable[str | int]
Files = str | Path | Iterable[str | Path]


def run(
    out: Location | None = None,
    settings: Values = None,
    *,
    preset: Preset | None = None,
    progress: bool = True,
) -> Run:
    """Train a federation, forget the targets in `forget.*`, audit, and write the report.

    Args:
        out: The run folder. The default is a new folder `runs/<date-time>`.
        settings: Settings by key, such as `{"train.rounds": 5}`. They override the preset.
        preset: A TOML file of settings, or a dict of them.
        progress: Whether to show progress bars and warnings on standard error.

    Returns:
        The run. Its folder holds `audit.json` and `report.html`.

    Raises:
        BadInput: A setting or the data is invalid, the method cannot run with these settings, or
            `out` holds other files.
        RunFailed: A step could not finish. Repeat the call with the same `out` to resume.
    """
    with _drafting(
        out or default_folder(), gather(preset, settings), progress, True, work="training"
    ) as draft:
        from fu_flower.ops.main import main_job

        done = _launch(main_job(draft))
    report(done, progress=progress)
    return done


def train(
    out: Location,
    settings: Values = None,
    *,
    preset: Preset | None = None,
    grid: "Grid | None" = None,
    progress: bool = True,
) -> Run:
    """Train a federation. On an existing run, resume it or go on to a higher `train.rounds`.

    Args:
        out: The run folder, which is created if it does not exist.
        settings: Settings by key, such as `{"train.rounds": 5}`. They override the preset.
        preset: A TOML file of settings, or a dict of them.
        grid: Inside your own ServerApp, its grid, for a run with `runtime=own-app`.
        progress: Whether to show progress bars and warnings on standard error.

    Returns:
        The trained run.

    Raises:
        BadInput: A setting or the data is invalid, a setting that shaped the run's earlier training
            has changed, or `out` holds other files.
        RunFailed: Training could not finish. Repeat the call to resume.
    """
    with _drafting(out, gather(preset, settings), progress, is_new=True, work="training") as draft:
        from fu_flower.ops.train import Train

        return _launch(draft.with_steps(Train()), grid)


def evaluate(
    run: Location,
    client: str | int | None = None,
    settings: Values = None,
    *,
    grid: "Grid | None" = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Measure the current model on the members' test data. No request is needed.

    Members that do not answer are left out, and are named in the result's `absent`.

    Args:
        run: The run folder, or an open `Run`.
        client: A member on whose test data alone the model is measured.
        settings: Settings by key, laid over the run's own for this call. Those that shaped the
            training cannot change.
        grid: Inside your own ServerApp, its grid. The work then uses that grid's nodes, and no
            runtime is started.
        progress: Whether to show progress bars and warnings on standard error.

    Returns:
        What `fu evaluate --json` prints: `accuracy`, where each client uses the model as it would,
        `general_accuracy`, with no client's condition, `balanced_accuracy`, `auroc`,
        `majority_rate`, `per_class` and `per_client`. Its `warnings` say if the model has hardly
        learnt. A figure that the data cannot give is None.

    Raises:
        BadInput: The run has no model, `client` is not one of its members, the data has changed,
            or there is no test data.
        RunFailed: No client answered.
    """
    with _drafting(run, gather(None, settings), progress, work="none") as draft:
        from fu_flower.ops.evaluate import Evaluate

        done = _launch(draft.with_steps(Evaluate(client=_text(client))), grid)
    evaluation = current_evaluation(done, "test" if client is None else "client")
    if evaluation is None:
        raise RunFailed("Another command changed the run meanwhile. Repeat `fu evaluate`.")
    return evaluation.model_dump()


def import_model(
    model: "str | Path | Mapping[str, Tensor]",
    clients: Clients,
    out: Location,
    settings: Values = None,
    *,
    preset: Preset | None = None,
    grid: "Grid | None" = None,
    progress: bool = True,
) -> Run:
    """Start a run from a model that was trained elsewhere.

    The run has no stored updates and no conditioned model, so methods that need those cannot run
    on it.

    Args:
        model: A state dict, or a file that holds one.
        clients: The ids of the clients that trained the model. A string may hold several, separated
            by commas.
        out: The run folder, which must not have a model yet.
        settings: Settings by key, which describe the model, its data and its training. They
            override the preset.
        preset: A TOML file of settings, or a dict of them.
        grid: Inside your own ServerApp, its grid. The work then uses that grid's nodes, and no
            runtime is started.
        progress: Whether to show progress bars and warnings on standard error.

    Returns:
        The new run, with `model` as its current model.

    Raises:
        BadInput: The model cannot be read or does not fit the settings, no client is named, or
            `out` has a model already.
        RunFailed: The import could not finish, for instance because a site did not reply.
    """
    given: Flat = {"train.prepare-for": "retrain"}
    given |= {} if grid is None else {"runtime": "own-app", "sites.patience": 5}
    ids = tuple(dict.fromkeys(c.strip() for text in _ids(clients) for c in text.split(",")))
    given |= gather(preset, settings)
    with (
        _drafting(out, given, progress, is_new=True, work="none") as draft,
        TemporaryDirectory() as folder,
    ):
        from safetensors.torch import save_file

        from fu_flower.ops.import_model import Import

        if isinstance(model, Mapping):
            tensors = {k: value.detach().cpu().contiguous().clone() for k, value in model.items()}
            save_file(tensors, model := Path(folder, "model.safetensors"))
        step = Import(model=Path(model).expanduser().absolute(), clients=ids)
        return _launch(draft.with_steps(step), grid)


def add_forgetting(app: "ClientApp", data: Callable[[str], Any]) -> None:
    """Register handlers for fu-flower's messages on your own ClientApp.

    Its nodes can then take part in `import_model`, `forget` and `audit`, which your ServerApp calls
    with its grid.

    Args:
        app: Your ClientApp.
        data: A function from a client's id to its PyTorch data set or DataLoader, or to a tuple of
            those for training and test. It is imported by name, so define it at the top level of a
            module.

    Raises:
        BadInput: `app` was made from a `client_fn`, and so can take no more handlers.
    """
    from fu_flower.client_app import serve_in

    serve_in(app, data)


def add_ticket(
    run: Location,
    ticket: str,
    clients: Clients | None = None,
    *,
    groups: Ids | None = None,
    samples: Ids | None = None,
    classes: Ids | None = None,
    missing: bool = False,
    everywhere: bool = False,
    received: date | str | None = None,
    due: date | str | None = None,
) -> dict[str, Any]:
    """Record a ticket, with no site online. Its data trains no more, until `erase` removes it.

    To say where an open ticket's id is meant, add it again with `clients` or `everywhere`.

    Args:
        run: The run folder, or an open `Run`.
        ticket: Your own reference for it.
        clients: The client that leaves, or several. Beside other targets they say where to look.
        groups: The ids of groups, such as people. They are stored as keyed hashes only.
        samples: The ids of samples, likewise.
        classes: The names of classes.
        missing: Whether the samples that have vanished from the clients' data are meant.
        everywhere: Whether an id means the same person or sample at every site.
        received: The day on which it came. The default is today.
        due: The day by which it must be closed. The default is a month later.

    Returns:
        The ticket, as `list_tickets` gives it.

    Raises:
        BadInput: It names nothing, or a client or class that the run lacks, or the reference is
            that of a ticket for other data.
    """
    named = clients, groups, samples, classes, missing, everywhere
    tickets.add_one(Run.open(run), _wish(ticket, *named, received, due))
    states = TicketStates(Run.open(run))
    return states.listed(states.book.tickets[ticket.strip()])


def add_tickets(run: Location, table: str | Path) -> dict[str, list[dict[str, Any]]]:
    """Record the tickets in a table. A bad row does not stop the others.

    Args:
        run: The run folder, or an open `Run`.
        table: A CSV file or a workbook, with the column `ticket`, and any of `group`, `sample`,
            `class`, `client`, `everywhere`, `received` and `due`.

    Returns:
        The new or changed tickets as `recorded`, and each `refused` row's `line` and `reason`.

    Raises:
        BadInput: The file cannot be read, or lacks those columns.
    """
    from fu_flower.data.readers.tickets import read_wishes

    opened = Run.open(run)
    wishes, unread = read_wishes(Path(table).expanduser())
    recorded, refused = tickets.add(opened, wishes)
    reasons = ({"line": n, "reason": reason} for n, reason in sorted((unread | refused).items()))
    return {"recorded": list(map(TicketStates(opened).listed, recorded)), "refused": list(reasons)}


def list_tickets(run: Location) -> list[dict[str, Any]]:
    """Describe a run's tickets.

    Args:
        run: The run folder, or an open `Run`.

    Returns:
        Each one's `ticket`, `state`, `received`, `due`, `overdue`, `ended`, `certificate`, `extent`
        and `request`, and why it `waits`, as `fu ticket list --json` prints them.
    """
    states = TicketStates(Run.open(run))
    return list(map(states.listed, states.book.tickets.values()))


def withdraw_ticket(run: Location, ticket: str) -> dict[str, Any]:
    """Take back a ticket, so that its data trains again.

    Args:
        run: The run folder, or an open `Run`.
        ticket: Its reference.

    Returns:
        The ticket, as `list_tickets` gives it.

    Raises:
        BadInput: It is unknown, or a request has been recorded for it.
    """
    with locked(path := Run.open(run).path):
        withdrawn = tickets.withdraw(opened := Run.open(path), ticket)
    return TicketStates(opened).listed(withdrawn)


def erase(
    run: Location,
    to: str | Path,
    method: str | type | None = None,
    settings: Values = None,
    *,
    organisation: str | None = None,
    key: str | Path | None = None,
    force: bool = False,
    confirm: Callable[[list[dict[str, Any]]], bool] = lambda tickets: True,
    grid: "Grid | None" = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Close every open ticket with one change of the model, and write a certificate for each.

    It resolves, forgets, checks, purges and certifies. A method that is not exact is audited. A
    ticket that cannot be closed stays open with its reason, and holds up no other. Repeat the call
    to go on, also after an interruption.

    Args:
        run: The run folder, or an open `Run`.
        to: The folder for the certificates.
        method: As in `forget`. The default is the cheapest exact way, or the run's `forget.method`.
        settings: Settings by key, laid over the run's own for this call.
        organisation: Who issues the certificate. The run remembers it for later ones.
        key: The file of an Ed25519 private key, which is made if it does not exist. The default is
            `fu-flower/certificate.key` in the user's configuration folder.
        force: Whether to accept a clearly worse model.
        confirm: A function that is given the open tickets first, and returns whether to go ahead.
        grid: Inside your own ServerApp, its grid.
        progress: Whether to show progress bars and warnings on standard error.

    Returns:
        The `tickets` that were open, as `list_tickets` gives them now, the run's `exports` with
        those that are `stale`, and the `organisation`.

    Raises:
        BadInput: A setting, the key or `to` cannot be used.
        RunFailed: The runtime could not be reached.
    """
    from fu_flower.ops.certify import Signer, name_organisation
    from fu_flower.ops.close_tickets import close_tickets

    opened, folder = Run.open(run), Path(to).expanduser().absolute()
    check_text(folder, organisation)
    (signer := Signer(opened, _path(key))).check_destination(folder / "ticket.html")
    name_organisation(opened, organisation)
    states, given = TicketStates(opened), _with_method(gather(None, settings), method)
    if (names := [t.ticket for t in states.unfinished]) and confirm(
        list(map(states.listed, states.unfinished))
    ):
        with _drafting(run, given, progress) as draft:
            from fu_flower.ops.erase import Erase

            job = draft.with_steps(Erase(tickets=names, force=force))
            signer.key()
            _launch(job, grid)
        with locked(opened.path):
            close_tickets(opened := Run.open(run), names, folder, signer)
        states = TicketStates(opened)
    return {
        "tickets": [states.listed(states.book.tickets[name]) for name in names],
        "exports": listed_exports(opened),
        "organisation": states.book.organisation,
    }


def erase_plan(
    run: Location,
    method: str | type | None = None,
    settings: Values = None,
    *,
    ticket: str | None = None,
    grid: "Grid | None" = None,
    progress: bool = True,
    **targets: Any,
) -> dict[str, Any]:
    """Ask the sites about the open tickets, and say what `erase` would do. Nothing is changed.

    Args:
        run: The run folder, or an open `Run`.
        method: As in `erase`.
        settings: Likewise.
        ticket: The reference of one more ticket to plan for, which is not recorded.
        grid: Inside your own ServerApp, its grid.
        progress: Whether to show progress bars and warnings on standard error.
        **targets: That ticket's other arguments, as `add_ticket` takes them.

    Returns:
        The `tickets` with the `state` that each would reach, the `method` and its `reason`, whether
        it `is_audited`, and its `rounds` and `estimated_seconds`.
    """
    opened = Run.open(run)
    more = [] if ticket is None else tickets.add_one(opened, _wish(ticket, **targets), saves=False)
    with _drafting(
        run, _with_method(gather(None, settings), method), progress, work="none"
    ) as draft:
        from fu_flower.ops.erase import Erase

        _launch(draft.with_steps(Erase(planned=more)), grid)
    plan = read_json(opened.path / PLAN_FILE)
    (opened.path / PLAN_FILE).unlink()
    return plan


def forget(
    run: Location,
    clients: Clients | None = None,
    method: str | type | None = None,
    settings: Values = None,
    *,
    groups: Ids | None = None,
    samples: Ids | None = None,
    classes: Ids | None = None,
    missing: bool = False,
    everywhere: bool = False,
    ticket: str | Iterable[str] | None = None,
    force: bool = False,
    grid: "Grid | None" = None,
    progress: bool = True,
) -> Run:
    """Carry out an erasure request: remove clients, groups, samples or classes from the model.

    The request is recorded before the method starts, so its data takes no part in later training
    even if the method fails. Repeating the latest request with another method or other options
    redoes it. Repeating it unchanged does nothing, unless its retraining ran without some sites.
    A result that is clearly worse than the current model on validation data is held back.

    Args:
        run: The run folder, or an open `Run`.
        clients: The id of the client that leaves, or several ids. Beside other targets they say
            where to look, and stay members.
        method: A name from `methods()`, `module:Class`, a class, or `auto` for the cheapest exact
            way. The default is `auto`, unless the run's `forget.method` serves the targets.
        settings: Settings by key, laid over the run's own for this call. Those that shaped the
            training cannot change.
        groups: The ids of groups to forget, such as people. They are stored and sent as keyed
            hashes only.
        samples: The ids of samples to forget, likewise.
        classes: The names of classes to forget.
        missing: Whether to forget the samples that have vanished from the clients' data.
        everywhere: Whether an id means the same person or sample at every site.
        ticket: Your own reference for the request, or several, which are stored with it.
        force: Whether to accept a clearly worse model, and a redo that drops later rounds.
        grid: Inside your own ServerApp, its grid. The work then uses that grid's nodes, and no
            runtime is started.
        progress: Whether to show progress bars and warnings on standard error.

    Returns:
        The run, with the method's result as its current model.

    Raises:
        BadInput: The run has no model, a client or the method is unknown, no site holds an id,
            the method needs something that the run does not have, or the result needs `force`.
        RunFailed: The method could not finish. Repeat the call to resume.
    """
    given = _with_targets(settings, clients, groups, samples, classes, missing, everywhere)
    given = _with_method(given, method)
    check_text(names := [ticket] if isinstance(ticket, str) else list(ticket or ()))
    with _drafting(run, given, progress) as draft:
        from fu_flower.ops.forget import Forget

        return _launch(
            draft.with_steps(Forget(tickets=list(filter(None, names)), force=force)), grid
        )


def readmit(
    run: Location,
    client: str | int,
    *,
    groups: Ids | None = None,
    samples: Ids | None = None,
    grid: "Grid | None" = None,
    progress: bool = True,
) -> Run:
    """Say that data which a client holds out for its likeness to erased data is someone else's.

    It trains from then on. What a request has erased stays erased.

    Args:
        run: The run folder, or an open `Run`.
        client: The client that holds the data out.
        groups: The ids of people, as that client's list of held-out samples spells them.
        samples: The same for single samples.
        grid: Inside your own ServerApp, its grid.
        progress: Whether to show progress bars and warnings on standard error.

    Returns:
        The run.

    Raises:
        BadInput: The client holds out nothing with one of those ids.
        RunFailed: The client did not answer.
    """
    given = _with_targets(None, [client], groups, samples, None, False, False)
    with _drafting(run, given, progress, work="none") as draft:
        from fu_flower.ops.readmit import Readmit

        return _launch(draft.with_steps(Readmit()), grid)


def audit(
    run: Location,
    settings: Values = None,
    *,
    request: str | int | None = None,
    models: Files = (),
    grid: "Grid | None" = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Compare a request's result with retraining, and give a verdict.

    The audit trains its references, which are models retrained without the leavers, unless the run
    has them already. `audit_cost` estimates how long that takes.

    Args:
        run: The run folder, or an open `Run`.
        settings: Settings by key, laid over the run's own for this call. Those that shaped the
            training cannot change.
        request: A request's number, or a ticket that it serves. The default is the latest.
        models: One or more safetensors files that were made elsewhere. Each gets a row of its own,
            and is judged by measurement alone.
        grid: Inside your own ServerApp, its grid. The work then uses that grid's nodes, and no
            runtime is started.
        progress: Whether to show progress bars and warnings on standard error.

    Returns:
        The content of the run's `audit.json`. Its `rows` hold each model's metrics and verdict.

    Raises:
        BadInput: The run has no applied request, the request was purged, or one of `models` does
            not fit the run's architecture.
        RunFailed: The audit could not finish. Repeat the call to resume.
    """
    with _drafting(run, gather(None, settings), progress) as draft:
        from fu_flower.ops.audit import Audit

        files = tuple(dict.fromkeys(path.expanduser().absolute() for path in _paths(models)))
        done = _launch(draft.with_steps(Audit(request=_text(request), models=files)), grid)
    return read_json(done.path / "audit.json")


def audit_cost(
    run: Location, settings: Values = None, *, request: str | int | None = None, models: Files = ()
) -> dict[str, Any]:
    """Estimate the work that `audit` would do with the same arguments. Nothing is written.

    Args:
        run: The run folder, or an open `Run`.
        settings: Settings by key, laid over the run's own for this call. Those that shaped the
            training cannot change.
        request: A request's number, or a ticket that it serves. The default is the latest.
        models: The safetensors files that the audit would also judge.

    Returns:
        What is left to train, and a time estimated from the run's own rounds, as `fu audit
        --dry-run --json` prints them.

    Raises:
        BadInput: The run has no request that can be audited, or a setting is invalid.
    """
    draft = Job.draft(run, gather(None, settings))
    from fu_flower.ops.audit import Audit, cost

    job = draft.with_steps(Audit(request=_text(request)))
    return cost(Run.open(run), job.settings, len(_paths(models)), _text(request))


def compare(
    run: Location,
    clients: Clients | None = None,
    methods: str | type | Iterable[str | type] = "all",
    settings: Values = None,
    *,
    groups: Ids | None = None,
    samples: Ids | None = None,
    classes: Ids | None = None,
    missing: bool = False,
    everywhere: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """Run several methods from the same original model, and audit all their results.

    The run's model, requests and audit stay as they are.

    Args:
        run: The run folder, or an open `Run`.
        clients: The clients that would leave: members, or the clients of the latest request.
            Beside other targets they say where to look.
        methods: Names, `module:Class` references or classes, in a list or separated by commas. With
            `"all"`, a method that cannot run gets a row that says why.
        settings: Settings by key, laid over the run's own for this call. Those that shaped the
            training cannot change.
        groups: The ids of groups to forget, such as people. They are stored and sent as keyed
            hashes only.
        samples: The ids of samples to forget, likewise.
        classes: The names of classes to forget.
        missing: Whether to forget the samples that have vanished from the clients' data.
        everywhere: Whether an id means the same person or sample at every site.
        progress: Whether to show progress bars and warnings on standard error.

    Returns:
        The comparison, in the format of `audit.json`, with a row for each method.

    Raises:
        BadInput: A client or a method is unknown, or a method that is named cannot run.
        RunFailed: The comparison could not finish. Repeat the call to resume.
    """
    texts = map(name_of, [methods] if isinstance(methods, str | type) else methods)
    names = [name.strip() for text in texts for name in text.split(",") if name.strip()]
    given = _with_targets(settings, clients, groups, samples, classes, missing, everywhere)
    with _drafting(run, given, progress, methods=names, work="training") as draft:
        from fu_flower.ops.compare import Compare

        done = _launch(draft.with_steps(Compare(methods=tuple(names))))
    return read_json(Path(str(done.comparison())))


def sweep(
    preset: Preset, out: str | Path, settings: Values = None, *, progress: bool = True
) -> list[dict[str, Any]]:
    """Compare methods over a grid of settings, leavers and seeds.

    Each cell of the grid is one comparison. Finished cells are kept, so a repeated call resumes.

    Args:
        preset: A TOML file or a dict of settings, with the grid in its `[sweep]` table.
        out: The folder for the runs and for `results.csv`, which has a line for each model in each
            cell.
        settings: Settings by key, such as `{"train.rounds": 5}`. They override the preset.
        progress: Whether to show progress bars and warnings on standard error.

    Returns:
        An entry for each model and each choice of settings, with its `verdicts` counted and its
        `means` taken over the seeds. `failures` counts the cells in which it ran and failed.

    Raises:
        BadInput: The preset has no grid, a setting is invalid, or `out` holds other files.
        RunFailed: A cell could not finish. `results.csv` holds those that did.
    """
    grid, folder, key, names = _grid(preset, out, settings)
    from fu_flower.ops.sweep.results import summary
    from fu_flower.ops.sweep.work import work_through

    with _shown(progress), naming(names):
        return summary(work_through(grid, folder, key))


def sweep_cost(preset: Preset, out: str | Path, settings: Values = None) -> dict[str, Any]:
    """Say what `sweep` has left to do. It times two rounds of training, and leaves `out` alone.

    Args:
        preset: As for `sweep`.
        out: The sweep's folder, which need not exist.
        settings: Settings by key. They override the preset.

    Returns:
        The counts `cells`, `cells_left` and `rounds`, and the `estimated_seconds` of those rounds.
        The methods' other work and the audits come on top.

    Raises:
        BadInput: The preset has no grid, or a setting is invalid.
    """
    grid, folder, _, names = _grid(preset, out, settings)
    from fu_flower.ops.sweep.cost import cost

    with naming(names):
        return cost(grid, folder)


def _grid(
    preset: Preset, out: str | Path, settings: Values
) -> "tuple[list[Cell], Path, SealedKey, dict[str, str]]":
    from fu_flower.ops.sweep.grid import cells, with_hashed_axes

    key = SealedKey.of(folder := Path(out).expanduser().absolute()) or SealedKey.sealing(IdKey())
    given, axes, names = with_hashed_axes(*gather_sweep(preset, settings), key.opened())
    return cells(given, axes), folder, key, names


def report(run: Location, *, progress: bool = True) -> Path:
    """Write the run's latest audit and comparison, or else its training, as one HTML page.

    The page of a training has the learning curves, the settings and the current model's
    evaluation. If that is not stored, it is made now. If it cannot be made, there is a warning.
    The page of a sweep has each model's means and intervals over the seeds.
    The page's tables and figures are also written to `report/` beside it, as CSV, LaTeX and PDF.

    Args:
        run: The run folder, an open `Run`, or the folder of a sweep.
        progress: Whether to show progress bars and warnings on standard error.

    Returns:
        The path of `report.html`.

    Raises:
        BadInput: The run has no model, or one of its files is damaged.
    """
    if not isinstance(run, Run) and is_sweep(folder := Path(run).expanduser().absolute()):
        from fu_flower.reports.write import write_sweep_report

        with locked(folder):
            return write_sweep_report(folder)
    opened = Run.open(run)
    from fu_flower.reports.evidence import lacks_evaluation
    from fu_flower.reports.write import write_report

    if opened.model_path() and lacks_evaluation(opened):
        with _shown(progress):
            _evaluate_for_report(opened)
    with locked(opened.path):
        return write_report(Run.open(run))


def _evaluate_for_report(run: Run) -> None:
    """Evaluate without waiting for sites or starting Ray, and warn if that fails."""
    quick: Flat = {"sites.patience": 0} if run.settings.is_remote else {"runtime": "inline"}
    try:
        evaluate(run, settings=quick, progress=False)
    except FuError as error:
        log.warning("The model could not be evaluated for the report. %s", error)


def purge(
    run: Location,
    request: str | int | None = None,
    *,
    confirm: Callable[[Purge], bool] = lambda planned: True,
    grid: "Grid | None" = None,
    progress: bool = True,
) -> list[dict[str, Any]]:
    """Erase the stored files that derive from a request's data, and write a receipt.

    The current model is checked against its hash first. A purge cannot be undone, and the request
    cannot be audited afterwards. The sites are asked to erase their copies too. If they cannot be
    reached, there is a warning, and the receipt lists them.

    Args:
        run: The run folder, or an open `Run`.
        request: An applied request's number, or a ticket that it serves. The default is every
            applied request.
        confirm: A function that is given the plan before anything is erased, and returns whether to
            go ahead.
        grid: Inside your own ServerApp, its grid, through which the sites are then asked.
        progress: Whether to show progress bars and warnings on standard error.

    Returns:
        A receipt for each request, with what was `erased` and what `remains`. The list is empty if
        `confirm` refused.

    Raises:
        BadInput: The request is unknown or not applied, or the current model is damaged.
        RunFailed: A file could not be erased. The receipt names it.
    """
    path, wanted = Run.open(run).path, _text(request)
    check_text(path)
    with locked(path):
        planned = plan_purge(opened := Run.open(path), to_purge(opened, wanted))
        if not confirm(planned):
            return []
        carry_out(planned)
    with _shown(progress):
        _erase_at_sites(planned.run, grid)
    return [read_receipt(planned.run, request) for request in planned.requests]


def _erase_at_sites(run: Run, grid: "Grid | None") -> None:
    """Ask the sites to erase their copies, and warn if they cannot be reached."""
    try:
        with locked(run.path):
            if erase_without_flower(Run.open(run.path)):
                return
        draft = Job.draft(run, {} if run.settings.is_remote else {"runtime": "inline"})
        _launch(draft.with_steps(EraseAtSites()), grid)
    except FuError as error:
        log.warning("The sites could not be asked to erase their copies. %s", error)


def certify(
    run: Location,
    to: str | Path,
    request: str | int | None = None,
    *,
    organisation: str | None = None,
    key: str | Path | None = None,
) -> Path:
    """Write one page on a request for a data protection officer, and sign its facts.

    Beside the page lie the signed facts in a `.json` file, and the public key in a `.pub` file.

    Args:
        run: The run folder, or an open `Run`.
        to: The page, whose name ends in `.html`.
        request: A request's number, or a ticket that it serves. The default is the latest.
        organisation: Who issues the certificate. The run remembers it for later ones.
        key: The file of an Ed25519 private key, which is made if it does not exist. The default is
            `fu-flower/certificate.key` in the user's configuration folder.

    Returns:
        The path of the page.

    Raises:
        BadInput: The request is unknown or not applied, the current model is damaged, the key
            cannot be used, or `to` would replace a file that is no certificate's.
    """
    from fu_flower.ops import certify as certificates

    with locked(path := Run.open(run).path):
        check_text(organisation)
        certificates.name_organisation(opened := Run.open(path), organisation)
        return certificates.certify(opened, Path(to).expanduser(), _text(request), _path(key))


def verify(
    certificate: str | Path, *, key: str | Path | None = None, model: str | Path | None = None
) -> dict[str, Any]:
    """Check a certificate's signature, and the page beside it. No run folder is needed.

    A signature shows who made it only when it is checked against a known `key`.

    Args:
        certificate: The JSON file that `certify` wrote.
        key: The file of the public key that you know to be the signer's.
        model: An export's folder, or a model's file. The erasure must hold in it.

    Returns:
        The signed facts as `certificate`, the signer's `key_fingerprint`, whether that was
        `key_checked`, and the `findings` in sentences.

    Raises:
        BadInput: A file is missing, or is not of its kind.
        RunFailed: The signature, the key or the page is not that of the certificate, or the model
            is from before it, was changed, or is unknown.
    """
    from fu_flower.ops.verify import verify

    return verify(Path(certificate).expanduser(), _path(key), _path(model))


def inspect_data(settings: Values = None, *, preset: Preset | None = None) -> dict[str, Any]:
    """Read `data.source`, and describe it and its partition over simulated clients.

    Args:
        settings: Settings by key, such as `{"train.rounds": 5}`. They override the preset.
        preset: A TOML file of settings, or a dict of them.

    Returns:
        The `classes`, the counts of each of the `clients`, the `account` of what is used and left
        out, the `skipped` files and the `duplicates`, as `fu data --json` prints them.

    Raises:
        BadInput: A setting is invalid, or the data cannot be read or partitioned.
    """
    given = with_names(gather(preset, settings))
    chosen = with_defaults_for_data(registry.resolve(given), given)
    from fu_flower.data.simulated import overview

    return overview(chosen)


def status(run: Location) -> dict[str, Any]:
    """Describe the state of a run.

    Args:
        run: The run folder, or an open `Run`.

    Returns:
        The run's `rounds`, `model_hash`, `classes`, `clients`, `sites`, `requests`, `tickets` and
        `exports`, as `fu status --json` prints them. It asks a SuperLink who is online.

    Raises:
        BadInput: The folder is not a run.
    """
    return live_status(Run.open(run))


def export(
    run: Location,
    to: str | Path,
    client: str | int | None = None,
    *,
    key: str | Path | None = None,
    format: str = "torch",
) -> Path:
    """Write the current model for use without fu-flower.

    The export holds the model, `model.json` with the classes and the preprocessing, a model card,
    and an example that has been tried. Their hashes are signed, with the erasures that it follows.

    Args:
        run: The run folder, or an open `Run`.
        to: The folder to write to.
        client: The client whose condition a conditioned model is given. Without one, all classes
            count as equally likely.
        key: The private key with which the certificates are signed, as in `certify`.
        format: `torch`, `onnx` or `transformers`.

    Returns:
        The path of the weights file.

    Raises:
        BadInput: The run has no model, `client` is not one of its members, the model cannot take
            the format, or the export would replace a file that is not from an earlier one.
    """
    opened = Run.open(run)
    from fu_flower.ops.export import export

    return export(opened, Path(to).expanduser(), _text(client), _path(key), format)


def predict(
    run: Location,
    images: Files,
    client: str | int | None = None,
    *,
    csv: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """Classify files with the current model.

    Args:
        run: The run folder, or an open `Run`.
        images: One or more files of any kind that training reads, or folders. A folder stands for
            the files at any depth below it. Those that cannot be read are skipped, and each is
            named in a warning. A model of texts also takes `.txt` files of one text a line.
        client: The client whose condition a conditioned model is given. Without one, all classes
            count as equally likely.
        csv: A file whose name ends in `.csv`, to which the predictions are also written.
        settings: Keys of `data.*` that say how these files are read, such as `data.decimal`.

    Returns:
        An entry for each sample, in order, with its path as `image`, the likeliest class as
        `label`, its `probability`, the `probabilities` of all, and the `ids` in its row of a table.
        A row or a text has its id as `sample`, in place of `image`.

    Raises:
        BadInput: The run has no model, `client` is not one of its members, a file that is named
            cannot be read or is unclear, no file can be read, or `csv` cannot be written.
    """
    opened = Run.open(run)
    from fu_flower.ops.predict import predict, write_csv

    to = None if csv is None else Path(csv).expanduser()
    found = list(predict(opened, _paths(images), _text(client), gather(None, settings), to))
    if to:
        write_csv(to, found)
    return found


def write_predictions(
    run: Location,
    images: Files,
    csv: str | Path,
    client: str | int | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
) -> int:
    """Write what `predict` returns to a CSV file as it comes, without keeping it in memory.

    Args:
        run: The run folder, or an open `Run`.
        images: As for `predict`.
        csv: The file to write.
        client: As for `predict`.
        settings: As for `predict`.

    Returns:
        The number of samples.

    Raises:
        BadInput: As for `predict`.
    """
    opened, to = Run.open(run), Path(csv).expanduser()
    from fu_flower.ops.predict import predict, write_csv

    return write_csv(to, predict(opened, _paths(images), _text(client), gather(None, settings), to))


def methods(run: Location | None = None) -> list[dict[str, Any]]:
    """List the installed unlearning methods, those of other packages included.

    Args:
        run: A run folder or an open `Run`, to learn which methods can run there.

    Returns:
        An entry for each method, with its `name`, `scopes`, `needs`, `summary` and `citation`. With
        a run, each also says whether it is `possible`, and if not, the `reason`.

    Raises:
        BadInput: `run` is given and is not a run.
    """
    opened = None if run is None else Run.open(run)
    return [listed(name, opened) for name in registry.installed()]


def _ids(named: Ids, kind: str = "client") -> list[str]:
    ids = [str(named)] if isinstance(named, str | int) else [str(name) for name in named]
    if not ids:
        raise BadInput(f"Name at least one {kind}.")
    return ids


def _with_targets(
    settings: Values,
    clients: Ids | None,
    groups: Ids | None,
    samples: Ids | None,
    classes: Ids | None,
    missing: bool,
    everywhere: bool,
) -> Flat:
    """Return the settings with a request's targets, which never come from the run's own."""
    given = NO_TARGETS | gather(None, settings) | ({"forget.missing": True} if missing else {})
    given |= {"forget.everywhere": True} if everywhere else {}
    for kind, named in {"group": groups, "sample": samples, "class": classes}.items():
        given |= {} if named is None else {f"forget.{kind}": _ids(named, kind)}
    given |= {} if clients is None else {"forget.client": _ids(clients)}
    asked = Targets.of(validate({key: given[key] for key in NO_TARGETS}))
    if not (asked.clients or asked.is_partial):
        raise BadInput("Name what to forget: --client, --group, --sample, --class or --missing.")
    if not asked.is_partial and any(
        given[f"forget.{kind}"] == "" for kind in ("group", "sample", "class")
    ):
        raise BadInput(
            "A target is empty, so the whole client would leave. Name it, or leave it out."
        )
    return given


def _with_method(given: Flat, method: str | type | None) -> Flat:
    return given if method is None else given | {"forget.method": method}


def _wish(
    ticket: str,
    clients: Ids | None = None,
    groups: Ids | None = None,
    samples: Ids | None = None,
    classes: Ids | None = None,
    missing: bool = False,
    everywhere: bool = False,
    received: date | str | None = None,
    due: date | str | None = None,
) -> Wish:
    named = {"client": clients, "group": groups, "sample": samples, "class": classes}
    where, *ids = (() if n is None else tuple(_ids(n, kind)) for kind, n in named.items())
    what = dict(zip(("groups", "samples", "classes"), ids, strict=True))
    targets = Targets(clients=where, missing=missing, everywhere=everywhere, **what)
    days = tickets.as_date(received, "--received"), tickets.as_date(due, "--due")
    return Wish(ticket, targets, *days)


def _path(file: str | Path | None) -> Path | None:
    return None if file is None else Path(file).expanduser()


def _paths(files: Files) -> list[Path]:
    return [Path(file) for file in ([files] if isinstance(files, str | Path) else files)]


def _text(name: str | int | None) -> str | None:
    return None if name is None else str(name)


def _shown(progress: bool) -> AbstractContextManager[object]:
    return showing_progress() if progress else nullcontext()


@contextmanager
def _drafting(
    out: Location,
    given: Flat,
    progress: bool,
    is_new: bool = False,
    methods: Sequence[str] = (),
    work: Work = "request",
) -> Iterator[Job]:
    """Yield `Job.draft`. Import steps only in the block, so bad input is refused without torch."""
    run = Run.started(out)
    values = (run.record.settings if run else {}) | given
    light = is_light(work, run, values)
    on_ray = ("simulation",) if light else ("simulation", "auto")
    is_local = values.get("runtime", "auto") in on_ray and not values.get("engine.ray-address")
    is_cold = "torch" not in sys.modules  # Then Flower can load while this process does.
    with starting_early() if is_cold and is_local else nullcontext(), _shown(progress):
        yield Job.draft(out, given, is_new, methods).model_copy(update={"is_light": light})


def _launch(job: Job, grid: "Grid | None" = None) -> Run:
    from fu_flower.ops.launch import launch

    launch(job, grid)
    return Run.open(job.out)
