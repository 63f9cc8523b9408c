"""Scoring an imported model, and warning if its class order or its normalisation looks wrong."""

from collections.abc import Iterator

from flwr.serverapp import Grid

from fu_flower.audits.evaluation import ModelEvaluator
from fu_flower.federation import ClientRouter
from fu_flower.federation.protocol.evaluation import Split
from fu_flower.settings import Settings
from fu_flower.store.evaluations import Evaluation
from fu_flower.store.model import Model
from fu_flower.store.run import Run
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


def check_import(run: Run, settings: Settings, grid: Grid, router: ClientRouter) -> None:
    """Report the model's accuracy, and any usual setting under which that is clearly higher."""
    evaluator, model = ModelEvaluator(run, settings, grid, router), run.model()
    clients = [client.id for client in run.members.values() if client.examples]
    split: Split = "validation"
    if (found := evaluator.evaluate(model, clients, split)).examples < _ENOUGH_SAMPLES:
        found = evaluator.evaluate(model, clients, split := "train")
    if found.accuracy is None:
        return
    data = "training" if split == "train" else split
    log.info(
        "The model is right on %.1f%% of %d %s samples.", 100 * found.accuracy, found.examples, data
    )
    others = _alternatives(model, run.record.classes) if found.accuracy < 1 - _GAIN else ()
    tried = {text: evaluator.evaluate(own, clients, split) for text, own in others}
    scores = {text: own.accuracy or 0 for text, own in tried.items() if len(_swapped(own)) < 2}
    if scores and scores[best := max(scores, key=scores.__getitem__)] >= found.accuracy + _GAIN:
        log.warning(
            "With %s the model is right on %.1f%%, and not %.1f%%. If it was trained so, import it "
            "again with that.",
            *(best, 100 * scores[best], 100 * found.accuracy),
        )
    elif len(swapped := _swapped(found)) > 1:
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
        yield "data.class-order=alphabetical", model.replace(weights=model.weights | head)
    channels = max(shape.channels, len(shape.mean), len(shape.std))
    for mean, std in _NORMALISATIONS if shape.channels else ():
        is_other = (mean, std) != (shape.mean or (0.5,), shape.std or (0.5,))
        if is_other and max(shape.channels, len(mean)) == channels:
            text = f"model.mean={','.join(map(str, mean))} model.std={','.join(map(str, std))}"
            yield (
                text,
                model.replace(architecture=shape.model_copy(update={"mean": mean, "std": std})),
            )


def _swapped(found: Evaluation) -> list[str]:
    return [
        name
        for name, own in found.per_class.items()
        if own.examples >= _LEAST_OF_A_CLASS and own.precision is not None
        if max(own.precision, own.accuracy or 0) < _NEARLY_NEVER
    ]
