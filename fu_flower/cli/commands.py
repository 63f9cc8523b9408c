"""The main commands of `fu`. Each parses its arguments, calls the API and prints the result."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fu_flower
from fu_flower.cli import certificates, deploy, research, tickets
from fu_flower.cli.lazy import api, display, records, runs, settings, tables
from fu_flower.cli.options import (
    App,
    AsClient,
    AsJson,
    Classes,
    Clients,
    Everywhere,
    Groups,
    GroupsFrom,
    Method,
    Missing,
    Pairs,
    PresetAndPairs,
    PrivateKey,
    RequestName,
    RunFolder,
    Samples,
    SamplesFrom,
    ids,
    pairs,
    show,
    show_findings,
)
from fu_flower.utils.errors import BadInput, RunFailed, unknown

if TYPE_CHECKING:
    from fu_flower.ops.purge import Purge

app = App(
    help=fu_flower.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.add_typer(research.app)
app.add_typer(certificates.app)
app.add_typer(tickets.app)
app.add_typer(tickets.ticket_app, name="ticket")
app.add_typer(deploy.app, name="deploy")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"fu-flower {fu_flower.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    arguments: PresetAndPairs = None,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run folder. Default: runs/<date-time>.")
    ] = None,
) -> None:
    """Train, forget, audit and report: the main job."""
    preset, values = settings.split_arguments(arguments or [])
    done = api.run(out, values, preset=preset)
    show(records.read_json(done.path / "audit.json"), tables.audit)
    print(f"The report is {done.path / 'report.html'}")


@app.command()
def data(arguments: PresetAndPairs = None, as_json: AsJson = False) -> None:
    """Show what is understood of the data, and how clients share it."""
    from fu_flower.cli.tables.research import overview

    preset, values = settings.split_arguments(arguments or [])
    with display.showing_progress():
        description = api.inspect_data(values, preset=preset)
    show(description, overview, as_json)


@app.command()
def train(
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run folder.")],
    arguments: PresetAndPairs = None,
) -> None:
    """Train a federation, resume it, or go on to more rounds."""
    preset, values = settings.split_arguments(arguments or [])
    done = api.train(out, values, preset=preset)
    show(done, tables.training)


@app.command()
def evaluate(
    folder: RunFolder,
    arguments: Pairs = None,
    client: Annotated[
        str | None, typer.Option(metavar="ID", help="Use only this client's test data.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure the current model on the members' test data."""
    from fu_flower.cli.tables.research import evaluation

    show(api.evaluate(folder, client, pairs(arguments)), evaluation, as_json)


@app.command("import")
def import_model(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A state dict's file.")],
    client: Annotated[
        list[str], typer.Option(metavar="ID", help="Who trained it. Repeat it, or write a,b,c.")
    ],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run folder.")],
    arguments: PresetAndPairs = None,
) -> None:
    """Start a run from a model that was trained elsewhere."""
    preset, values = settings.split_arguments(arguments or [])
    show(api.import_model(model, client, out, values, preset=preset).status(), tables.status)


@app.command()
def forget(
    folder: RunFolder,
    arguments: Pairs = None,
    client: Clients = None,
    group: Groups = None,
    groups_from: GroupsFrom = None,
    sample: Samples = None,
    samples_from: SamplesFrom = None,
    classes: Classes = None,
    missing: Missing = False,
    everywhere: Everywhere = False,
    method: Method = None,
    ticket: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Your reference. May be repeated.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Accept a clearly worse model, or the loss of rounds.")
    ] = False,
) -> None:
    """Carry out an erasure request for clients, groups, samples or classes."""
    before = runs.Run.open(folder).record.requests
    done = api.forget(
        folder,
        client or None,
        method,
        pairs(arguments),
        groups=ids(group, groups_from),
        samples=ids(sample, samples_from),
        classes=classes or None,
        missing=missing,
        everywhere=everywhere,
        ticket=ticket,
        force=force,
    )
    changed = {request.id for request in done.record.requests if request not in before}
    if changed:
        show([r for r in done.status()["requests"] if r["id"] in changed], tables.requests)


@app.command()
def readmit(
    folder: RunFolder,
    client: Annotated[str, typer.Option(metavar="ID", help="The client that holds the data out.")],
    group: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A person. May be repeated.")
    ] = None,
    sample: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A single sample. May be repeated.")
    ] = None,
) -> None:
    """Let data train that looks like erased data, and is someone else's."""
    api.readmit(folder, client, groups=group, samples=sample)


@app.command()
def audit(
    folder: RunFolder,
    arguments: Pairs = None,
    request: RequestName = None,
    model: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Also judge this safetensors file. May be repeated."),
    ] = None,
    require: Annotated[
        str | None, typer.Option(metavar="forgotten", help="Exit with 1 on any other verdict.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what it would cost.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Compare a request's result with retraining, and give a verdict."""
    if require not in (None, "forgotten"):
        raise unknown("requirement", str(require), ["forgotten"])
    if dry_run and require:
        raise BadInput("--dry-run gives no verdict for --require to check. Leave out one of them.")
    if dry_run:
        planned = api.audit_cost(folder, pairs(arguments), request=request, models=model or ())
        return show(planned, tables.audit_cost, as_json)
    content = api.audit(folder, pairs(arguments), request=request, models=model or ())
    show(content, tables.audit, as_json)
    judged = (
        row for row in content["rows"] if row["role"] == ("external" if model else "unlearned")
    )
    if require and (failed := [row for row in judged if row["verdict"] != require]):
        verdicts = ", ".join(f"{row['id']} is {row['verdict']}" for row in failed)
        raise RunFailed(f"The verdict must be {require}, and {verdicts}.")


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="RUN", help="The run folder, or a sweep's.")],
) -> None:
    """Write the latest audit, or else the training, or a sweep's means, as one HTML page."""
    page = api.report(folder)
    print(f"Wrote {page}, and its tables and figures in {page.with_suffix('')}")


@app.command()
def status(folder: RunFolder, as_json: AsJson = False) -> None:
    """Show a run's rounds, clients, sites, requests, tickets and stale exports."""
    from fu_flower.runtime.control import live_status

    show(live_status(runs.Run.open(folder)), tables.status, as_json)


@app.command()
def doctor(as_json: AsJson = False) -> None:
    """Test this machine's installation, GPUs and memory, and say what to mend."""
    from fu_flower.ops.doctor import examine

    show_findings(examine(), as_json)


@app.command()
def purge(
    folder: RunFolder,
    request: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Its number or a ticket. Default: every applied request."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Erase what still derives from a request's data, and leave a receipt."""
    shown: set[str] = set()

    def confirm(planned: "Purge") -> bool:
        shown.update(planned.unfinished() or [planned.requests[-1].id])
        erased = [
            (trace.kind, trace.path.relative_to(planned.run.path), trace.partly)
            for trace in planned.traces
        ]
        tables.console().print(tables.purge_plan(erased, planned.consequences, planned.unaudited))
        return yes or typer.confirm(planned.question, abort=True)

    receipts = api.purge(folder, request, confirm=confirm)
    show([receipt for receipt in receipts if receipt["request"] in shown], tables.receipts)


@app.command()
def export(
    folder: RunFolder,
    to: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")],
    client: AsClient = None,
    key: PrivateKey = None,
    form: Annotated[
        str, typer.Option("--format", metavar="NAME", help="`torch`, `onnx` or `transformers`.")
    ] = "torch",
) -> None:
    """Write the model with its classes and preprocessing, and sign it."""
    with display.showing_progress():
        path = api.export(folder, to, client, key=key, format=form)
    print(f"Wrote {path}. The README.md beside it says how to use it.")


@app.command()
def predict(
    folder: RunFolder,
    images: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Files, folders, and `data.*` settings for them."),
    ],
    client: AsClient = None,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the predictions to this CSV file.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Classify images, videos, rows or texts with the current model."""
    words = [str(path) for path in images if str(path).startswith("data.") and "=" in str(path)]
    files, given = [path for path in images if str(path) not in words], pairs(words)
    if csv and not as_json:
        with display.showing_progress():
            count = api.write_predictions(folder, files, csv, client, settings=given)
        print(f"Wrote {csv}, with a line for each sample: {count:,} in all")
    else:
        with display.showing_progress():
            predictions = api.predict(folder, files, client, csv=csv, settings=given)
        show(predictions, tables.predictions, as_json)
