"""Writing a model's files in each format."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from fu_flower.models.adapters import merge_adapters
from fu_flower.models.networks import as_made
from fu_flower.serving.program import inputs_of, program
from fu_flower.store.layout import EXPORTED_ONNX, EXPORTED_PROGRAM, MODEL_FILE
from fu_flower.store.model import Model
from fu_flower.tasks import Task, task_of
from fu_flower.tasks.image import ImageTask
from fu_flower.tasks.text import TextTask, TokenTask
from fu_flower.tasks.transformer import loading, tokeniser_of
from fu_flower.utils.importing import require_extra


@dataclass(frozen=True)
class Served:
    """A model as one client uses it, with its classes and the way in which images are resized."""

    model: Model
    label_distribution: list[float] | None
    classes: list[str]
    resample: str

    @cached_property
    def task(self) -> Task:
        """The model's task."""
        return task_of(self.model.architecture)

    def traced(self) -> torch.export.ExportedProgram:
        """Return the model's program."""
        model = self.model
        return program(model.architecture, model.weights, self.label_distribution, self.resample)


def write_torch(served: Served, folder: Path) -> None:
    """Write a program that plain PyTorch loads."""
    with warnings.catch_warnings(action="ignore"):
        torch.export.save(served.traced(), folder / EXPORTED_PROGRAM)
    _write_tokeniser(served.task, folder)


def write_onnx(served: Served, folder: Path) -> None:
    """Write that program in ONNX."""
    require_extra("onnx", "--format onnx", "onnx", "onnxscript", "onnxruntime")
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    names = list(inputs_of(served.task))
    with warnings.catch_warnings(action="ignore"):
        made = torch.onnx.export(
            served.traced(), input_names=names, output_names=["logits"], verbose=False
        )
    assert made
    ClearMetadataAndDocStringPass()(made.model)
    made.save(folder / EXPORTED_ONNX)
    _write_tokeniser(served.task, folder)


def write_transformers(served: Served, folder: Path) -> None:
    """Write the folder of a transformers classifier, with its tokeniser or its image processor."""
    network, task = transformers_classifier(served), served.task
    if network is None:
        raise ValueError(
            f"it is a {served.model.architecture.title}, and no transformers classifier"
        )
    config = network.config
    config.id2label = dict(enumerate(served.classes))
    config.label2id = {name: number for number, name in config.id2label.items()}
    config.problem_type, config.name_or_path = "single_label_classification", ""
    with loading(str(folder)) as library:
        if isinstance(task, ImageTask):
            _fit_positions(network, task.size)
            mean, std = (list(values) * (3 // len(values)) for values in (task.mean, task.std))
            size = {"height": task.size, "width": task.size}
            resample = 3 if served.resample == "bicubic" else 2
            library.ViTImageProcessor(
                size=size, resample=resample, image_mean=mean, image_std=std
            ).save_pretrained(folder)
        elif isinstance(task, TokenTask):
            tokeniser = library.PreTrainedTokenizerFast(
                tokenizer_object=_tokeniser(task),
                model_max_length=task.tokens,
                pad_token=tokeniser_of(task.encoder).pad_token,
                model_input_names=list(inputs_of(task)),
            )
            tokeniser.save_pretrained(folder)
        network.save_pretrained(folder)


def transformers_classifier(served: Served) -> Any:
    """Return the model as a transformers classifier with no adapters, or None if it is none."""
    network: Any = as_made(served.model.architecture, served.model.weights)
    if hasattr(network, "merge_and_unload"):
        network = network.merge_and_unload()
    if not hasattr(network, "save_pretrained"):
        return None
    merge_adapters(network)
    vars(network).pop("peft_config", None)
    return network


FORMATS: dict[str, tuple[Callable[[Served, Path], None], str]] = {
    "torch": (write_torch, MODEL_FILE),
    "onnx": (write_onnx, EXPORTED_ONNX),
    "transformers": (write_transformers, MODEL_FILE),
}
"""Each format's writer, and the file of its weights."""


def _fit_positions(network: Any, size: int) -> None:
    """Give a ViT the embeddings of positions for the size at which it was trained."""
    if network.config.model_type == "vit" and size != network.config.image_size:
        embeddings, patches = network.base_model.embeddings, size // network.config.patch_size
        like = torch.zeros(1, patches**2 + 1, network.config.hidden_size)
        stretched = embeddings.interpolate_pos_encoding(like, size, size).detach()
        embeddings.position_embeddings = torch.nn.Parameter(stretched)
        network.config.image_size = size


def _tokeniser(task: TextTask | TokenTask) -> Any:
    """Return a tokeniser that cuts texts as the task does, and pads them."""
    known = tokeniser_of(task.encoder)
    tokeniser = type(known.backend_tokenizer).from_str(known.backend_tokenizer.to_str())
    tokeniser.enable_truncation(task.tokens)
    tokeniser.enable_padding(pad_id=known.pad_token_id or 0)
    return tokeniser


def _write_tokeniser(task: Task, folder: Path) -> None:
    if isinstance(task, TextTask | TokenTask):
        _tokeniser(task).save(str(folder / "tokenizer.json"))
