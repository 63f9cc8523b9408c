"""Reading a model that was made elsewhere, so that it can be audited."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file

from fu_flower.engine import Weights
from fu_flower.errors import BadInput
from fu_flower.store.model import Model
from fu_flower.store.run import Run
from fu_flower.workflow.requests import audited

_WRAPPERS = ("module.", "_orig_mod.")


def read_external(run: Run, path: Path) -> Model:
    """Return the file's weights, which must fit the network before or after the latest request."""
    try:
        tensors = load_file(path)
    except (OSError, SafetensorError) as error:
        raise BadInput(
            f"Cannot read {path} as safetensors ({error}). Check the path, and save the model's "
            "state_dict with safetensors.torch.save_file."
        ) from error
    for wrapper in _WRAPPERS:
        if all(name.startswith(wrapper) for name in tensors):
            tensors = {name.removeprefix(wrapper): value for name, value in tensors.items()}
    request = audited(run)
    for like in (Model.load(run.result_path(request)), run.model(before=request)):
        wanted = like.weights or next(iter(like.students.values()))
        if not (misfit := _misfit(tensors, wanted)):
            model = Model(like.architecture, {k: tensors[k].to(v.dtype) for k, v in wanted.items()})
            if not model.is_finite():
                raise BadInput(f"{path} holds NaN or infinity. Give a model that works.")
            return model
    raise BadInput(
        f"{path} is not this run's {like.architecture.title}: {misfit}. "
        "`fu export` writes a file with the right names and shapes."
    )


def _misfit(tensors: Weights, wanted: Weights) -> str | None:
    for name, value in wanted.items():
        if name not in tensors:
            return f"it lacks {name}"
        if tensors[name].shape != value.shape:
            return f"its {name} has the shape {list(tensors[name].shape)}, not {list(value.shape)}"
    return next((f"it has an extra {name}" for name in tensors if name not in wanted), None)
