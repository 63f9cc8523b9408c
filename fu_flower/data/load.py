"""Loading the wanted part of a source as decoded samples."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fu_flower.data import named
from fu_flower.data.cache import cached
from fu_flower.data.lots import content_order
from fu_flower.data.readers.cells import respelt
from fu_flower.data.readers.detect import Located, locate_files
from fu_flower.data.readers.factory import read_factory
from fu_flower.data.readers.images import allocate
from fu_flower.data.reading import Choices, Reading
from fu_flower.data.selection import Selection, choose_rows, with_chosen_classes
from fu_flower.data.source import Column, Dataset, Decoded, Index, Source
from fu_flower.models.architecture import InputSpec
from fu_flower.tasks import task_of
from fu_flower.utils import importing
from fu_flower.utils.errors import BadInput, unknown
from fu_flower.utils.files import HUB
from fu_flower.utils.names import (
    class_key,
    in_class_order,
    look_alike,
    sort_names,
    standard_spelling,
)
from fu_flower.utils.progress import log


def load(wanted: Selection, cache: Path | None = None, located: Located | None = None) -> Dataset:
    """Return the wanted samples, decoded. They are cached while the source's files stay."""
    located = located or locate(wanted.source, wanted.choices)
    return cached(wanted, cache, located, [], lambda: draw(wanted, located))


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
    return locate_files(root, choices)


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
    order = in_class_order(source.labels.names, wanted.choices.class_order)
    source = replace(source, labels=source.labels.renamed(order))
    return _with_standard_owners(source) if wanted.is_by_name(source) else source


def decode(
    source: Source, rows: Index, wanted: Selection, deciding: Index | None = None
) -> Dataset:
    """Return those of a source's `rows` that can be read. By name, they are sorted by content.

    The rows `deciding`, by default all, come out as if the source held no others. The rest are
    read as well as they can be under the decisions that those give.
    """
    is_deciding = np.isin(rows, rows if deciding is None else deciding)
    parts = _decode_parts(source, rows[is_deciding], rows[~is_deciding], wanted)
    skipped, deciding = (
        [text for part in parts for text in part.skipped],
        parts[0].rows if parts else rows,
    )
    if not parts or not len(deciding):
        example = f", such as {skipped[0]}" if skipped else ""
        raise BadInput(f"No sample in {wanted.source} can be read{example}. Check the files.")
    rows = np.concatenate([part.rows for part in parts])
    contents = source.samples.contents(rows)
    if wanted.is_by_name(source):
        order = content_order(source, rows, contents)
    else:
        order = np.argsort(rows) if len(parts) > 1 else np.arange(len(rows))
    rows = rows[order]
    return Dataset(
        task=parts[0].task,
        inputs=_in_order([part.inputs for part in parts], order),
        labels=as_spelt_by(deciding, source, wanted.choices).take(rows),
        ids=np.array(source.ids, dtype=object)[rows],
        domains=source.domains and source.domains.take(rows),
        location=wanted.source,
        origins=rows,
        deciding=deciding,
        given_ids=np.array(source.ids_as_given(rows), dtype=object),
        contents=np.array(contents, dtype="V32")[order],
        are_unique=source.samples.are_unique,
        are_independent=source.samples.are_independent,
        are_reusable=source.samples.are_reusable,
        skipped=skipped,
        metadata={role: column.take(rows) for role, column in source.metadata.items()},
        choices=wanted.choices,
        account=source.account + parts[0].account,
    )


def _decode_parts(
    source: Source, deciding: Index, others: Index, wanted: Selection
) -> list[Decoded]:
    """Return `deciding`, and then `others` in the same form. These decide if none of those can."""
    samples, size, frames = source.samples, wanted.size, wanted.frames
    first = samples.decode(deciding, size, frames) if len(deciding) else None
    if not len(others):
        return [first] if first else []
    if first is None or not len(first.rows):
        rest = samples.decode(others, size, frames)
        return [rest._replace(skipped=(first.skipped if first else []) + rest.skipped)]
    rest = samples.decode_under(first.rows, others, first.task.shape.image_size or size, frames)
    if not len(rest.rows):
        return [first._replace(skipped=first.skipped + rest.skipped)]
    inputs, _ = first.task.conform(rest.inputs, rest.task, wanted.source)
    return [first, rest._replace(inputs=inputs)]


def _in_order(parts: list[NDArray[Any]], order: Index) -> NDArray[Any]:
    """Return the rows `order` of the joined parts, which may be larger than memory."""
    if len(parts) == 1 and (order == np.arange(len(order))).all():
        return parts[0]
    joined, places = allocate((len(order), *parts[0].shape[1:]), parts[0].dtype), np.argsort(order)
    for part in parts:
        joined[places[: len(part)]], places = part, places[len(part) :]
    return joined


def as_spelt_by(deciding: Index, source: Source, choices: Choices) -> Column:
    """Return the source's labels, with each class spelt as the rows `deciding` spell it."""
    labels, is_listed = source.labels, choices.class_order not in ((), ("alphabetical",))
    if source.spellings is None or is_listed:
        return labels
    if (names := respelt(labels, source.spellings, deciding, choices)) == labels.names:
        return labels
    return Column(labels.codes, names).renamed(
        in_class_order(sort_names(names), choices.class_order)
    )


def conform(dataset: Dataset, input_spec: InputSpec) -> Dataset:
    """Bring data that was read on its own to a federation's classes and form of sample."""
    inputs, task = task_of(input_spec).conform(dataset.inputs, dataset.task, dataset.location)
    spelt = spelt_as(dataset.labels, input_spec.classes, dataset.choices)
    names, labels = spelt.names, spelt.renamed(input_spec.classes)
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


def spelt_as(labels: Column, classes: Sequence[str], choices: Choices) -> Column:
    """Return `labels` with each name that means one of `classes` spelt as that is."""
    by_spelling = {standard_spelling(name): name for name in classes}
    key = look_alike if choices.alike == "merge" else class_key
    by_key, known = {key(name): name for name in classes}, set(classes)
    names = [
        name
        if name in known
        else by_spelling.get(standard_spelling(name)) or by_key.get(key(name), name)
        for name in labels.names
    ]
    return Column(labels.codes, names)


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


def _with_standard_owners(source: Source) -> Source:
    """Give each client and domain its standard spelling, whichever ones its rows have."""

    def standard(column: Column) -> Column:
        names = list(map(standard_spelling, column.names))
        return Column(column.codes, names).renamed(sort_names(set(names)))

    metadata = {role: standard(c) if role == "client" else c for role, c in source.metadata.items()}
    return replace(source, domains=source.domains and standard(source.domains), metadata=metadata)
