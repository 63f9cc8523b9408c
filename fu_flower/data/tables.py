"""The reader for tables whose rows are the samples: numbers and categories, or a text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fu_flower.data import features, texts
from fu_flower.data.account import some
from fu_flower.data.columns import account_for_others, named, roles
from fu_flower.data.ids import as_id, row_ids, unique_ids
from fu_flower.data.listing import Listing, roles_in_names
from fu_flower.data.names import columns_of, is_missing
from fu_flower.data.numbers import as_number
from fu_flower.data.one_hot import one_hot_columns
from fu_flower.data.reading import Choices, Reading
from fu_flower.data.sheets import Sheet
from fu_flower.data.source import Column, Samples, Source
from fu_flower.utils.errors import BadInput
from fu_flower.utils.names import plain_name

_TEXT_NAME = re.compile(r"(.*text|sentence|review|comment|message|tweet|content|body|document)s?")
_LEAST_WORDS, _LEAST_LETTERS = 3, 6
_MANY_FEATURES = 3
_MOST_NUMERIC_CLASSES = 100


@dataclass(frozen=True)
class Layout:
    """The tables' column of texts if they have one, and whether they name clients."""

    text: str | None
    has_clients: bool


def layout_of(sheets: Sequence[Sheet], reading: Reading) -> Layout:
    """Return the layout of tables, from their first rows."""
    has_clients = "client" in roles_in_names([sheet.name for sheet in sheets]) or not {
        "client",
        "domain",
    }.isdisjoint(_roles(sheets[0], reading.choices))
    return Layout(text_column(sheets[0], reading), has_clients)


def is_labelled(sheet: Sheet, choices: Choices) -> bool:
    """Return whether a table has a column of labels, another column, and a row."""
    return "label" in roles(sheet.header, choices) and len(sheet.header) > 1 and bool(sheet.rows)


def read_tables(sheets: Sequence[Sheet], layout: Layout, reading: Reading) -> Source:
    """Pool the rows of tables. Where there are several, their names may give clients and splits."""
    listings = [_listing(sheet, layout, reading) for sheet in sheets]
    for role, values in roles_in_names([sheet.name for sheet in sheets]).items():
        for listing, value in zip(listings, values, strict=True):
            if role not in listing.cells:
                listing.cells[role] = [value] * len(listing.sheet.rows)
                reading.account.origins[role] = (
                    f"the tables' names ({some(sorted(set(values)), 3)})"
                )
    for listing in listings:
        if differing := listing.cells.keys() ^ listings[0].cells.keys():
            raise BadInput(
                f"Only one of {sheets[0].name} and {listing.sheet.name} has a column for "
                f"`{min(differing)}`. Make them alike."
            )
    cells = {role: [c for own in listings for c in own.cells[role]] for role in listings[0].cells}
    ids = [own for sheet in sheets for own in row_ids(sheet.name, len(sheet.rows))]
    ids = unique_ids([as_id(cell) for cell in cells.pop("id")], ids) if "id" in cells else ids
    places = [(sheet, row) for sheet in sheets for row in range(len(sheet.rows))]

    def row_name(row: int) -> str:
        return places[row][0].row_name(places[row][1])

    written = cells.pop("text", None)
    columns = columns_of(cells, reading, sheets[0].file, row_name)
    _check_classes(columns["label"], sheets[0].file, reading)
    samples: Samples
    if written is None:
        samples = features.read_features(listings, columns["label"], reading)
    else:
        blank = [row for row, text in enumerate(written) if is_missing(text, reading.choices)]
        reading.account.leave_out(
            "row", "with no text", [row_name(row) for row in blank], warns=True
        )
        columns["label"].codes[blank] = -1
        account_for_others(sheets[0].header, listings[0].used, reading)
        reading.account.note(f"Texts: the column `{layout.text}`.")
        samples = texts.Texts(written, reading)
    return Source.of(columns, samples, ids, reading)


def _roles(sheet: Sheet, choices: Choices) -> dict[str, str]:
    return {role: name for role, name in roles(sheet.header, choices).items() if role != "image"}


def _listing(sheet: Sheet, layout: Layout, reading: Reading) -> Listing:
    found = _roles(sheet, reading.choices)
    numeric = sum(as_number(name, ".") is not None for name in sheet.header)
    if "label" not in found and 2 * numeric >= len(sheet.header):
        raise BadInput(f"{sheet.file} has no header. Begin it with a line that names each column.")
    if layout.text:
        found["text"] = texts.column_like(sheet, layout.text)
    return Listing.of(
        sheet, found, one_hot_columns(sheet, reading.choices, may_find=False), reading
    )


def text_column(sheet: Sheet, reading: Reading) -> str | None:
    """Return the column of texts, unless the rows are to be read as numbers and categories."""
    choices, found = reading.choices, _roles(sheet, reading.choices)
    if choices.task == "table" or named(choices, "text"):
        return None if choices.task == "table" else named(choices, "text")[-1]
    free = features.candidates(sheet.header, found.values(), choices)
    free = [name for name in free if name not in named(choices, "categorical", free)]
    worded = [name for name in free if _holds_sentences(sheet.column(name))]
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
            f"The texts of {sheet.file} could be in {some(fitting or free, 10)}. Say which with "
            "data.columns=text:NAME, or set data.task=table."
        )
    if fitting and choices.task == "auto" and len(free) > 1:
        reading.account.warn(
            f"{sheet.name} is read as the texts in `{fitting[0]}`. To use its other columns "
            "instead, set data.task=table. data.task=text ends this warning."
        )
    return fitting[0] if fitting else None


def _holds_sentences(cells: list[str]) -> bool:
    """Return whether most cells have several words, or many letters of a script without spaces."""
    filled = [cell for cell in cells if cell]

    def is_sentence(cell: str) -> bool:
        words = sum(any(map(str.isalpha, word)) for word in cell.split())
        return words >= _LEAST_WORDS or sum(letter > "\u0e00" for letter in cell) >= _LEAST_LETTERS

    is_varied = len(set(filled)) > min(len(filled) / 2, 20)
    return is_varied and 2 * sum(map(is_sentence, filled)) > len(filled)


def _check_classes(labels: Column, file: Path, reading: Reading) -> None:
    """Refuse labels that are a measure, and not classes."""
    numbers = [as_number(name, ".") for name in labels.names]
    is_many = len(numbers) > min(_MOST_NUMERIC_CLASSES, max(20, len(labels.codes) / 3))
    if (
        is_many
        and None not in numbers
        and (len(numbers) > len(labels.codes) / 3 or any(n % 1 for n in numbers if n))
    ):
        raise BadInput(
            f"In {file}, {reading.account.origins['label']} has {len(numbers):,} different "
            "numbers. Only classes can be learnt, so bin them, or name another with "
            "data.columns=label:NAME."
        )
