"""Loading the wanted part of a source as decoded samples, which are cached and memory-mapped."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fu_flower import __version__
from fu_flower.data import named
from fu_flower.data.readers.detect import Located, locate_files
from fu_flower.data.readers.factory import read_factory
from fu_flower.data.reading import Account, Choices, Reading
from fu_flower.data.source import Column, Dataset, Index, Source
from fu_flower.data.splits import stratified_order
from fu_flower.models.architecture import InputSpec
from fu_flower.settings import Settings
from fu_flower.tasks import InputShape, task_of
from fu_flower.utils import importing
from fu_flower.utils.errors import BadInput, unknown
from fu_flower.utils.files import HUB, cache_folder, private_folder, replacing, write_json
from fu_flower.utils.hashing import derive_seed, fingerprint
from fu_flower.utils.names import in_class_order, standard_spelling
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

    @classmethod
    def of(cls, settings: Settings) -> "Selection":
        """Return the clients' part of `data.source`."""
        data, published = settings.data, named.PUBLISHED.get(settings.data.source)
        classes = data.classes or (published.chosen_classes if published else None)
        chosen = data.limit, data.image_size, settings.data_seed, classes, data.public
        return cls(data.source, *chosen, choices=Choices.of(settings), frames=data.frames)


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
    rows = _choose_rows(source, wanted)
    if unchosen := int((source.labels.codes >= 0).sum()) - len(rows):
        source.account.note(f"data.limit and data.public leave {unchosen:,} samples out.")
    return decode(source, rows, wanted)


def read_source(wanted: Selection, located: Located) -> Source:
    """Return all of a source, undecoded, with the names of its classes."""
    source = _with_known_classes(located.read(), wanted.source)
    _check_counts(source, wanted.source)
    order = in_class_order(source.labels.names, wanted.choices.class_order)
    return replace(source, labels=source.labels.renamed(order))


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
        contents=np.array(source.samples.contents(rows), dtype="V32"),
        are_unique=source.samples.are_unique,
        skipped=decoded.skipped,
        metadata={role: column.take(rows) for role, column in source.metadata.items()},
        choices=wanted.choices,
        account=source.account,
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


def _choose_rows(source: Source, wanted: Selection) -> Index:
    """Return the wanted rows, drawn so that each class of each domain keeps its proportion."""
    rows = np.flatnonzero(source.labels.codes >= 0)
    strata = source.labels.codes[rows]
    if source.domains:
        strata = strata * len(source.domains.names) + source.domains.codes[rows]
    rng = np.random.default_rng(derive_seed(wanted.seed, "subset"))
    order = rows[stratified_order(strata, rng)]
    is_public = _set_aside(order, wanted.public, source.metadata.get("group"))
    if wanted.public and is_public.all():
        raise BadInput(f"data.public takes all {len(rows)} samples from the clients. Lower it.")
    chosen = order[is_public] if wanted.part == "public" else order[~is_public][: wanted.limit]
    return np.sort(chosen)


def _set_aside(order: Index, count: int, groups: Column | None) -> NDArray[np.bool_]:
    """Mark the first `count` rows, or the first whole groups that hold as many."""
    units = groups.codes[order] if groups else order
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
        contents=np.load(folder / "contents.npy"),
        are_unique=index["are_unique"],
        skipped=index["skipped"],
        metadata={role: Column.of(*column) for role, column in index["marks"].items()},
        choices=wanted.choices,
        account=Account.model_validate(index["account"]),
    )
