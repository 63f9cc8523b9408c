"""The reader for tables whose rows are the samples: numbers and categories, or a text."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from fu_flower.data.readers.columns import (
    account_for_others,
    declared_columns,
    find_roles,
    ids_in,
    is_missing,
    parse_columns,
)
from fu_flower.data.readers.features import (
    as_number,
    encode_features,
    feature_columns,
    read_features,
)
from fu_flower.data.readers.listing import Listing, one_hot_columns, roles_in_names
from fu_flower.data.readers.sheets import Sheet, decode_file, longest, read_sheets
from fu_flower.data.readers.tree import Tree
from fu_flower.data.reading import Account, Choices, Reading, list_some
from fu_flower.data.source import (
    Column,
    Decoded,
    Index,
    Reusable,
    Samples,
    Source,
    as_id,
    row_ids,
    unique_ids,
)
from fu_flower.tasks.table import TableTask
from fu_flower.tasks.text import DEFAULT_ENCODER, TextTask, TokenTask, tokenise
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import HUB
from fu_flower.utils.names import plain_name, standard_spelling

_TEXT_NAME = re.compile(r"(.*text|sentence|review|comment|message|tweet|content|body|document)s?")
_LEAST_WORDS, _LEAST_LETTERS = 3, 6
_MANY_FEATURES = 3
_VOTERS = 200
"""Whether a column holds sentences is decided by one cell from each of this many people."""
_MOST_NUMERIC_CLASSES = 100

RowTask = TableTask | TextTask | TokenTask


@dataclass(frozen=True)
class Layout:
    """The tables' column of texts if they have one, and whether they name clients."""

    text: str | None
    has_clients: bool


@dataclass(frozen=True)
class Texts(Samples):
    """Decodes texts: to a frozen encoder's embeddings, or to tokens for one that is fine-tuned."""

    texts: Sequence[str]
    reading: Reading
    earlier: NDArray[Any] | None = None

    are_independent = True

    def task_for(self, rows: Index, size: int | None, frames: int) -> TextTask | TokenTask:
        (encoder, is_tuned), most = encoder_of(self.reading.choices), self.reading.choices.tokens
        return TokenTask(encoder, most) if is_tuned else TextTask.of(encoder, most)

    def reusing(self, earlier: Reusable) -> "Texts":
        _, is_tuned = encoder_of(self.reading.choices)
        return self if is_tuned else replace(self, earlier=earlier.inputs)

    def contents(self, rows: Index) -> list[bytes]:
        texts = (standard_spelling(self.texts[row]) for row in rows.tolist())
        return [hashlib.sha256(text.encode(errors="backslashreplace")).digest() for text in texts]

    def decode(self, rows: Index, size: int | None, frames: int) -> Decoded:
        (encoder, is_tuned), most = encoder_of(self.reading.choices), self.reading.choices.tokens
        tokens = tokenise([self.texts[row] for row in rows.tolist()], encoder, most)
        task = self.task_for(rows, size, frames)
        account = Account()
        account.note(f"The encoder is {encoder}, and is {'fine-tuned' if is_tuned else 'frozen'}.")
        if cut := sum(len(text) >= most for text in tokens):
            account.note(f"{cut:,} texts reach data.tokens={most}, and are cut there.")
        stored = (
            task.store(tokens, self.earlier) if isinstance(task, TextTask) else task.store(tokens)
        )
        return Decoded(task, stored, rows, [], account)


def layout_of(sheets: Sequence[Sheet], reading: Reading) -> Layout:
    """Return the layout of tables, from the first one's first people."""
    in_names = roles_in_names([sheet.name for sheet in sheets])
    in_columns = _roles(sheets[0], reading.choices).keys() & {"client", "domain"}
    return Layout(text_column(sheets[0], reading), "client" in in_names or bool(in_columns))


def is_labelled(sheet: Sheet, choices: Choices) -> bool:
    """Return whether a table has a column of labels, another column, and a row."""
    return (
        "label" in find_roles(sheet.header, choices) and len(sheet.header) > 1 and bool(sheet.rows)
    )


def read_tables(sheets: Sequence[Sheet], layout: Layout, reading: Reading) -> Source:
    """Pool the rows of tables. Where there are several, their names may give clients and splits."""
    listings = [_listing(sheet, layout, reading) for sheet in sheets]
    for role, values in roles_in_names([sheet.name for sheet in sheets]).items():
        origin = f"the tables' names ({list_some(sorted(set(values)), 3)})"
        for listing, value in zip(listings, values, strict=True):
            if role not in listing.cells:
                listing.cells[role] = [value] * len(listing.sheet.rows)
                reading.account.origins[role] = origin
    for listing in listings:
        if differing := listing.cells.keys() ^ listings[0].cells.keys():
            raise BadInput(
                f"Only one of {sheets[0].name} and {listing.sheet.name} has a column for "
                f"`{min(differing)}`. Make them alike."
            )
    cells = {role: [c for part in listings for c in part.cells[role]] for role in listings[0].cells}
    ids = [row_id for sheet in sheets for row_id in row_ids(sheet.name, len(sheet.rows))]
    given_ids = [as_id(cell) for cell in cells.pop("id", ())]
    ids = unique_ids(given_ids, ids) if given_ids else ids
    places = [(sheet, row) for sheet in sheets for row in range(len(sheet.rows))]

    def row_name(row: int) -> str:
        return places[row][0].row_name(places[row][1])

    written = cells.pop("text", None)
    columns = parse_columns(cells, reading, sheets[0].file, row_name)
    _check_classes(columns["label"], sheets[0].file, reading)
    samples: Samples
    if written is None:
        samples = read_features(listings, columns["label"], reading)
    else:
        blank = [row for row, text in enumerate(written) if is_missing(text, reading.choices)]
        reading.account.leave_out("row", "with no text", list(map(row_name, blank)), warns=True)
        columns["label"].codes[blank] = -1
        account_for_others(sheets[0].header, listings[0].used, reading)
        reading.account.note(f"Texts: the column `{layout.text}`.")
        samples = Texts(written, reading)
    source = Source.of(columns, samples, ids, reading, ids_in(given_ids, reading.choices))

    def is_read_alike(rows: Index) -> bool:
        kept = defaultdict(list)
        for sheet, row in (places[n] for n in rows.tolist()):
            kept[sheet.name].append(row)
        left = [sheet.take(kept[sheet.name]) for sheet in sheets if sheet.name in kept]
        try:
            text = text_column(left[0], reading.anew())
        except BadInput:
            return False
        is_same_text = plain_name(text or "") == plain_name(layout.text or "")
        return is_same_text and all(sheet.bears_out_guess() for sheet in left)

    return replace(source, is_read_alike=is_read_alike)


def read_rows(file: Path, task: RowTask, reading: Reading) -> tuple[list[str], NDArray[Any]]:
    """Return the id and the stored form of each row to classify, or of each line of a `.txt`.

    Raises:
        BadInput: The file cannot be read, has no row, or lacks a column that the model takes.
    """
    if not file.is_file():
        raise BadInput(f"There is no file {file}. Check the path.")
    if file.suffix.lower() == ".txt" and not isinstance(task, TableTask):
        lines = decode_file(file.read_bytes(), file.name, reading).removesuffix("\n").split("\n")
        sheets = [Sheet(file, file.name, ["text"], [[line] for line in lines], range(len(lines)))]
    else:
        sheets = read_sheets(Tree(file), file, reading)
    if not (sheet := longest(sheets)).rows:
        raise BadInput(
            f"{file} has no row to classify. Give it a header, and a row for each sample."
        )
    if sum(bool(other.rows) for other in sheets) > 1:
        reading.account.warn(f"Only the longest sheet, {sheet.name}, is classified.")
    ids = row_ids(sheet.name, len(sheet.rows))
    if id_name := find_roles(sheet.header, reading.choices).get("id"):
        ids = unique_ids(sheet.column(id_name), ids)
    if isinstance(task, TableTask):
        return ids, encode_features(sheet, task.columns, reading)
    name = sheet.header[0] if len(sheet.header) == 1 else text_column(sheet, reading)
    written = sheet.column(_text_column_named(sheet, name or "text"))
    return ids, task.store(tokenise(written, task.encoder, task.tokens))


def encoder_of(choices: Choices) -> tuple[str, bool]:
    """Return the encoder's name, and whether it is fine-tuned."""
    model = choices.model
    is_tuned = model.name.startswith(HUB)
    return (model.name if is_tuned else model.weights or DEFAULT_ENCODER), is_tuned


def text_column(sheet: Sheet, reading: Reading) -> str | None:
    """Return the column of texts, unless the rows are to be read as numbers and categories."""
    choices, by_role = reading.choices, _roles(sheet, reading.choices)
    if choices.task == "table" or declared_columns(choices, "text"):
        return None if choices.task == "table" else declared_columns(choices, "text")[-1]
    free = feature_columns(sheet.header, by_role.values(), choices)
    free = [name for name in free if name not in declared_columns(choices, "categorical", free)]
    people = sheet.people(choices)[:_VOTERS]
    worded = [name for name in free if _holds_sentences(sheet.column(name), people)]
    called = [name for name in free if _TEXT_NAME.fullmatch(plain_name(name))]
    fitting = [name for name in worded if name in called] or worded
    if not fitting and (choices.task == "text" or len(free) == 1):
        fitting = called
    if choices.task == "auto" and fitting and len(free) - len(worded) >= _MANY_FEATURES:
        reading.account.warn(
            f"{sheet.name} is read as numbers and categories. To classify the texts in "
            f"`{fitting[0]}` instead, set data.task=text. data.task=table ends this warning."
        )
        return None
    if len(fitting) > 1 or (choices.task == "text" and not fitting):
        raise BadInput(
            f"The texts of {sheet.file} could be in {list_some(fitting or free, 10)}. Say which "
            "with data.columns=text:NAME, or set data.task=table."
        )
    if fitting and choices.task == "auto" and len(free) > 1:
        reading.account.warn(
            f"{sheet.name} is read as the texts in `{fitting[0]}`. To use its other columns "
            "instead, set data.task=table. data.task=text ends this warning."
        )
    return fitting[0] if fitting else None


def _roles(sheet: Sheet, choices: Choices) -> dict[str, str]:
    return {
        role: name for role, name in find_roles(sheet.header, choices).items() if role != "image"
    }


def _listing(sheet: Sheet, layout: Layout, reading: Reading) -> Listing:
    by_role = _roles(sheet, reading.choices)
    numeric = sum(as_number(name, ".") is not None for name in sheet.header)
    if "label" not in by_role and 2 * numeric >= len(sheet.header):
        raise BadInput(f"{sheet.file} has no header. Begin it with a line that names each column.")
    if layout.text:
        by_role["text"] = _text_column_named(sheet, layout.text)
    one_hot = one_hot_columns(sheet, reading.choices, may_find=False)
    return Listing.of(sheet, by_role, one_hot, reading)


def _holds_sentences(cells: list[str], people: list[list[int]]) -> bool:
    """Return whether most people write several words, or many letters of a script without spaces.

    Each person counts once, with their longest cell.
    """
    filled = list(filter(None, (max((cells[row] for row in rows), key=len) for rows in people)))

    def is_sentence(cell: str) -> bool:
        words = sum(any(map(str.isalpha, word)) for word in cell.split())
        return words >= _LEAST_WORDS or sum(letter > "\u0e00" for letter in cell) >= _LEAST_LETTERS

    is_varied = len(set(filled)) > min(len(filled) / 2, 20)
    return is_varied and 2 * sum(map(is_sentence, filled)) > len(filled)


def _check_classes(labels: Column, file: Path, reading: Reading) -> None:
    """Refuse labels that are a measure, and not classes."""
    numbers = [as_number(name, ".") for name in labels.names]
    is_many = len(numbers) > min(_MOST_NUMERIC_CLASSES, max(20, len(labels.codes) / 3))
    is_measure = len(numbers) > len(labels.codes) / 3 or any(n % 1 for n in numbers if n)
    if is_many and is_measure and None not in numbers:
        raise BadInput(
            f"In {file}, {reading.account.origins['label']} has {len(numbers):,} different "
            "numbers. Only classes can be learnt, so bin them, or name another with "
            "data.columns=label:NAME."
        )


def _text_column_named(sheet: Sheet, name: str) -> str:
    """Return the column of texts that has `name`, however it is spelt, or raise BadInput."""
    for column in sheet.header:
        if plain_name(column) == plain_name(name):
            return column
    raise BadInput(
        f"{sheet.file} has no column `{name}`. Name its texts with data.columns=text:NAME."
    )
