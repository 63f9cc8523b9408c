"""`fu predict` on folders, and its CSV."""

import csv
import json
import os
from pathlib import Path

import pytest
from support import internals
from support.files import some_digits, write_folders

import fu_flower


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    internals.replace(monkeypatch, "samples predicted at once", 4)
    pixels, labels = some_digits(9)
    write_folders(Path("=new, 猫/deep"), pixels, labels % 2)
    for name in ("broken.png", "notes.txt", ".DS_Store"):
        Path("=new, 猫", name).write_text("no image")
    return Path("=new, 猫")


def test_a_folder_gives_what_its_files_give_and_names_the_unreadable(fu, trained_once, folder):
    status, out, error = fu("predict", trained_once, folder, "--client", 0, "--json")
    files, answers = sorted(folder.glob("deep/*/*")), json.loads(out)
    singly = [fu_flower.predict(trained_once, file, 0)[0] for file in files]
    close = [
        row | {key: pytest.approx(row[key], rel=1e-4) for key in ("probability", "probabilities")}
        for row in singly
    ]
    assert (status, answers) == (0, close)
    assert all(text in error for text in ("broken.png", "notes.txt", "Skipped 2 of 11"))
    assert ".DS_Store" not in error
    assert fu("predict", trained_once, folder, folder / "broken.png")[0] == 2


def test_the_csv_holds_the_predictions_as_text(fu, trained_once, folder):
    answers, to = fu_flower.predict(trained_once, folder), folder / "out.csv"
    for _ in range(2):
        status, out, error = fu("predict", trained_once, folder, "--csv", to)
    assert (status, "9 in all" in out, "out.csv" in error) == (0, True, False)
    with to.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC))
    assert rows == [
        {"image": f"'{row['image']}", "label": row["label"], "probability": row["probability"]}
        | {f"p({name})": share for name, share in row["probabilities"].items()}
        for row in answers
    ]


def test_odd_names_stay_text(fu, trained_once, folder):
    next(folder.glob("deep/*/*")).rename(folder / os.fsdecode(b"\xff\x1b[31m[b].png"))
    (folder / "\x1b[2J.png").touch()
    status, out, error = fu("predict", trained_once, folder)
    assert (status, "[31m[b].png" in out, "\x1b" in out + error) == (0, True, False)
    assert fu("predict", trained_once, folder, "--csv", "out.csv")[0] == 0


def test_bad_input_overwrites_nothing(fu, trained_once, folder):
    first, second, *_ = folder.glob("deep/*/*")
    before = first.read_bytes()
    status, _, error = fu("predict", trained_once, "--csv", first, second)
    assert (status, "predictions.csv" in error, first.read_bytes()) == (2, True, before)
    assert fu("predict", trained_once, second, "--csv", first / "out.csv")[0] == 2
    (other := Path("other")).mkdir()
    assert "holds no files" in fu("predict", trained_once, other)[2]
    (other / "a.txt").touch()
    status, _, error = fu("predict", trained_once, other, "--csv", "out.csv")
    assert (status, "None of the files" in error, Path("out.csv").exists()) == (2, True, False)
