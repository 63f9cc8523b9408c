"""Reading samples that are to be classified, from any file that training reads."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fu_flower.data.doubts import settle
from fu_flower.data.readers import arrays, manifest, parquet
from fu_flower.data.readers.cells import MAY_BE_MISSING
from fu_flower.data.readers.columns import find_roles
from fu_flower.data.readers.features import encode_features, is_identifier
from fu_flower.data.readers.images import file_samples, is_media
from fu_flower.data.readers.sheets import SUFFIXES, Sheet, decode_file, read_sheets
from fu_flower.data.readers.tables import RowTask, ask_about_language, text_column
from fu_flower.data.readers.tree import Tree, open_tree
from fu_flower.data.reading import Account, Reading
from fu_flower.data.source import Index, Samples, row_ids, unique_ids
from fu_flower.tasks import Task
from fu_flower.tasks.table import TableTask
from fu_flower.tasks.text import tokenise
from fu_flower.utils.errors import BadInput
from fu_flower.utils.names import plain_name
from fu_flower.utils.progress import log

_ARRAYS = (".npz", ".npy", ".mat")


class Unlabelled(NamedTuple):
    """The samples of one table or file.

    Attributes:
        ids: The cells of each column that is named as ids are.
        read: Returns some rows in a task's stored form, and those of them that could be read.
    """

    names: Sequence[str]
    ids: dict[str, list[str]]
    read: Callable[[Index, Task], tuple[NDArray[Any], Index]]


def holds_many(file: Path) -> bool:
    """Return whether a file's name is that of a table, an archive or an array of images."""
    is_idx = arrays.IDX_IMAGES.search(file.name) is not None
    return is_idx or file.suffix.lower() in (".zip", *SUFFIXES, *_ARRAYS)


def rows_in(file: Path, task: RowTask, reading: Reading) -> Iterator[Unlabelled]:
    """Yield the rows of each table in a file that has the model's columns, or a `.txt`'s lines.

    Raises:
        BadInput: The file cannot be read, is unclear, or has no such table with a row.
    """
    if file.suffix.lower() == ".txt" and not isinstance(task, TableTask):
        lines = decode_file(file.read_bytes(), file.name, reading).removesuffix("\n").split("\n")
        sheets = [Sheet(file, file.name, ["text"], [[line] for line in lines], range(len(lines)))]
    else:
        sheets = _sheets(open_tree(file), reading)
    found, refusals = [], []
    for sheet in sheets:
        try:
            found.append(_rows(sheet, task, reading))
        except BadInput as error:
            refusals.append(error)
    if not found:
        raise (
            refusals[0]
            if refusals
            else BadInput(
                f"{file} has no row to classify. Give it a header, and a row for each sample."
            )
        )
    for refusal in refusals:
        reading.account.warn(f"A table is left out. {refusal}")
    _settle(reading.account, reading, file)
    yield from found


def images_in(file: Path, reading: Reading) -> Iterator[Unlabelled]:
    """Yield the images or videos that a table lists, or that an archive or an array holds."""
    tree, choices = open_tree(file), reading.choices
    samples: Samples
    if file.suffix.lower() in _ARRAYS or arrays.IDX_IMAGES.search(file.name):
        for names, samples in arrays.unlabelled_images(file, reading):
            yield _images(file, names, {}, samples, reading)
    elif file.suffix.lower() == ".parquet" and parquet.holds_images(file, choices):
        column, count, ids = parquet.unlabelled_columns(file, choices)
        names, samples = row_ids(file.name, count), parquet.images_in([file], column, reading)
        yield _images(file, names, ids, samples, reading)
    elif file.suffix.lower() == ".zip":
        if not (files := [member for member in tree.files if is_media(member, tree)]):
            raise BadInput(f"{file} holds no image or video. Check the path.")
        yield _images(file, list(map(str, files)), {}, file_samples(tree, files, reading), reading)
    else:
        pairs = [(s, manifest.image_column(tree, s, choices)) for s in _sheets(tree, reading)]
        if not any(column for _, column in pairs):
            raise BadInput(f"{file} lists no image. Name its column of paths `image`.")
        _settle(reading.account, reading, file)
        for sheet, name in ((sheet, name) for sheet, name in pairs if name):
            files = [manifest.find_file(tree, sheet, cell) for cell in sheet.column(name)]
            samples = file_samples(tree, files, reading)
            yield _images(file, sheet.column(name), _ids(sheet, reading), samples, reading)


def _sheets(tree: Tree, reading: Reading) -> list[Sheet]:
    files = [f for f in tree.files if f == tree.root or f.suffix.lower() in SUFFIXES]
    return [sheet for file in files for sheet in read_sheets(tree, file, reading) if sheet.rows]


def _ids(sheet: Sheet, reading: Reading) -> dict[str, list[str]]:
    by_role = find_roles(sheet.header, reading.choices)
    named = {by_role.get(role) for role in ("id", "group")}
    header = (n for n in sheet.header if n in named or is_identifier(n, reading.choices))
    return {name: sheet.column(name) for name in header}


def _rows(sheet: Sheet, task: RowTask, reading: Reading) -> Unlabelled:
    names = row_ids(sheet.name, len(sheet.rows))
    if id_name := find_roles(sheet.header, reading.choices).get("id"):
        names = unique_ids(sheet.column(id_name), names)
    if isinstance(task, TableTask):
        stored = _numbers(sheet, task, reading)
        return Unlabelled(names, _ids(sheet, reading), lambda rows, _: (stored[rows], rows))
    name = sheet.header[0] if len(sheet.header) == 1 else text_column(sheet, reading)
    columns = [
        column for column in sheet.header if plain_name(column) == plain_name(name or "text")
    ]
    if not columns:
        raise BadInput(f"{sheet.file} has no column `{name or 'text'}`. Name its texts so.")

    def read(rows: Index, _: Task) -> tuple[NDArray[Any], Index]:
        texts = sheet.take(rows.tolist()).column(columns[0])
        tokens, account = tokenise(texts, task.encoder, task.tokens, task.prefix), Account()
        ask_about_language(texts, tokens, task, account)
        _settle(account, reading, sheet.file)
        return task.store(tokens), rows

    return Unlabelled(names, _ids(sheet, reading), read)


def _numbers(sheet: Sheet, task: TableTask, reading: Reading) -> NDArray[np.float32]:
    """Return the stored form of a table's rows. It may lack the columns that are not used."""
    used = [name for name in task.columns if name not in task.unused]
    stored = task.blank_samples(len(sheet.rows))
    stored[:, [task.columns.index(name) for name in used]] = encode_features(sheet, used, reading)
    by_plain = {plain_name(name): name for name in sheet.header}
    for name in (name for name in used if name not in task.categories):
        cells = sheet.column(by_plain[plain_name(name)])
        coded = np.flatnonzero(stored[:, task.columns.index(name), 1]).tolist()
        if texts := [row for row in coded if not MAY_BE_MISSING.fullmatch(cells[row])]:
            reading.account.ask(
                "texts",
                f"{len(texts):,} cells of `{name}` are no numbers, such as {cells[texts[0]]!r} in "
                f"{sheet.row_name(texts[0])}.",
                {"accept=texts": "they count as missing"},
            )
    return stored


def _images(
    file: Path, names: Sequence[str], ids: dict[str, list[str]], samples: Samples, reading: Reading
) -> Unlabelled:
    def read(rows: Index, task: Task) -> tuple[NDArray[Any], Index]:
        decoded = samples.decode(rows, task.shape.image_size, task.shape.frames or 1)
        for text in decoded.skipped:
            log.warning("Cannot read %s.", text)
        _settle(decoded.account, reading, file)
        return task.conform(decoded.inputs, decoded.task, str(file))[0], decoded.rows

    return Unlabelled(names, ids, read)


def _settle(account: Account, reading: Reading, file: Path) -> None:
    """Show the warnings, and ask the questions but for that of contrast, which training settled."""
    for text in account.warnings:
        log.warning("%s", text)
    settle([q for q in account.questions if q.topic != "contrast"], reading.choices, file)
