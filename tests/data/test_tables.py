"""However a table is saved, it gives the same rows, or a message that names the doubt."""

import csv
import math

import pytest
from support.tables import (
    HEADER,
    HOSPITALS,
    patients,
    reviews,
    save_csv,
    save_parquet,
    save_workbook,
)

import fu_flower
from fu_flower import BadInput
from fu_flower.data.load import load, locate
from fu_flower.data.readers import sheets
from fu_flower.data.readers.numbers import as_number
from fu_flower.data.reading import Choices
from fu_flower.data.selection import Selection

ROWS = patients(60)
ROLES = ("client:hospital", "group:patient")


def read(path, columns=ROLES, **choices):
    return load(Selection(str(path), choices=Choices(columns, **choices)))


def content(dataset):
    names = (
        column.values()
        for column in (dataset.metadata["client"], dataset.metadata["group"], dataset.labels)
    )
    return sorted(zip(*names, (row.tobytes() for row in dataset.inputs), strict=True))


def german(value):
    return f"{value:,.5f}".translate(str.maketrans(",.", ".,"))


def by_hospital():
    return {name: [row[1:] for row in ROWS if row[0] == name] for name in HOSPITALS}


def in_files(folder, pattern):
    for name, rows in by_hospital().items():
        save_csv(folder / "sites" / pattern.format(name), rows, HEADER[1:])
    return folder / "sites"


SAVED = {
    "Windows": lambda f: save_csv(f / "T.CSV", ROWS, encoding="cp1252"),
    "Excel's UTF-8": lambda f: save_csv(f / "t.csv", ROWS, encoding="utf-8-sig", missing="#N/A"),
    "Unicode text": lambda f: save_csv(f / "t.txt", ROWS, encoding="utf-16", delimiter="\t"),
    "German": lambda f: save_csv(
        f / "t.csv", ROWS, above="sep=;\r\n", delimiter=";", number=german
    ),
    "German with commas": lambda f: save_csv(f / "t.csv", ROWS, number=german),
    "thousands": lambda f: save_csv(f / "t.csv", ROWS, number="{:,.5f}".format),
    "exponents": lambda f: save_csv(f / "t.csv", ROWS, number="{:.12E}".format, missing="?"),
    "old Mac": lambda f: save_csv(f / "t.csv", ROWS, lineterminator="\r"),
    "R": lambda f: save_csv(
        f / "t.csv",
        [[n, *r] for n, r in enumerate(ROWS)],
        ["", *HEADER],
        missing="NA",
        quoting=csv.QUOTE_ALL,
    ),
    "a title": lambda f: save_csv(
        f / "t.csv", [*ROWS, [None] * 8], above="Study, 2026,,,,,,\n,,,,,,,\n"
    ),
    "reordered": lambda f: save_csv(
        f / "t.csv", [r[::-1] for r in ROWS[::-1]], [f" {n.upper()} " for n in HEADER[::-1]]
    ),
    "two joined": lambda f: save_csv(f / "t.csv", [*ROWS[:9], HEADER, *ROWS[9:]]),
    "Parquet": lambda f: save_parquet(f / "t.parquet", ROWS),
    "workbook": lambda f: save_workbook(
        f / "t.xlsx", {"Notes": [["Hello"]], "Data": [["Study"], [], HEADER, *ROWS]}
    ),
    "a sheet for each": lambda f: save_workbook(
        f / "t.xlsx", {n: [HEADER[1:], *rows] for n, rows in by_hospital().items()}
    ),
    "a file for each": lambda f: in_files(f, "{}.csv"),
    "a folder for each": lambda f: in_files(f, "{}/data.csv"),
}


@pytest.mark.parametrize("way", SAVED)
def test_each_way_of_saving_gives_the_same_rows(way, tmp_path):
    expected = read(save_csv(tmp_path / "plain" / "t.csv", ROWS))
    assert (len(expected), expected.task.categories) == (60, ("ward",))
    assert expected.task.columns == ("Age", "dose", "income", "smoker", "ward")
    assert expected.inputs[1, :4, 0].tolist() == pytest.approx(
        [ROWS[1][2], ROWS[1][4], ROWS[1][3], 0]
    )
    assert content(read(SAVED[way](tmp_path), ROLES["for each" in way :])) == content(expected)


@pytest.mark.parametrize(
    ("cell", "decimal", "value"),
    [
        ("1,234", ".", 1234),
        ("1,234", ",", 1.234),
        ("1.234", ",", 1234),
        ("1,5", ".", 1.5),
        ("12%", ".", 0.12),
        ("$1,200.50", ".", 1200.5),
        ("\u22123", ".", -3),
        ("1\u00a0234,5", ",", 1234.5),
        (".5", ".", 0.5),
        ("TRUE", ".", 1),
        ("1.2.3", ".", None),
        ("e5", ".", None),
        ("-", ".", None),
        ("1_0", ".", None),
    ],
)
def test_numbers(cell, decimal, value):
    assert as_number(cell, decimal) == (value if value is None else pytest.approx(value))


def test_the_obvious_needs_no_key(tmp_path, fu):
    path = save_csv(tmp_path / "t.csv", ROWS)
    status, text, warnings = fu("data", f"data.source={path}")
    assert (status, "60 rows" in text, "Clients: the column `hospital`" in text) == (0, True, True)
    assert ("Groups: the column `patient`" in text, "Warning" in warnings) == (True, False)
    summary = fu_flower.inspect_data({"data.source": in_files(tmp_path, "{}.csv")})
    assert [client["id"] for client in summary["clients"]] == list(HOSPITALS)
    assert summary["account"]["left_out"] == []
    texts = save_csv(tmp_path / "r.csv", reviews(), ["client", "what they said", "label"])
    assert locate(str(texts), Choices()).layout.text == "what they said"


@pytest.mark.parametrize(
    ("rows", "header", "message"),
    [
        ([[1, 2, 0]] * 5, [3, 4, 1], "has no header"),
        (ROWS, [*HEADER[:-1], "outcome"], "ward, outcome, and none for `label`"),
        ([[n % 7, math.sqrt(n)] for n in range(60)], ["a", "target"], "Only classes can be learnt"),
        ([[1, 2, 0], [1, 3, 1]], ["a", "A", "label"], "two columns `a`"),
        ([["gone", 3, 0], ["too", 4, 1]], ["image", "age", "label"], "No sample .* can be read"),
        ([], HEADER, "lists no sample"),
    ],
)
def test_refusals(rows, header, message, tmp_path):
    with pytest.raises(BadInput, match=message):
        read(save_csv(tmp_path / "t.csv", rows, header), ())


def test_a_table_is_no_manifest_by_request(tmp_path):
    with pytest.raises(BadInput, match="none for `image`"):
        read(save_csv(tmp_path / "t.csv", ROWS), task="image")


def test_tables_must_have_the_same_columns_and_a_bounded_size(tmp_path, monkeypatch):
    folder = in_files(tmp_path, "{}.csv")
    save_csv(folder / "west.csv", [row[1:] for row in ROWS], ["patient", "years", *HEADER[3:]])
    with pytest.raises(BadInput, match="ignore:age"):
        read(folder, ())
    monkeypatch.setattr(sheets, "MOST_CELLS", 50)
    with pytest.raises(BadInput, match="The limits are"):
        fu_flower.train(tmp_path / "run", {"data.source": folder})
    assert not (tmp_path / "run").exists()


def test_texts_keep_their_quotes_commas_and_line_breaks(tmp_path):
    rows = [["pos", f"Line {n}\nwith one, comma"] for n in range(9)] + [["neg", 'He said "no"']]
    path = save_csv(tmp_path / "t.csv", rows, ["label", "text"])
    assert list(locate(str(path), Choices()).read().samples.texts) == [text for _, text in rows]
    lines = ['"Great film, he said\t1', "It was so dull\t0", 'A nail of 5"\t0', "Fine by me\t1"]
    (tmp_path / "t.tsv").write_text("\n".join(["text\tlabel", *lines]))
    assert locate(str(tmp_path / "t.tsv"), Choices()).read().labels.values() == list("1001")
