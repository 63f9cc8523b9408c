"""The reader for tables of image paths, as spreadsheets and scripts save them."""

import csv
import io
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fu_flower.data.columns import SPLITS, ColumnChoices, column, id_column, required_roles, roles
from fu_flower.data.ids import path_id, unique_ids
from fu_flower.data.images import samples_in
from fu_flower.data.source import Source
from fu_flower.data.tree import Tree
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import decode_text

SUFFIXES = (".csv", ".tsv")
_SEPARATORS = ",;\t|"
_LINES_TO_THE_HEADER = 50


@dataclass(frozen=True)
class Manifest:
    """Holds the files that one table or several list, their ids, and their other columns."""

    tree: Tree
    tables: list[Path]
    images: list[Path]
    ids: list[str]
    values: dict[str, list[str]]

    def source(self) -> Source:
        """Return the listed samples, undecoded."""
        columns = {role: column(role, own, self.tables[0]) for role, own in self.values.items()}
        samples = samples_in(self.tree, self.images)
        return Source.of(columns, samples, self.ids)


def is_manifest(tree: Tree, table: Path, named: ColumnChoices) -> bool:
    """Return whether a table has a column of images and one of labels."""
    return _layout(decode_text(tree.read(table)), named) is not None


def read_manifest(tree: Tree, tables: list[Path], named: ColumnChoices) -> Manifest:
    """Read one table, or several that are named for their splits."""
    if len(tables) > 1 and not all(table.stem.lower() in SPLITS for table in tables):
        raise BadInput(
            f"{tables[0]} and {tables[1]} both list images. Point data.source at one of them."
        )
    rows: dict[Path, dict[str, str]] = {}
    paths: dict[Path, str] = {}
    given_ids: dict[Path, str] = {}
    lie_apart = len({table.parent for table in tables}) > 1
    for table in tables:
        for line, row in _rows(tree, table, named):
            image = tree.find(table.parent, written := row.pop("image"))
            paths.setdefault(image, f"{path_id(tree.root, table)}:" * lie_apart + written)
            given_ids.setdefault(image, row.pop("id", ""))
            row = ({"split": table.stem} if len(tables) > 1 else {}) | row
            if rows.setdefault(image, row) != row:
                raise BadInput(
                    f"{table}, line {line}, lists {image} again, but differently. Keep one."
                )
    if not rows:
        raise BadInput(f"{tables[0]} lists no image. Add a row for each below its header.")
    if len({tuple(sorted(row)) for row in rows.values()}) > 1:
        raise BadInput(f"The tables beside {tables[0]} differ in their columns. Make them alike.")
    images = sorted(rows)
    values = {role: [rows[image][role] for image in images] for role in rows[images[0]]}
    ids = unique_ids([given_ids[image] for image in images], [paths[image] for image in images])
    return Manifest(tree, tables, images, ids, values)


def _rows(tree: Tree, table: Path, named: ColumnChoices) -> list[tuple[int, dict[str, str]]]:
    text = decode_text(tree.read(table))
    if (layout := _layout(text, named)) is None:
        headers = (row for separator in _SEPARATORS for row in _head(text, separator)[:3])
        required_roles(max(headers, key=len, default=[]), named, table)
        raise BadInput(f"{table} has no header. Begin it with the line path,label.")
    reader = csv.reader(io.StringIO(text), delimiter=layout[0], skipinitialspace=True)
    try:
        header = next(islice(reader, layout[1], None))
        lines = [(reader.line_num, row) for row in reader if any(map(str.strip, row))]
    except csv.Error as error:
        raise BadInput(f"{table}, line {reader.line_num}: {error}. Mend its quotes.") from error
    places = {role: header.index(n) for role, n in required_roles(header, named, table).items()}
    if id_name := id_column(header, named):
        places["id"] = header.index(id_name)
    rows = [
        (line, {role: "".join(row[at : at + 1]).strip() for role, at in places.items()})
        for line, row in lines
    ]
    used = [r for r in places if r in ("image", "label") or any(row[r] for _, row in rows)]
    for (line, row), (_, cells) in zip(rows, lines, strict=True):
        if any(map(str.strip, cells[len(header) :])):
            raise BadInput(
                f"{table}, line {line}, has more cells than the header. Put a value that holds "
                f"{layout[0]!r} in double quotes."
            )
        if empty := [role for role in used if not row[role] and role != "id"]:
            raise BadInput(
                f"{table}, line {line}, has no {empty[0]}. Fill it in, or remove the row."
            )
    return [(line, {role: row[role] for role in used}) for line, row in rows]


def _layout(text: str, named: ColumnChoices) -> tuple[str, int] | None:
    """Return the separator, and the number of rows above the header."""
    for separator in _SEPARATORS:
        for position, row in enumerate(_head(text, separator)):
            if {"image", "label"} <= roles(row, named).keys():
                return separator, position
    return None


def _head(text: str, separator: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        return list(islice(reader, _LINES_TO_THE_HEADER))
    except csv.Error:
        return []
