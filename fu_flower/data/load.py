"""Loading `data.source` as decoded samples, which are cached and memory-mapped."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fu_flower import __version__
from fu_flower.data import named
from fu_flower.data.account import Account
from fu_flower.data.factory import read_factory
from fu_flower.data.formats import detect_format
from fu_flower.data.reading import Choices, Reading
from fu_flower.data.selection import Selection, choose_rows, with_chosen_classes
from fu_flower.data.source import Column, Dataset, Index, Source
from fu_flower.data.tables import Layout
from fu_flower.data.texts import encoder_of
from fu_flower.models.architecture import InputSpec
from fu_flower.tasks import InputShape, task_of
from fu_flower.utils import importing
from fu_flower.utils.errors import BadInput, unknown
from fu_flower.utils.files import HUB, cache_folder, private_folder, replacing, write_json
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.names import in_class_order, standard_spelling
from fu_flower.utils.progress import log

MAX_NAMES = 100_000


class Located(NamedTuple):
    """A source that was found. `stamps` changes when its files do, and `read` opens it.

    Attributes:
        account: What is known before `read`, such as the files that are left out.
        layout: That of its tables, if their rows are the samples.
    """

    stamps: object
    read: Callable[[], Source]
    account: Account = Account()
    layout: Layout | None = None


def load(wanted: Selection, cache: Path | None = None, located: Located | None = None) -> Dataset:
    """Return the wanted samples, decoded. They are cached while the source's files stay."""
    found = located or locate(wanted.source, wanted.choices)
    return cached(wanted, cache, found, [], lambda: draw(wanted, found))


def draw(wanted: Selection, located: Located) -> Dataset:
    """Return the wanted samples, decoded anew."""
    source = with_chosen_classes(read_source(wanted, located), wanted)
    rows = choose_rows(source, wanted)
    if unchosen := int((source.labels.codes >= 0).sum()) - len(rows):
        source.account.note(f"data.limit and data.public leave {unchosen:,} samples out.")
    return decode(source, rows, wanted)


def read_source(wanted: Selection, located: Located) -> Source:
    """Return all of a source, undecoded, with the names of its classes."""
    source = _with_known_classes(located.read(), wanted.source)
    _check_counts(source, wanted.source)
    order = in_class_order(source.labels.names, wanted.choices.class_order)
    return replace(source, labels=source.labels.renamed(order))


def cached(
    wanted: Selection,
    cache: Path | None,
    located: Located,
    key: list[object],
    make: Callable[[], Dataset],
) -> Dataset:
    """Return what `make` gives, from the cache under `wanted`, the files' stamps and `key`.

    A cache that is damaged or lacks a field is made again.
    """
    own = vars(wanted) | {"choices": wanted.choices.key}
    folder = decoded_folder(wanted.source, cache) / fingerprint(
        __version__, own, located.stamps, *key
    )
    try:
        dataset = _read_cache(folder, wanted)
    except (OSError, ValueError, EOFError, KeyError):
        _write_cache(folder, make())
        dataset = _read_cache(folder, wanted)
    dataset = replace(dataset, account=located.account + dataset.account)
    for text in dict.fromkeys(dataset.account.warnings):
        log.warning("%s", text)
    if skipped := dataset.skipped:
        more = f"\n  and {len(skipped) - 20} more, in {folder / 'index.json'}" * (len(skipped) > 20)
        log.warning(
            "Skipped %d unreadable files:\n  %s%s", len(skipped), "\n  ".join(skipped[:20]), more
        )
    return dataset


def decoded_folder(source: str, cache: Path | None = None) -> Path:
    """Return the folder that holds every decoded copy of a source."""
    return private_folder((cache or cache_folder()) / "decoded") / fingerprint(source)


def open_source(source: str, choices: Choices) -> Source:
    """Return a source, undecoded."""
    return locate(source, choices).read()


def conform(dataset: Dataset, input_spec: InputSpec) -> Dataset:
    """Bring data that was read on its own to a federation's classes and form of sample."""
    inputs, task = task_of(input_spec).conform(dataset.inputs, dataset.task, dataset.location)
    by_spelling = {standard_spelling(name): name for name in input_spec.classes}
    names = [
        name if name in input_spec.classes else by_spelling.get(standard_spelling(name), name)
        for name in dataset.labels.names
    ]
    labels = Column(dataset.labels.codes, names).renamed(input_spec.classes)
    fitted = replace(dataset, task=task, inputs=inputs, labels=labels)
    if not (strange := [name for name in names if name not in input_spec.classes]):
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


def locate(source: str, choices: Choices) -> Located:
    """Find the files of a source, and its reader."""
    if source in named.EMBEDDED:
        return Located([], named.EMBEDDED[source])
    is_published = source in named.PUBLISHED or source.startswith(HUB)
    root = named.fetch(source) if is_published else Path(source).expanduser()
    if not root.exists() and importing.is_reference(source.partition("(")[0]):
        digest, made = read_factory(source, Reading(choices))
        return Located(digest, lambda: made)
    if not root.exists():
        if root.name == source:
            raise unknown("data set or path", source, [*named.EMBEDDED, *named.PUBLISHED])
        raise BadInput(f"The path {root} does not exist. Set data.source to where the data is.")
    files, read, layout = detect_format(root, reading := Reading(choices))
    stamps: list[object] = [(str(f), (stat := f.stat()).st_size, stat.st_mtime_ns) for f in files]
    stamps += [encoder_of(choices)] if layout and layout.text else []
    return Located(stamps, read, reading.account, layout)


def _with_known_classes(source: Source, location: str) -> Source:
    """Give a published data set's classes one name each, whichever copy it is.

    Numbered classes are named if the source, or its folder, bears the data set's name.
    """
    names = [name.replace(" ", "") for name in source.labels.names]
    namesake = Path(location).name.lower().replace("_", "-")
    for title, published in named.PUBLISHED.items():
        classes = list(published.classes)
        is_numbered = title == namesake and names == [str(n) for n in range(len(classes))]
        if is_numbered or names == [name.replace(" ", "") for name in classes]:
            return replace(source, labels=Column(source.labels.codes, classes))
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
        raise BadInput(f"No sample in {wanted.source} can be read{example}. Check the files.")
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
        choices=wanted.choices,
        account=source.account,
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
        "account": dataset.account.model_dump(mode="json"),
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
        choices=wanted.choices,
        account=Account.model_validate(index["account"]),
    )
