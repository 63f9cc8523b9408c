"""Auditing the latest request: training its references, and setting the models side by side."""

from flwr.serverapp import Grid

from fu_flower import __version__
from fu_flower.audits.examiner import Examiner
from fu_flower.audits.table import Entry, audit_table
from fu_flower.files import write_json
from fu_flower.hashing import fingerprint
from fu_flower.nodes import Nodes
from fu_flower.settings import Settings, training_values
from fu_flower.store.model import Model
from fu_flower.store.run import Run
from fu_flower.strategies import Retrain, Setup, Stage
from fu_flower.workflow.requests import audited


def audit(run: Run, settings: Settings, grid: Grid, nodes: Nodes) -> None:
    """Write `audit.json`, in the run folder and beside the request's result."""
    request = audited(run)
    folder = run.path / str(request.folder)
    original, unlearned = run.model(before=request), Model.load(folder / "model.safetensors")
    examiner = Examiner(run, settings, grid, nodes, request)

    def references_for(model: Model, name: str) -> list[Entry]:
        entries = []
        for replicate in range(1, settings.retrainings + 1):
            strategy = reference(
                run, settings, nodes, model, Stage("reference", None, replicate, name)
            )
            findings = examiner.examine(strategy.forget(grid, model), strategy.setup.folder)
            entries.append(Entry(f"{name}-{replicate}", "reference", "retrain", findings))
        return entries

    first = Entry(
        "original", "original", None, examiner.examine(original, run.training_folder(request))
    )
    last = Entry(
        request.method, "unlearned", request.method, examiner.examine(unlearned, folder / "rounds")
    )
    references = references_for(unlearned, "reference")
    if original.architecture != unlearned.architecture:
        references = references_for(original, "plain-reference") + references

    table = audit_table(request, first, references, last, settings.audit.margin)
    table["derives_from"] = sorted(original.ancestry | {*request.leavers, *run.members})
    write_json(folder / "audit.json", table)
    write_json(run.path / "audit.json", table)


def reference(run: Run, settings: Settings, nodes: Nodes, like: Model, stage: Stage) -> Retrain:
    """Return a retraining on the members with the architecture and rounds of `like`.

    Its seed is independent of every other model's, and it is cached by all that determines it.
    """
    key = fingerprint(
        __version__,
        training_values(settings),
        like.architecture.model_dump(mode="json"),
        like.rounds,
        {client.id: client.digest for client in run.members.values()},
        stage.replicate,
    )
    return Retrain(Setup(run, settings, nodes, stage, run.path / "references" / key, run.members))
