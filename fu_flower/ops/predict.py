"""`fu predict`: classifying files, tables and whole folders with a run's current model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fu_flower.data.doubts import settle
from fu_flower.data.readers.images import account_for_depth
from fu_flower.data.readers.tables import RowTask
from fu_flower.data.readers.tree import Tree
from fu_flower.data.reading import Choices, Reading
from fu_flower.data.source import Index
from fu_flower.data.unlabelled import Unlabelled, holds_many, images_in, rows_in
from fu_flower.engine import Hardware, choose_device, computing, infer
from fu_flower.models import restore
from fu_flower.models.extension import SampleSet, extension_of
from fu_flower.ops.served import as_used_by, class_names
from fu_flower.reports.text import counted, printable
from fu_flower.settings import Flat, validate
from fu_flower.store.model import Model
from fu_flower.store.run import Run
from fu_flower.tasks import Task, task_of
from fu_flower.tasks.image import ImageTask
from fu_flower.utils.errors import BadInput, describe
from fu_flower.utils.files import replacing
from fu_flower.utils.progress import advance, log

Prediction = dict[str, Any]
_CHUNK = 256
"""Samples are read this many at a time, so that an input of any size fits in memory."""
_FORM_OF_FILES = ("columns", "missing", "encoding", "decimal", "pixel-range", "hidden", "accept")
"""The keys of `data.*` that may differ from the run's, as they leave the model's input alone."""


def predict(
    run: Run, paths: Sequence[Path], client: str | None, given: Flat, csv: Path | None = None
) -> Iterator[Prediction]:
    """Yield each sample's likeliest class, and the probability of every class.

    A file that is named must be readable. One that is found in a folder is otherwise skipped, with
    a warning. `given` says how the files are read, and `csv` is no input.
    """
    if others := given.keys() - {f"data.{key}" for key in _FORM_OF_FILES}:
        keys = ", ".join(f"data.{key}" for key in _FORM_OF_FILES)
        raise BadInput(f"{min(others)} cannot change for a prediction. These can: {keys}.")
    model, label_distribution = as_used_by(run, client)
    task, classes = task_of(model.architecture), class_names(run)
    reading = Reading(Choices.of(validate(given, run.settings)))
    inputs = list(inputs_at(paths, task, reading, csv))
    device = choose_device("cpu" if run.settings.device == "cpu" else "auto")
    classify = classifier(model, label_distribution, device)
    key, size = "sample" if isinstance(task, RowTask) else "image", _CHUNK // task.sample_cost or 1
    total, tried, done = sum(len(part.names) for part in inputs), 0, 0
    for part in inputs:
        for first in range(0, len(part.names), size):
            chunk = np.arange(first, min(first + size, len(part.names)))
            with computing(device.type):
                stored, rows = part.read(chunk, task)
                shares = classify(part, rows, stored).softmax(1).tolist() if len(rows) else []
            for row, own in zip(rows.tolist(), shares, strict=True):
                yield {
                    key: part.names[row],
                    "label": classes[int(np.argmax(own))],
                    "probability": max(own),
                    "probabilities": dict(zip(classes, own, strict=True)),
                    "ids": {column: cells[row] for column, cells in part.ids.items()},
                }
            tried, done = tried + len(chunk), done + len(rows)
            if total > size:
                advance("Classifying", tried, total)
    if not done:
        raise BadInput(
            f"None of the files can be read ({total:,} were tried). Give a folder of the kind "
            "of file that the model was trained on."
        )
    if done < total:
        log.warning("Skipped %d of %s.", total - done, counted(total, "file"))


def write_csv(path: Path, predictions: Iterable[Prediction]) -> int:
    """Write predictions as they come, with the first one's columns, and return their number."""
    from fu_flower.reports.exports import csv_line  # Late, as it loads matplotlib.

    if path.suffix.lower() != ".csv" or path.is_dir():
        raise BadInput(f"--csv takes the file to write, such as predictions.csv, and not {path}.")
    first, count = next(rows := iter(predictions)), 0
    plain = list(first)[:3]
    header = [*plain, *(f"p({name})" for name in first["probabilities"]), *first["ids"]]
    try:
        with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            file.write(csv_line(header))
            for row in chain([first], rows):
                ids = (row["ids"].get(column, "") for column in first["ids"])
                file.write(csv_line([*map(row.get, plain), *row["probabilities"].values(), *ids]))
                count += 1
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}. Choose another --csv.") from error
    return count


def inputs_at(
    paths: Sequence[Path], task: Task, reading: Reading, csv: Path | None
) -> Iterator[Unlabelled]:
    """Yield the samples in files and folders, but for those in `csv`."""
    files, named = [file for path in paths for file in _files_at(path, csv)], set(paths)
    if isinstance(task, RowTask):
        choices = replace(reading.choices, task="table" if task.name == "table" else "text")
        for file in files:
            if not file.is_file():
                raise BadInput(f"There is no file {file}. Check the path.")
            yield from rows_in(file, task, Reading(choices))
        return

    def has_many(file: Path) -> bool:
        is_meant = file in named or file.suffix.lower() in (".parquet", ".npz")
        return isinstance(task, ImageTask) and is_meant and holds_many(file) and file.is_file()

    for are_many, some in groupby(files, has_many):
        if not are_many:
            yield _single_files(list(some), named, reading)
        for file in some if are_many else ():
            try:
                yield from images_in(file, reading.anew())
            except BadInput as error:
                if file in named:
                    raise
                log.warning("%s", error)


def _files_at(path: Path, csv: Path | None) -> list[Path]:
    """Return the file at `path`, or those at any depth below it except hidden ones and `csv`."""
    if not path.is_dir():
        return [path]
    output = csv if csv and csv.exists() else None
    if files := [file for file in Tree(path).files if not (output and file.samefile(output))]:
        return files
    raise BadInput(f"{path} holds no files to classify. Check the path.")


def _single_files(files: list[Path], named: set[Path], reading: Reading) -> Unlabelled:
    """Return files that each hold one sample."""

    def read(rows: Index, task: Task) -> tuple[NDArray[Any], Index]:
        depth, samples = reading.choices.depth(), {}
        if isinstance(task, ImageTask):
            task = replace(task, depth=depth, resample=reading.choices.resample)
        for row in rows.tolist():
            try:
                samples[row] = task.read_file(files[row])
            except (OSError, ValueError) as error:
                text = printable(f"Cannot read {files[row]} ({describe(error)}). Check the file.")
                if files[row] in named:
                    raise BadInput(text) from error
                log.warning("%s", text)
        account_for_depth(depth, asked := reading.anew())
        questions = [q for q in asked.account.questions if q.topic != "contrast"]
        settle(questions, reading.choices, "The input")
        return np.array([*samples.values()]), np.array([*samples], dtype=np.int64)

    return Unlabelled(list(map(str, files)), {}, read)


def classifier(
    model: Model, label_distribution: list[float] | None, device: torch.device
) -> Callable[[Unlabelled, Index, NDArray[Any]], Tensor]:
    """Return a function from some rows of an input, and their stored samples, to logits."""
    task, extension = task_of(model.architecture), extension_of(model.architecture)
    constants: dict[str, Tensor] = {}
    if label_distribution is not None:
        constants |= extension.client_constants(torch.tensor(label_distribution, device=device))
    network = Hardware(device).place(restore(model.architecture, model.weights))

    def classify(part: Unlabelled, rows: Index, samples: NDArray[Any]) -> Tensor:
        stored = {task.key: torch.from_numpy(samples)}
        again = SampleSet(stored, lambda form: [part.read(rows, form)[0]], device)
        inputs = {**stored, **extension.extra_inputs(again)}
        return infer(lambda batch: network.logits({**batch, **constants}), inputs, device)

    return classify
