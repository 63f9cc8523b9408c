"""Loading the wanted part of a source as decoded samples, which are cached and memory-mapped."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fu_flower import __version__
from fu_flower.data import named
from fu_flower.data.lots import content_order, draw_lots, lot_names
from fu_flower.data.readers.columns import respelt
from fu_flower.data.readers.detect import Located, locate_files
from fu_flower.data.readers.factory import read_factory
from fu_flower.data.readers.images import allocate
from fu_flower.data.reading import Account, Choices, Reading
from fu_flower.data.source import Column, Dataset, Decoded, Index, Source
from fu_flower.data.splits import Rule, is_by_name, split_rule, stratified_order
from fu_flower.models.architecture import InputSpec
from fu_flower.settings import Settings
from fu_flower.tasks import InputShape, task_of
from fu_flower.utils import importing
from fu_flower.utils.errors import BadInput, unknown
from fu_flower.utils.files import HUB, cache_folder, private_folder, replacing, write_json
from fu_flower.utils.hashing import derive_seed, fingerprint
from fu_flower.utils.names import class_key, in_class_order, sort_names, standard_spelling
from fu_flower.utils.progress import log

MAX_NAMES = 100_000


@dataclass(frozen=True)
class Selection:
    """Says which samples of a source are wanted, and at what size. Its fields key the cache.

    The `public` part is drawn first, so the clients' part shares no sample with it.
    """

    source: str
    limit: int | None = None
    size: int | None = None
    seed: int = 0
    classes: int | None = None
    public: int = 0
    part: Literal["clients", "public"] = "clients"
    choices: Choices = field(default_factory=Choices)
    frames: int = 16
    split: Rule = "stratified"

    @classmethod
    def of(cls, settings: Settings) -> "Selection":
        """Return the clients' part of `data.source`."""
        data, published = settings.data, named.PUBLISHED.get(settings.data.source)
        classes = data.classes or (published.chosen_classes if published else None)
        chosen = data.limit, data.image_size, settings.data_seed, classes, data.public
        choices, rule = Choices.of(settings), split_rule(settings)
        return cls(data.source, *chosen, choices=choices, frames=data.frames, split=rule)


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
    source = _with_chosen_classes(read_source(wanted, located), wanted)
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
    if is_by_name(wanted.split, "group" in source.metadata):
        order = content_order(source, rows, contents)
    else:
        order = np.argsort(rows) if len(parts) > 1 else np.arange(len(rows))
    rows = rows[order]
    return Dataset(
        task=parts[0].task,
        inputs=_in_order([part.inputs for part in parts], order),
        labels=_as_spelt_by(deciding, source, wanted.choices).take(rows),
        ids=np.array(source.ids, dtype=object)[rows],
        domains=source.domains and source.domains.take(rows),
        location=wanted.source,
        origins=rows,
        deciding=deciding,
        given_ids=np.array(source.ids_as_given(rows), dtype=object),
        contents=np.array(contents, dtype="V32")[order],
        are_unique=source.samples.are_unique,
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


def _as_spelt_by(deciding: Index, source: Source, choices: Choices) -> Column:
    """Return the source's labels, with each class spelt as the rows `deciding` spell it."""
    labels, is_listed = source.labels, choices.class_order not in ((), ("alphabetical",))
    if source.spellings is None or is_listed:
        return labels
    if (names := respelt(labels, source.spellings, deciding)) == labels.names:
        return labels
    return Column(labels.codes, names).renamed(
        in_class_order(sort_names(names), choices.class_order)
    )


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
    selection = vars(wanted) | {"choices": wanted.choices.key}
    name = fingerprint(__version__, selection, located.stamps, *key)
    folder = decoded_folder(wanted.source, cache) / name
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
        listed = "\n  ".join(skipped[:20])
        log.warning("Skipped %d unreadable files:\n  %s%s", len(skipped), listed, more)
    return dataset


def decoded_folder(source: str, cache: Path | None = None) -> Path:
    """Return the folder that holds every decoded copy of a source."""
    return private_folder((cache or cache_folder()) / "decoded") / fingerprint(source)


def conform(dataset: Dataset, input_spec: InputSpec) -> Dataset:
    """Bring data that was read on its own to a federation's classes and form of sample."""
    inputs, task = task_of(input_spec).conform(dataset.inputs, dataset.task, dataset.location)
    spelt = spelt_as(dataset.labels, input_spec.classes)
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


def spelt_as(labels: Column, classes: Sequence[str]) -> Column:
    """Return `labels` with each name that means one of `classes` spelt as that is."""
    by_spelling = {standard_spelling(name): name for name in classes}
    by_key, known = {class_key(name): name for name in classes}, set(classes)
    names = [
        name
        if name in known
        else by_spelling.get(standard_spelling(name)) or by_key.get(class_key(name), name)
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


def _check_counts(source: Source, location: str) -> None:
    columns = source.labels, source.domains, source.metadata.get("client")
    for what, column in zip(("classes", "domains", "clients"), columns, strict=True):
        if column and len(column.names) > MAX_NAMES:
            raise BadInput(
                f"{location} has {len(column.names):,} {what}, and the limit is {MAX_NAMES:,}. "
                "Check that data.columns names the right column."
            )


def _with_chosen_classes(source: Source, wanted: Selection) -> Source:
    """Return `source` with a seeded choice of its classes, if fewer are wanted."""
    names = source.labels.names
    if wanted.classes is None or wanted.classes >= len(names):
        return source
    rng = np.random.default_rng(derive_seed(wanted.seed, "classes"))
    chosen = sorted(rng.permutation(len(names))[: wanted.classes])
    source.account.note(f"data.classes leaves {len(names) - len(chosen):,} classes out.")
    return replace(source, labels=source.labels.renamed([names[code] for code in chosen]))


def choose_rows(source: Source, wanted: Selection, rows: Index | None = None) -> Index:
    """Return those of `rows`, by default all with a label, that `limit` and `public` choose.

    By name the lowest lots are chosen. Otherwise each class of each domain keeps its proportion.
    """
    rows = np.flatnonzero(source.labels.codes >= 0) if rows is None else rows
    if not (wanted.limit or wanted.public or wanted.part == "public"):
        return np.sort(rows)
    groups = source.metadata.get("group")
    if is_by_name(wanted.split, groups is not None):
        units = lot_names(source, rows)
        samples = lot_names(source, rows, by_group=False) if groups else units
        turn = rows[np.argsort(draw_lots(units, wanted.seed, "public"), kind="stable")]
        names = [unit + sample for unit, sample in zip(units, samples, strict=True)]
        order = rows[np.argsort(draw_lots(names, wanted.seed, "subset"), kind="stable")]
    else:
        strata = source.labels.codes[rows]
        if source.domains:
            strata = strata * len(source.domains.names) + source.domains.codes[rows]
        rng = np.random.default_rng(derive_seed(wanted.seed, "subset"))
        turn = order = rows[stratified_order(strata, rng)]
    is_public = np.isin(order, turn[_set_aside(turn, wanted.public, groups)])
    if wanted.public and is_public.all():
        raise BadInput(f"data.public takes all {len(rows)} samples from the clients. Lower it.")
    chosen = order[is_public] if wanted.part == "public" else order[~is_public][: wanted.limit]
    return np.sort(chosen)


def _set_aside(order: Index, count: int, groups: Column | None) -> NDArray[np.bool_]:
    """Mark the first `count` rows, or the first whole groups that hold as many."""
    units = groups.units()[order] if groups else order
    distinct, first, sizes = np.unique(units, return_index=True, return_counts=True)
    turn = np.argsort(first)
    return np.isin(units, distinct[turn][sizes[turn].cumsum() - sizes[turn] < count])


def _write_cache(folder: Path, dataset: Dataset) -> None:
    inputs = dataset.inputs
    with replacing(folder / "pixels.npy") as scratch, scratch.open("wb") as file:
        header = {"descr": inputs.dtype.str, "fortran_order": False, "shape": inputs.shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(sample.tobytes() for sample in inputs)
    with replacing(folder / "contents.npy") as scratch, scratch.open("wb") as file:
        np.save(file, dataset.contents)
    index = {
        "task": dataset.task.shape.model_dump(mode="json"),
        "columns": [c and [c.codes.tolist(), c.names] for c in (dataset.labels, dataset.domains)],
        "marks": {role: [c.codes.tolist(), c.names] for role, c in dataset.metadata.items()},
        "origins": dataset.origins.tolist(),
        "deciding": dataset.deciding.tolist(),
        "given_ids": dataset.given_ids.tolist(),
        "are_unique": dataset.are_unique,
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
        deciding=np.array(index["deciding"]),
        given_ids=np.array(index["given_ids"], dtype=object),
        contents=np.load(folder / "contents.npy"),
        are_unique=index["are_unique"],
        skipped=index["skipped"],
        metadata={role: Column.of(*column) for role, column in index["marks"].items()},
        choices=wanted.choices,
        account=Account.model_validate(index["account"]),
    )
