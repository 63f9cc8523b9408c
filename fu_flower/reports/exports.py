"""Exports tables as CSV and LaTeX, in which users' names stay plain text."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

from fu_flower.reports.blocks import Cell, Number, Table
from fu_flower.reports.text import printable

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_ROWS_ON_A_PAGE = 40
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "−": "$-$",
        "±": r"$\pm$",
        "–": r"\textendash{}",
        "\ufffd": "?",
    }
)


def as_csv(table: Table) -> str:
    """Return a table as CSV, with its numbers in full.

    Text that a spreadsheet would run as a formula gets a `'` in front.
    """
    return "".join(map(csv_line, (table.columns, *table.rows)))


def csv_line(cells: Iterable[Any]) -> str:
    """Return one row as a line of CSV."""
    row = [cell if isinstance(cell, float) else _csv_cell(cell) for cell in cells]
    csv.writer(file := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC).writerow(row)
    return file.getvalue()


def as_latex(table: Table) -> str:
    """Return a table as a LaTeX `tabular`, or as a `longtable` if it is longer than a page."""
    long = len(table.rows) > _ROWS_ON_A_PAGE
    environment = "longtable" if long else "tabular"
    head, *body = (
        " & ".join(_latex_cell(cell) for cell in row) + r" \\"
        for row in (table.columns, *table.rows)
    )
    alignment = "".join("r" if numeric else "l" for numeric in table.numeric)
    lines = [
        f"% {_latex_cell(table.title)}",
        f"% Needs \\usepackage{{booktabs{',longtable' * long}}}",
        f"\\begin{{{environment}}}{{{alignment}}}",
        r"\toprule",
        head,
        r"\midrule" + r" \endhead" * long,
        *body,
        r"\bottomrule",
        f"\\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def _csv_cell(cell: Cell) -> str | float | None:
    if isinstance(cell, Number):
        return cell.value
    return "'" * bool(_FORMULA.match(cell)) + printable(cell)


def _latex_cell(cell: Cell) -> str:
    line = " ".join(printable(str(cell)).split())
    return re.sub("-(?=-)", "-{}", line.translate(_LATEX))
