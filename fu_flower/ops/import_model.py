"""`fu import`: starting a run from a model that was trained elsewhere."""

from collections.abc import Iterator
from pathlib import Path

from flwr.serverapp import Grid

from fu_flower.audits.evaluation import evaluate_model
from fu_flower.federation import ClientRouter, Federation
from fu_flower.federation.protocol.evaluation import Split
from fu_flower.models import from_classifier, initial_weights
from fu_flower.models.architecture import Architecture
from fu_flower.models.checkpoint_io import read_weights
from fu_flower.ops.create_run import create_run
from fu_flower.ops.evaluate import warn_if_weak
from fu_flower.ops.job import Job, Step
from fu_flower.store.checkpoints import Checkpoints, ancestry_of_file
from fu_flower.store.evaluations import Evaluation
from fu_flower.store.model import Model
from fu_flower.store.records import Client, RunRecord
from fu_flower.store.run import Run
from fu_flower.strategies import Stage
from fu_flower.utils.errors import BadInput
from fu_flower.utils.names import sort_names
from fu_flower.utils.progress import log

_NORMALISATIONS = [
    ((0.5,), (0.5,)),
    ((0.0,), (1.0,)),
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ((0.1307,), (0.3081,)),
]
"""The default, `ToTensor` alone, ImageNet's and MNIST's."""
_GAIN = 0.02
_ENOUGH_SAMPLES = 300
_NEARLY_NEVER, _LEAST_OF_A_CLASS = 0.1, 5


class Import(Step):
    """Makes the file `model`, which `clients` trained, the first model of a new run.

    A client that is not there is recorded by its id, and can be forgotten.
    """

    model: Path
    clients: tuple[str, ...]

    def check(self, job: Job, run: Run | None) -> None:
        if run:
            raise BadInput(f"{run.path} has a model already. Import into another --out.")
        if job.settings.is_closed_form:
            raise BadInput(
                "train.algorithm=ridge solves for a model of its own. Leave that out, or give the "
                "file to `fu train` as model.weights."
            )
        if job.settings.model.conditioned or job.settings.train.prepare_for != ("retrain",):
            raise BadInput(
                "An imported model is trained, so nothing can be prepared for it. Leave out "
                "train.prepare-for and model.conditioned."
            )
        if job.settings.audit.canaries:
            raise BadInput(
                "An imported model is trained, so no canaries can be planted in it. Leave out "
                "audit.canaries."
            )

    def check_clients(self, job: Job, record: RunRecord, clients: list[str]) -> None:
        if not set(self.clients) & set(clients):
            raise BadInput(
                f"None of the clients is there; those that are: {', '.join(clients[:20])}. Give "
                "--client for each one that trained the model."
            )
        self._read(record.architecture)

    def create_run(self, job: Job, grid: Grid, router: ClientRouter) -> Federation:
        federation = create_run(job, grid, router, self.clients)
        run, members = federation.run, federation.run.members
        _warn_of_trained_frozen_layers(model := self._read(run.record.architecture))
        if absent := [client for client in self.clients if client not in members]:
            log.warning(
                "Client %s is not there. It can be forgotten, but not scored.", ", ".join(absent)
            )
        run.record.clients = [members.get(c) or Client(id=c) for c in sort_names(self.clients)]
        run.record.imported, rounds = True, job.settings.train.rounds
        run.save()
        ancestry = ancestry_of_file(self.model).union(run.inherited, self.clients)
        # It may have begun as this run would. An audit tests that before it relies on it.
        start = Stage("train").weights_seed(job.settings.seed)
        model = model.replace(ancestry=ancestry, rounds=rounds, start=start)
        model.save(Checkpoints(run.training_folder()).path(rounds), store=run.store)
        return federation

    def run(self, federation: Federation, job: Job) -> None:
        _report_accuracy(federation)
        warn_if_weak(federation)

    def _read(self, architecture: Architecture) -> Model:
        model = Model(architecture, from_classifier(architecture, read_weights(self.model)))
        if not model.is_finite():
            raise BadInput(f"{self.model} holds NaN or infinity. Give a model that works.")
        return model


def _warn_of_trained_frozen_layers(model: Model) -> None:
    """Warn if the model's frozen layers are not those from which a retraining starts."""
    first = initial_weights(model.architecture, 0) if model.base else {}
    if changed := [name for name, value in model.base.items() if not value.equal(first[name])]:
        log.warning(
            "The frozen %s is not that of model.weights. If clients trained it, only a method "
            "that starts afresh can remove what they taught it.",
            changed[0],
        )


def _report_accuracy(federation: Federation) -> None:
    """Report the model's accuracy, and any usual setting under which that is clearly higher."""
    run, model = federation.run, federation.run.model()
    clients = [client.id for client in run.members.values() if client.examples]
    split: Split = "validation"
    if (result := evaluate_model(federation, model, clients, split)).examples < _ENOUGH_SAMPLES:
        result = evaluate_model(federation, model, clients, split := "train")
    if (accuracy := result.accuracy) is None:
        return
    data = "training" if split == "train" else split
    log.info(
        "The model is right on %.1f%% of %d %s samples.", 100 * accuracy, result.examples, data
    )
    others = _alternatives(model, run.record.classes) if accuracy < 1 - _GAIN else ()
    tried = {text: evaluate_model(federation, other, clients, split) for text, other in others}
    scores = {
        text: result.accuracy or 0 for text, result in tried.items() if len(_swapped(result)) < 2
    }
    if scores and scores[best := max(scores, key=scores.__getitem__)] >= accuracy + _GAIN:
        log.warning(
            "With %s the model is right on %.1f%%, and not %.1f%%. If it was trained so, import it "
            "again with that.",
            *(best, 100 * scores[best], 100 * accuracy),
        )
    elif len(swapped := _swapped(result)) > 1:
        log.warning(
            "The model gives the classes %s, but hardly ever rightly. If its outputs are not in "
            "the order that `fu data` shows, import it again with data.class-order.",
            ", ".join(swapped[:10]),
        )


def _alternatives(model: Model, classes: list[str]) -> Iterator[tuple[str, Model]]:
    """Yield each other usual setting, with the model as that setting would use it."""
    shape = model.architecture
    if (order := sorted(classes)) != classes:
        rows = [order.index(name) for name in classes]
        head = {name: model.weights[name][rows] for name in ("head.weight", "head.bias")}
        yield "data.class-order=alphabetical", model.updated(head)
    channels = max(shape.channels, len(shape.mean), len(shape.std))
    for mean, std in _NORMALISATIONS if shape.channels else ():
        is_other = (mean, std) != (shape.mean, shape.std)
        if is_other and max(shape.channels, len(mean)) == channels:
            text = f"model.mean={','.join(map(str, mean))} model.std={','.join(map(str, std))}"
            yield (
                text,
                model.replace(architecture=shape.model_copy(update={"mean": mean, "std": std})),
            )


def _swapped(evaluation: Evaluation) -> list[str]:
    return [
        name
        for name, figures in evaluation.per_class.items()
        if figures.examples >= _LEAST_OF_A_CLASS and figures.precision is not None
        if max(figures.precision, figures.accuracy or 0) < _NEARLY_NEVER
    ]
