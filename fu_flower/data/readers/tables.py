"""The reader for tables whose rows are the samples: numbers and categories, or a text."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from fu_flower.data.readers.cells import ids_in, is_missing, parse_columns
from fu_flower.data.readers.columns import account_for_others, as_role, declared_columns, find_roles
from fu_flower.data.readers.features import (
    feature_columns,
    read_features,
)
from fu_flower.data.readers.listing import Listing, one_hot_columns, roles_in_names
from fu_flower.data.readers.numbers import as_number
from fu_flower.data.readers.sheets import Sheet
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
from fu_flower.tasks.text import (
    DEFAULT_ENCODER,
    MULTILINGUAL_ENCODER,
    TextTask,
    Tokens,
    TokenTask,
    prefix_of,
    tokenise,
    unreadable_share,
)
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import HUB
from fu_flower.utils.names import plain_name, standard_spelling

_TEXT_NAME = re.compile(r"(.*text|sentence|review|comment|message|tweet|content|body|document)s?")
_LEAST_WORDS, _LEAST_LETTERS = 3, 6
_MANY_FEATURES = 3
_MOST_UNREADABLE = 0.2
_VOTERS = 200
"""Whether a column holds sentences is decided by one cell from each of this many people."""
_MOST_NUMERIC_CLASSES = 100

RowTask = TableTask | TextTask | TokenTask


@dataclass(frozen=True)
class Layout:
    """The tables' column of texts, if they have one."""

    text: str | None


@dataclass(frozen=True)
class Texts(Samples):
    """Decodes texts: to a frozen encoder's embeddings, or to tokens for one that is fine-tuned."""

    texts: Sequence[str]
    reading: Reading
    earlier: NDArray[Any] | None = None

    are_independent = True

    def task_for(self, rows: Index, size: int | None, frames: int) -> TextTask | TokenTask:
        (encoder, is_tuned), most = encoder_of(self.reading.choices), self.reading.choices.tokens
        prefix = self.reading.choices.prefix
        prefix = prefix_of(encoder) if prefix == "auto" else prefix
        return TokenTask(encoder, most, prefix) if is_tuned else TextTask.of(encoder, most, prefix)

    @property
    def are_reusable(self) -> bool:
        _, is_tuned = encoder_of(self.reading.choices)
        return not is_tuned

    def reusing(self, earlier: Reusable) -> "Texts":
        return replace(self, earlier=earlier.inputs)

    def contents(self, rows: Index) -> list[bytes]:
        texts = (standard_spelling(self.texts[row]) for row in rows.tolist())
        return [hashlib.sha256(text.encode(errors="backslashreplace")).digest() for text in texts]

    def decode(self, rows: Index, size: int | None, frames: int) -> Decoded:
        (encoder, is_tuned), most = encoder_of(self.reading.choices), self.reading.choices.tokens
        texts, task = [self.texts[row] for row in rows.tolist()], self.task_for(rows, size, frames)
        tokens, account = tokenise(texts, encoder, most, task.prefix), Account()
        ask_about_language(texts, tokens, task, account)
        if task.prefix:
            account.note(f"Each text gets the prefix {task.prefix!r}.")
        account.note(f"The encoder is {encoder}, and is {'fine-tuned' if is_tuned else 'frozen'}.")
        if cut := sum(len(text) >= most for text in tokens):
            account.note(f"{cut:,} texts reach data.tokens={most}, and are cut there.")
        stored = (
            task.store(tokens, self.earlier) if isinstance(task, TextTask) else task.store(tokens)
        )
        return Decoded(task, stored, rows, [], account)


def ask_about_language(
    texts: Sequence[str], tokens: Tokens, task: TextTask | TokenTask, account: Account
) -> None:
    """Ask for another encoder if this one cannot read many of the texts."""
    if (share := unreadable_share(texts, tokens, task.encoder, task.prefix)) > _MOST_UNREADABLE:
        key = "model.name" if isinstance(task, TokenTask) else "model.weights"
        account.ask(
            "language",
            f"{task.encoder} cannot read the language of {share:.0%} of the texts.",
            {
                f"{key}={MULTILINGUAL_ENCODER}": "a multilingual encoder",
                "accept=language": "keep it",
            },
        )


def labelled(sheets: Sequence[Sheet], choices: Choices) -> list[Sheet]:
    """Return the tables that have labels and a row, but no mere list of ids and labels."""
    roles = [_roles(sheet, choices) for sheet in sheets]
    found = [
        (sheet, by_role)
        for sheet, by_role in zip(sheets, roles, strict=True)
        if "label" in by_role and len(sheet.header) > 1 and sheet.rows
    ]
    full = [
        sheet
        for sheet, by_role in found
        if "text" in by_role or feature_columns(sheet.header, by_role.values(), choices)
    ]
    return full or [sheet for sheet, _ in found]


def read_tables(sheets: Sequence[Sheet], layout: Layout, reading: Reading) -> Source:
    """Pool the rows of tables. Where there are several, their names may give clients and splits."""
    listings = [_listing(sheet, layout, reading) for sheet in sheets]
    for listing in listings if len(listings) > 1 else ():
        if "test" in listing.sheet.name.lower() and set(listing.cells["label"]) == {"-1"}:
            listing.cells["label"] = [""] * len(listing.sheet.rows)
    for role, values in roles_in_names([sheet.name for sheet in sheets]).items():
        origin = f"the tables' names ({list_some(sorted(set(values)), 3)})"
        for listing, value in zip(listings, values, strict=True):
            if role == "client" and len(set(listing.cells.get(role, ()))) > 1:
                listing.ask_about_client("differs within a table that is named for one", reading)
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


def encoder_of(choices: Choices) -> tuple[str, bool]:
    """Return the encoder's name, and whether it is fine-tuned."""
    model = choices.model
    if model.tokeniser:
        return model.tokeniser, True
    is_tuned = model.name.startswith(HUB)
    return (model.name if is_tuned else model.weights or DEFAULT_ENCODER), is_tuned


def text_column(sheet: Sheet, reading: Reading) -> str | None:
    """Return the column of texts, unless the rows are to be read as numbers and categories."""
    choices, by_role = reading.choices, _roles(sheet, reading.choices)
    if choices.task == "table" or declared_columns(choices, "text"):
        return None if choices.task == "table" else declared_columns(choices, "text")[-1]
    free = feature_columns(sheet.header, by_role.values(), choices)
    coded = {*declared_columns(choices, "categorical", free)}
    free = [name for name in free if name not in coded]
    people = sheet.people(choices)[:_VOTERS]
    worded = [name for name in free if _holds_sentences(sheet.column(name), people)]
    called = [name for name in free if _TEXT_NAME.fullmatch(plain_name(name))]
    fitting = [name for name in worded if name in called] or worded
    if not fitting and (choices.task == "text" or len(free) == 1):
        fitting = called
    if not fitting and choices.task == "auto":
        return None
    answers = {as_role("text", name): f"classify the texts in `{name}`" for name in fitting}
    answers["task=table"] = "classify by the other columns"
    is_called, is_wide = bool({*fitting} & {*called}), len(free) - len(worded) >= _MANY_FEATURES
    if not fitting:
        raise BadInput(
            f"The texts of {sheet.file} could be in {list_some(free, 10)}. Say which with "
            "data.columns=text:NAME, or set data.task=table."
        )
    is_table = is_wide and choices.task == "auto"
    is_unclear = choices.task == "auto" and len(free) > 1 and is_called == is_wide
    if is_unclear or (len(fitting) > 1 and not is_table):
        question = f"{sheet.name} has texts in {list_some(fitting, 10)}, beside other columns."
        reading.account.ask("task", question, answers)
    return None if is_table else fitting[0]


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
