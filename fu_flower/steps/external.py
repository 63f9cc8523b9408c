"""Reading a model that was made elsewhere, so that it can be audited."""

from contextlib import suppress
from pathlib import Path

from fu_flower.models import from_classifier
from fu_flower.models.checkpoint_io import read_weights, state_dict_mismatch
from fu_flower.models.extension import is_plain
from fu_flower.planning.requests import audited
from fu_flower.store.model import Model
from fu_flower.store.run import Run
from fu_flower.utils.errors import BadInput


def read_external(run: Run, path: Path) -> Model:
    """Return the file's weights, which must fit the network before or after the latest request.

    A plain network's may have the names of the user's classifier, as an export's
    `classifier.safetensors` has.
    """
    tensors = read_weights(path)
    request = audited(run)
    for like in (Model.load(run.result_path(request)), run.model(before=request)):
        wanted = like.weights or next(iter(like.students.values()))
        if is_plain(like.architecture) and state_dict_mismatch(tensors, wanted):
            with suppress(BadInput):
                tensors = from_classifier(like.architecture, tensors)
        if not (cause := state_dict_mismatch(tensors, wanted)):
            model = Model(like.architecture, {k: tensors[k].to(v.dtype) for k, v in wanted.items()})
            if not model.is_finite():
                raise BadInput(f"{path} holds NaN or infinity. Give a model that works.")
            return model
    raise BadInput(
        f"{path} is not this run's {like.architecture.title}: {cause}. "
        "`fu export` writes a file with the right names and shapes."
    )
