"""Reading the rows or the texts that a model is to classify."""

from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from fu_flower.data import features, tables, texts
from fu_flower.data.columns import roles
from fu_flower.data.ids import row_ids, unique_ids
from fu_flower.data.reading import Reading
from fu_flower.data.sheets import Sheet, read_sheets, text_of
from fu_flower.data.tree import Tree
from fu_flower.tasks.table import TableTask
from fu_flower.tasks.text import TextTask, TokenTask, tokenise
from fu_flower.utils.errors import BadInput

RowTask = TableTask | TextTask | TokenTask


def read_rows(file: Path, task: RowTask, reading: Reading) -> tuple[list[str], NDArray[Any]]:
    """Return the id and the stored form of each row of a table, or of each line of a `.txt` file.

    Raises:
        BadInput: The file cannot be read, has no row, or lacks a column that the model takes.
    """
    if not file.is_file():
        raise BadInput(f"There is no file {file}. Check the path.")
    if file.suffix.lower() == ".txt" and not isinstance(task, TableTask):
        lines = text_of(file.read_bytes(), file.name, reading).removesuffix("\n").split("\n")
        sheets = [Sheet(file, file.name, ["text"], [[line] for line in lines], range(len(lines)))]
    else:
        sheets = read_sheets(Tree(file), file, reading)
    if not (sheet := max(sheets, key=lambda own: len(own.rows))).rows:
        raise BadInput(
            f"{file} has no row to classify. Give it a header, and a row for each sample."
        )
    if sum(bool(own.rows) for own in sheets) > 1:
        reading.account.warn(f"Only the longest sheet, {sheet.name}, is classified.")
    ids = row_ids(sheet.name, len(sheet.rows))
    if id_name := roles(sheet.header, reading.choices).get("id"):
        ids = unique_ids(sheet.column(id_name), ids)
    if isinstance(task, TableTask):
        return ids, features.encode(sheet, task.columns, reading)
    name = sheet.header[0] if len(sheet.header) == 1 else tables.text_column(sheet, reading)
    written = sheet.column(texts.column_like(sheet, name or "text"))
    return ids, task.store(tokenise(written, task.encoder, task.tokens))
