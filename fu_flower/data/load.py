"""Loading `data.source` as decoded samples, which are cached and memory-mapped."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fu_flower import __version__
from fu_flower.data import named
from fu_flower.data.columns import ColumnChoices
from fu_flower.data.factory import read_factory
from fu_flower.data.formats import detect_format
from fu_flower.data.selection import Selection, choose_rows, with_chosen_classes
from fu_flower.data.source import Column, Dataset, Index, Source
from fu_flower.models.architecture import InputSpec
from fu_flower.tasks import InputShape, task_of
from fu_flower.utils import importing
from fu_flower.utils.errors import BadInput, unknown
from fu_flower.utils.files import HUB, cache_folder, replacing, write_json
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.progress import log

MAX_NAMES = 100_000


class Located(NamedTuple):
    """A source that was found. `stamps` changes when its files do, and `read` opens it."""

    stamps: object
    read: Callable[[], Source]


def load(wanted: Selection, cache: Path | None = None, located: Located | None = None) -> Dataset:
    """Return the wanted samples, decoded. They are cached while the source's files stay."""
    found = located or locate(wanted.source, wanted.columns)
    return cached(wanted, cache, [found.stamps], lambda: draw(wanted, found))


def draw(wanted: Selection, located: Located) -> Dataset:
    """Return the wanted samples, decoded anew."""
    source = with_chosen_classes(read_source(wanted, located), wanted)
    return decode(source, choose_rows(source, wanted), wanted)


def read_source(wanted: Selection, located: Located) -> Source:
    """Return all of a source, undecoded, with the names of its classes."""
    source = _with_known_classes(located.read(), wanted.source)
    _check_counts(source, wanted.source)
    return source


def cached(
    wanted: Selection, cache: Path | None, key: list[object], make: Callable[[], Dataset]
) -> Dataset:
    """Return what `make` gives, from the cache under `wanted` and `key`.

    A cache that is damaged or lacks a field is made again.
    """
    folder = decoded_folder(wanted.source, cache) / fingerprint(__version__, vars(wanted), *key)
    try:
        dataset = _read_cache(folder, wanted)
    except (OSError, ValueError, EOFError, KeyError):
        _write_cache(folder, make())
        dataset = _read_cache(folder, wanted)
    if skipped := dataset.skipped:
        more = f"\n  and {len(skipped) - 20} more, in {folder / 'index.json'}" * (len(skipped) > 20)
        log.warning(
            "Skipped %d unreadable files:\n  %s%s", len(skipped), "\n  ".join(skipped[:20]), more
        )
    return dataset


def decoded_folder(source: str, cache: Path | None = None) -> Path:
    """Return the folder that holds every decoded copy of a source."""
    return (cache or cache_folder()) / "decoded" / fingerprint(source)


def open_source(source: str, columns: ColumnChoices = ()) -> Source:
    """Return a source, undecoded."""
    return locate(source, columns).read()


def conform(dataset: Dataset, input_spec: InputSpec) -> Dataset:
    """Bring data that was read on its own to a federation's classes and form of sample."""
    inputs, task = task_of(input_spec).conform(dataset.inputs, dataset.task, dataset.location)
    labels = dataset.labels.renamed(input_spec.classes)
    fitted = replace(dataset, task=task, inputs=inputs, labels=labels)
    if not (strange := [name for name in dataset.labels.names if name not in input_spec.classes]):
        return fitted
    if len(strange) == len(dataset.labels.names):
        raise BadInput(
            f"No class in {dataset.location} ({', '.join(strange[:5])}) is one of the "
            f"federation's ({', '.join(input_spec.classes[:5])}). Give its classes those names."
        )
    log.warning(
        "Left out of %s, as the model has no such class: %s", dataset.location, ", ".join(strange)
    )
    return fitted.take(np.flatnonzero(labels.codes >= 0))


def locate(source: str, columns: ColumnChoices) -> Located:
    """Find the files of a source, and its reader."""
    if source in named.EMBEDDED:
        return Located([], named.EMBEDDED[source])
    is_published = source in named.PUBLISHED or source.startswith(HUB)
    root = named.fetch(source) if is_published else Path(source).expanduser()
    if not root.exists() and importing.is_reference(source.partition("(")[0]):
        digest, made = read_factory(source, columns)
        return Located(digest, lambda: made)
    if not root.exists():
        if root.name == source:
            raise unknown("data set or path", source, [*named.EMBEDDED, *named.PUBLISHED])
        raise BadInput(f"The path {root} does not exist. Set data.source to where the data is.")
    files, read = detect_format(root, columns)
    return Located([(str(f), (stat := f.stat()).st_size, stat.st_mtime_ns) for f in files], read)


def _with_known_classes(source: Source, location: str) -> Source:
    """Name the numbered classes of a published data set, or of a folder that bears its name."""
    published = named.PUBLISHED.get(Path(location).name.lower().replace("_", "-"))
    if published and source.labels.names == [str(n) for n in range(len(published.classes))]:
        return replace(source, labels=Column(source.labels.codes, list(published.classes)))
    return source


def _check_counts(source: Source, location: str) -> None:
    counted = {
        "classes": source.labels,
        "domains": source.domains,
        "clients": source.metadata.get("client"),
    }
    for what, column in counted.items():
        if column and len(column.names) > MAX_NAMES:
            raise BadInput(
                f"{location} has {len(column.names):,} {what}, and the limit is {MAX_NAMES:,}. "
                "Check that data.columns names the right column."
            )


def decode(source: Source, rows: Index, wanted: Selection) -> Dataset:
    """Return those of a source's `rows` that can be read."""
    decoded = source.samples.decode(rows, wanted.size, wanted.frames) if len(rows) else None
    if decoded is None or not len(rows := decoded.rows):
        example = f", such as {decoded.skipped[0]}" if decoded and decoded.skipped else ""
        raise BadInput(f"No image in {wanted.source} can be read{example}. Check the files.")
    return Dataset(
        task=decoded.task,
        inputs=decoded.inputs,
        labels=source.labels.take(rows),
        ids=np.array(source.ids, dtype=object)[rows],
        domains=source.domains and source.domains.take(rows),
        location=wanted.source,
        origins=rows,
        skipped=decoded.skipped,
        metadata={role: column.take(rows) for role, column in source.metadata.items()},
        columns=wanted.columns,
    )


def _write_cache(folder: Path, dataset: Dataset) -> None:
    inputs = dataset.inputs
    with replacing(folder / "pixels.npy") as scratch, scratch.open("wb") as file:
        header = {"descr": inputs.dtype.str, "fortran_order": False, "shape": inputs.shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(sample.tobytes() for sample in inputs)
    index = {
        "task": dataset.task.shape.model_dump(mode="json"),
        "columns": [c and [c.codes.tolist(), c.names] for c in (dataset.labels, dataset.domains)],
        "marks": {role: [c.codes.tolist(), c.names] for role, c in dataset.metadata.items()},
        "origins": dataset.origins.tolist(),
        "ids": dataset.ids.tolist(),
        "skipped": dataset.skipped,
    }
    write_json(folder / "index.json", index)


def _read_cache(folder: Path, wanted: Selection) -> Dataset:
    index = json.loads((folder / "index.json").read_bytes())
    labels, domains = (column and Column.of(*column) for column in index["columns"])
    return Dataset(
        task=task_of(InputShape.model_validate(index["task"])),
        inputs=np.load(folder / "pixels.npy", mmap_mode="r"),
        labels=labels,
        ids=np.array(index["ids"], dtype=object),
        domains=domains,
        location=wanted.source,
        origins=np.array(index["origins"]),
        skipped=index["skipped"],
        metadata={role: Column.of(*column) for role, column in index["marks"].items()},
        columns=wanted.columns,
    )
