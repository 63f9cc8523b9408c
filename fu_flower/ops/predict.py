"""`fu predict`: classifying files, and whole folders of them, with a run's current model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fu_flower.data.readers.tables import RowTask, read_rows
from fu_flower.data.readers.tree import Tree
from fu_flower.data.reading import Choices, Reading
from fu_flower.engine import Hardware, choose_device, infer
from fu_flower.models import restore
from fu_flower.models.extension import SampleSet, extension_of
from fu_flower.ops.export import as_used_by, class_names
from fu_flower.reports.text import counted, printable
from fu_flower.store.model import Model
from fu_flower.store.run import Run
from fu_flower.tasks import Task, task_of
from fu_flower.tasks.image import ImageTask
from fu_flower.utils.errors import BadInput, describe
from fu_flower.utils.files import write_bytes
from fu_flower.utils.progress import advance, log

Prediction = dict[str, Any]
_CHUNK = 256
"""Files are read this many at a time, so that a folder of any size fits in memory."""


def predict(
    run: Run, paths: Sequence[Path], client: str | None, csv: Path | None = None
) -> list[Prediction]:
    """Return the likeliest class of the sample in each file, and its probability.

    A file that is named must be readable. One that is found in a folder is otherwise skipped, with
    a warning. With `csv`, the predictions are also written to that file.
    """
    if csv and (csv.suffix.lower() != ".csv" or csv.is_dir()):
        raise BadInput(f"--csv takes the file to write, such as predictions.csv, and not {csv}.")
    model, label_distribution = as_used_by(run, client)
    files, named = [file for path in paths for file in _files_at(path, csv)], set(paths)
    task, predictions = task_of(model.architecture), []
    device = choose_device("cpu" if run.settings.device == "cpu" else "auto")
    choices, classes = Choices.of(run.settings), class_names(run)
    classify = _classifier(model, label_distribution, device, choices)

    def label(key: str, names: Sequence[object], logits: Tensor) -> list[Prediction]:
        probabilities, labels = (column.tolist() for column in logits.softmax(dim=1).max(dim=1))
        return [
            {key: str(name), "label": classes[code], "probability": probability}
            for name, code, probability in zip(names, labels, probabilities, strict=True)
        ]

    if isinstance(task, RowTask):
        reading = Reading(replace(choices, task="table" if task.name == "table" else "text"))
        for ids, stored in (read_rows(file, task, reading) for file in files):
            predictions += label("sample", ids, classify([], stored))
        for text in reading.account.warnings:
            log.warning("%s", text)
        files = []
    size = max(1, _CHUNK // task.sample_cost)
    for first in range(0, len(files), size):
        if samples := _read_chunk(files[first : first + size], task, named, choices):
            read, inputs = zip(*samples, strict=True)
            predictions += label("image", read, classify(read, np.stack(inputs)))
        if len(files) > size:
            advance("Classifying files", min(first + size, len(files)), len(files))
    if files and not predictions:
        raise BadInput(
            f"None of the files can be read ({len(files):,} were tried). Give a folder of the kind "
            "of file that the model was trained on."
        )
    if (skipped := len(files) - len(predictions)) > 0:
        log.warning("Skipped %d of %s.", skipped, counted(len(files), "file"))
    if csv:
        _write_csv(csv, predictions)
    return predictions


def _files_at(path: Path, csv: Path | None) -> list[Path]:
    """Return the file at `path`, or those at any depth below it except hidden ones and `csv`."""
    if not path.is_dir():
        return [path]
    output = csv if csv and csv.exists() else None
    if files := [file for file in Tree(path).files if not (output and file.samefile(output))]:
        return files
    raise BadInput(f"{path} holds no files to classify. Check the path.")


def _classifier(
    model: Model, label_distribution: list[float] | None, device: torch.device, choices: Choices
) -> Callable[[Sequence[Path], NDArray[Any]], Tensor]:
    """Return a function from files and their stored samples to logits."""
    task, extension = task_of(model.architecture), extension_of(model.architecture)
    constants: dict[str, Tensor] = {}
    if label_distribution is not None:
        constants |= extension.client_constants(torch.tensor(label_distribution, device=device))
    network = Hardware(device).place(restore(model.architecture, model.weights))

    def classify(files: Sequence[Path], samples: NDArray[Any]) -> Tensor:
        def read_as(form: Task) -> list[NDArray[Any]]:
            return [np.stack([_read(file, form, choices) for file in files])]

        stored = {task.key: torch.from_numpy(samples)}
        inputs = {**stored, **extension.extra_inputs(SampleSet(stored, read_as, device))}
        return infer(lambda batch: network.logits({**batch, **constants}), inputs, device)

    return classify


def _read_chunk(
    files: Sequence[Path], task: Task, named: set[Path], choices: Choices
) -> list[tuple[Path, NDArray[Any]]]:
    """Return each file that can be read, with its sample."""
    samples = []
    for file in files:
        try:
            samples.append((file, _read(file, task, choices)))
        except BadInput as error:
            if file in named:
                raise
            log.warning("%s", error)
    return samples


def _read(file: Path, task: Task, choices: Choices) -> NDArray[Any]:
    task = replace(task, depth=choices.depth()) if isinstance(task, ImageTask) else task
    try:
        return task.read_file(file)
    except (OSError, ValueError) as error:
        text = f"Cannot read {file} ({describe(error)}). Check the file."
        raise BadInput(printable(text)) from error


def _write_csv(path: Path, predictions: list[Prediction]) -> None:
    from fu_flower.reports.blocks import Cell, Number, Table  # Late, as it loads matplotlib.
    from fu_flower.reports.exports import as_csv

    key = next(iter(predictions[0])) if predictions else "image"
    rows: list[list[Cell]] = [
        [row[key], row["label"], Number(row["probability"], "")] for row in predictions
    ]
    table = Table("predictions", "Predictions", (key, "label", "probability"), rows)
    try:
        write_bytes(path, as_csv(table).encode())
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}. Choose another --csv.") from error
