"""A reader takes the one clear reading, or stops with a setting for each of several."""

import json
import random
import re
import shlex
import shutil

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from support.files import some_digits, write_folders, write_parquet
from support.tables import save_csv, save_encoder, save_parquet, save_workbook

import fu_flower
from fu_flower import BadInput
from fu_flower.data.agreement import agreed_classes, other_kinds
from fu_flower.data.reading import Account
from fu_flower.data.simulated import simulate
from fu_flower.settings import split_arguments, validate
from fu_flower.tasks.table import TableTask
from fu_flower.tasks.text import prefix_of

pytestmark = pytest.mark.light

HEADER = ["hospital", "patient", "dose", "ward", "label"]
ROWS = [
    [("north", "south")[n % 2], f"P{n // 4 * 2 + n % 2}", n * 37 % 50 / 4, "ab c"[n % 3 :], label]
    for n in range(80)
    for label in [("ill", "well")[n * 37 % 50 < 25]]
]
PIXELS, _ = some_digits(24)
QUICK = {"runtime": "inline", "train.rounds": 1, "forget.method": "retrain"}


def read(path, *words):
    values = {"data.source": str(path), "data.partition": "natural"} | split_arguments(words)[1]
    return next(iter(simulate(validate(values)).values())).dataset


def questions(path, *words):
    """Return the answers that a refusal prints for each of its questions."""
    with pytest.raises(BadInput, match="can be read in several ways") as caught:
        read(path, *words)
    blocks = re.split(r"\n\d+\. ", str(caught.value))[1:]
    settings = ([line.strip().split("   ")[0] for line in b.split("\n")[1:]] for b in blocks)
    return [[shlex.split(setting)[0] for setting in own] for own in settings]


def with_column(folder, name, cell):
    rows = [[*row, cell(n, row)] for n, row in enumerate(ROWS)]
    return save_csv(folder / "t.csv", rows, [*HEADER, name])


def content(dataset):
    columns = dataset.metadata["client"], dataset.metadata["group"], dataset.labels
    names = (column.values() for column in columns)
    return sorted(zip(*names, (row.tobytes() for row in dataset.inputs), strict=True))


@pytest.mark.parametrize(
    ("name", "cell", "answers"),
    [
        ("outcome", lambda n, r: r[-1] == "ill", ["ignore:outcome", "feature:outcome"]),
        (
            "CRP, mg",
            lambda n, r: "<5" if n == 3 else n % 9,
            ["number:CRP mg", "categorical:CRP mg"],
        ),
        ("code", lambda n, r: f"{n % 5 * 60:04}", ["number:code", "categorical:code"]),
        ("class", lambda n, r: n % 4, ["label:label", "label:class"]),
        ("mrn", lambda n, r: n // 8, ["group:patient", "group:mrn"]),
        ("site", lambda n, r: "xy"[n % 3 > 0], ["client:hospital", "client:site"]),
    ],
)
def test_each_answer_settles_a_doubtful_column(name, cell, answers, tmp_path):
    path = with_column(tmp_path, name, cell)
    assert questions(path) == [[f"data.columns={answer}" for answer in answers]]
    for answer in answers:
        assert len(read(path, f"data.columns={answer}")) == 80


def test_all_questions_come_at_once_and_their_answers_add_up(tmp_path, fu):
    rows = [[*row, "<5" if n == 3 else n % 9, f"{n % 7 + 1},250"] for n, row in enumerate(ROWS)]
    rows[0][0], rows[1][4] = "north.", "unknown"
    rows = [[*row[:2], int(4 * row[2]), *row[3:]] for row in rows]
    path = save_csv(tmp_path / "t.csv", rows, [*HEADER, "crp", "weight"])
    asked = questions(path, "data.columns=ignore:ward")
    assert sorted(answers[0] for answers in asked) == [
        "data.alike=merge",
        "data.columns=ignore:ward,number:crp",
        "data.decimal=comma",
        "data.missing=usual,unknown",
    ]
    dataset = read(path, *(answers[0] for answers in asked))
    assert (len(dataset), dataset.metadata["client"].names) == (79, ["north", "south"])
    crp, _, weight = dataset.inputs[dataset.origins == 3, :, 0][0]
    assert (crp, weight) == (5, 4.25)
    status, _, said = fu("train", "--out", tmp_path / "run", f"data.source={path}")
    assert (status, "4. " in said, (tmp_path / "run" / "run.json").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("patient_nbr", lambda n, r: n * 7919 % 1000),
        ("serial", lambda n, r: n),
        ("seen", lambda n, r: f"2026-01-0{n % 3 + 1}"),
        ("seen", lambda n, r: ["13 March 2026", "Mar 14, 2026", "15-Mar-26"][n % 3]),
        ("name", lambda n, r: f"Person{n}x" * (n % 2)),
        ("ticket", lambda n, r: n * 7919 % 1000 if n % 4 else f"XK {n}"),
    ],
)
def test_an_id_is_never_a_feature_and_no_prediction_needs_it(name, cell, tmp_path):
    path = with_column(tmp_path, name, cell)
    values = {"data.source": path, "data.columns": "group:patient"} | QUICK
    run = fu_flower.train(tmp_path / "run", values, progress=False)
    found, without = (
        [row["probabilities"] for row in fu_flower.predict(run, file)]
        for file in (path, save_csv(tmp_path / "new.csv", ROWS, HEADER))
    )
    assert found == without


def test_spellings_of_a_category_are_one_but_codes_keep_their_zeros(tmp_path):
    cells = ["Non-smoker", "non smoker.", "A+", "A-", "0213", "213", "213.0", "1-2"]
    path = with_column(tmp_path, "a", lambda n, row: cells[n % 8])
    dataset = read(path, "data.columns=categorical:a")
    codes = dataset.inputs[np.argsort(dataset.origins)[:8], 0, 1].tolist()
    assert [codes.index(code) for code in codes] == [0, 0, 2, 3, 4, 5, 5, 7]


def test_sites_agree_on_classes_and_columns():
    lists, settings = [["Ill", "well"], ["ill", "well."]], validate({})
    assert len(agreed_classes(lists, {}, validate({"data.alike": "merge"}))) == 2
    assert len(agreed_classes(lists, {}, validate({"data.alike": "apart"}))) == 3
    kinds = {"north": {"Stage": "numbers"}, "south": {"stage": "categories"}, "west": {}}
    with pytest.raises(BadInput, match=r"(?s)numbers for north and categories for south.*'well\.'"):
        agreed_classes(lists, kinds, settings)
    newcomer = Account(kinds={"Stage": "categories"})
    assert len(other_kinds(newcomer, TableTask(("stage",)))) == 1
    assert other_kinds(newcomer, TableTask(("stage",), ("stage",))) == []


def test_a_later_doubt_holds_up_no_request(tmp_path, caplog):
    path = with_column(tmp_path, "crp", lambda n, row: n % 9)
    run = fu_flower.train(tmp_path / "run", {"data.source": path} | QUICK, progress=False)
    with_column(tmp_path, "crp", lambda n, row: "<5" if n == 70 else n % 9)
    fu_flower.forget(run, groups="P3", progress=False)
    assert "cells of `crp` are no numbers" in caplog.text


def office_workbook(path, rows=ROWS):
    """Write a workbook with merged cells, a padded format, a total and a hidden copy."""
    book, rows = openpyxl.Workbook(), sorted(rows, key=lambda row: row[0])
    (sheet := book.active).append(["Study of 2026"])
    for row in [HEADER, *rows, ["Total", None, sum(row[2] for row in rows)]]:
        sheet.append(row)
    book.copy_worksheet(sheet).sheet_state = "hidden"
    for cells in ("A1:E1", "A3:A42", "A43:A82"):
        sheet.merge_cells(cells)
    for (cell,) in sheet["B3:B82"]:
        cell.number_format = "00000"
    book.save(path)
    return path


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    numbered = [[row[0], int(row[1][1:]), *row[2:]] for row in ROWS]
    padded = [[row[0], f"{row[1]:05}", *row[2:]] for row in numbered]
    dataset = read(office_workbook(tmp_path / "t.xlsx", numbered))
    assert content(dataset) == content(read(save_csv(tmp_path / "t.csv", padded, HEADER)))
    assert "hidden sheet" in " ".join(dataset.account.lines())
    rows = [[*HEADER, "bmi"], *([*row, "=C2*2"] for row in ROWS)]
    assert questions(save_workbook(tmp_path / "f.xlsx", {"a": rows})) == [
        ["data.columns=ignore:bmi"]
    ]


def test_a_category_called_total_is_no_total(tmp_path):
    rows = [[("total", "partial")[n % 2 == 0], n % 7, n % 3 or None, n % 4] for n in range(80)]
    path = save_csv(tmp_path / "t.csv", rows, ["knee", "a", "b", "label"])
    assert len(read(path, "data.partition=iid")) == 80


def test_a_prediction_reads_every_sheet_keeps_ids_and_asks(tmp_path, fu):
    values = {"data.source": save_csv(tmp_path / "t.csv", ROWS, HEADER)} | QUICK
    run = fu_flower.train(tmp_path / "run", values, progress=False)
    total = ["Total", None, sum(row[2] for row in ROWS[:9])]
    sheets = {"a": [HEADER, *ROWS[:9], total], "notes": [["a"], ["b"]], "b": [HEADER, *ROWS[9:]]}
    found = fu_flower.predict(run, save_workbook(tmp_path / "t.xlsx", sheets))
    assert [row["ids"]["patient"] for row in found] == [row[1] for row in ROWS]
    assert [sum(row["probabilities"].values()) for row in found] == pytest.approx([1] * 80)
    vague = save_csv(tmp_path / "v.csv", [["north", "=P1", "about 4.87", "c"]], HEADER[:4])
    status, _, said = fu("predict", run.path, vague)
    assert (status, "'about 4.87' in v.csv line 2" in said) == (2, True)
    assert fu("predict", run.path, vague, "data.accept=texts", "--csv", tmp_path / "p.csv")[0] == 0
    header, line = (tmp_path / "p.csv").read_text().splitlines()
    assert header.endswith('"probability","p(ill)","p(well)","hospital","patient"')
    assert line.endswith('"north","\'=P1"')


def test_a_prediction_reads_images_in_any_container(tmp_path):
    labels = ["a", "b"] * 12
    write_folders(tmp_path / "in", PIXELS, labels)
    values = {"data.source": tmp_path / "in", "data.partition": "iid", "data.clients": 2} | QUICK
    run = fu_flower.train(tmp_path / "run", values, progress=False)
    files = sorted((tmp_path / "in").rglob("*.png"))
    rows = [[file.relative_to(tmp_path), f"P{n}"] for n, file in enumerate(files)]
    np.savez(tmp_path / "x.npz", x=PIXELS)
    write_parquet(tmp_path / "hub", PIXELS, labels)
    paths = [
        "in",
        "x.npz",
        "hub",
        shutil.make_archive(tmp_path / "z", "zip", tmp_path / "in"),
    ]
    paths.append(save_csv(tmp_path / "m.csv", rows, ["file", "patient"]))
    first, *others = (
        sorted(row["probability"] for row in fu_flower.predict(run, tmp_path / path))
        for path in paths
    )
    assert others == [pytest.approx(first, abs=1e-6)] * 4


def test_a_competitions_folder_and_parquets_types(tmp_path):
    save_csv(tmp_path / "a/train.csv", [[n, *row] for n, row in enumerate(ROWS)], ["id", *HEADER])
    save_csv(tmp_path / "a/test.csv", [row[:4] for row in ROWS], HEADER[:4])
    save_csv(tmp_path / "a/sample_submission.csv", [[1, "ill"]], ["id", "label"])
    expected = content(read(tmp_path / "a"))
    table = pq.read_table(save_parquet(tmp_path / "t.parquet", ROWS, HEADER))
    times = pa.array([1_700_000_000_000_000_001 + n for n in range(80)], pa.timestamp("ns"))
    table = table.append_column("z1", times).append_column("z2", pa.array(map(bytes, range(80))))
    (tmp_path / "b").mkdir()
    pq.write_table(table, tmp_path / "b/train.parquet")
    pq.write_table(table.set_column(4, "label", pa.array([-1] * 80)), tmp_path / "b/test.parquet")
    dataset = read(tmp_path / "b")
    assert (len(expected), len(dataset), dataset.labels.names) == (80, 80, ["ill", "well"])
    assert dataset.task.unused == ("z1", "z2")


def test_a_table_beside_folders_gives_the_people_and_the_sites(tmp_path):
    write_folders(tmp_path, PIXELS, ["a", "b"] * 12)
    files = sorted(tmp_path.rglob("*.png"))
    rows = [[f.relative_to(tmp_path), f"P{n // 2}", "xy"[n // 2 % 2]] for n, f in enumerate(files)]
    save_csv(tmp_path / "t.csv", rows, ["file", "patient_id", "hospital"])
    seen = fu_flower.inspect_data({"data.source": tmp_path})
    assert ([client["id"] for client in seen["clients"]], seen["classes"]) == ([*"xy"], [*"ab"])
    assert len(read(tmp_path).metadata["group"].names) == 12


def test_a_split_without_classes_gives_none(tmp_path):
    for n, image in enumerate(PIXELS):
        folder = ("train/n01", "train/n02", "val", "test")[n % 4]
        (tmp_path / folder / "images").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / folder / "images" / f"{n}.png")
    assert read(tmp_path, "data.partition=iid", "data.clients=2").labels.names == ["n01", "n02"]


def test_text_that_the_encoder_cannot_read_is_refused(tmp_path):
    rows = [["ns"[n % 2], "อาหารร้านนี้ดีมาก" + "ๆ" * n, "ab"[n % 3 > 0]] for n in range(60)]
    path = save_csv(tmp_path / "t.csv", rows, ["client", "text", "label"])
    ((better, _),) = questions(path, f"model.weights={save_encoder(tmp_path / 'e5-small')}")
    assert better.startswith("model.weights=hf://")
    assert "multilingual" in better
    names = ("hf://intfloat/e5-small-v2", "hf:///models/multilingual-e5-base/", "hf://a/bert")
    assert list(map(prefix_of, names)) == ["query: ", "query: ", ""]


def spelt(draw):
    """Return the header and the rows, as some office would write them."""
    header = [
        draw.choice(["hospital", "Site", "centre_name", "client", "Hospital ID"]),
        draw.choice(["patient", "Patient ID", "patient_nbr", "MRN", "subject", "group"]),
        *(draw.choice([name, name.upper(), f" {name.title()}"]) for name in HEADER[2:]),
    ]
    rows = [list(row) for row in ROWS]
    for row in draw.sample(rows, draw.choice([0, 5])):
        column = draw.choice([0, 3, 4])
        row[column] = draw.choice(["{}.", " {} ", "{}\u00a0"]).format(row[column])
    for row in draw.sample(rows, 5):
        row[3:] = [row[3].upper(), row[4].title()]
    draw.shuffle(rows)
    return header, rows


def saved(folder, header, rows, draw):
    """Write the rows in some format and layout, and return the path."""

    def in_json(path):
        lines = (json.dumps(dict(zip(header, row, strict=True))) for row in rows)
        path.write_text("\n".join(lines) + "\n")
        return path

    def by_site(path):
        for site in ("north", "south"):
            save_csv(path / f"{site}.csv", [r[1:] for r in rows if site in r[0]], header[1:])
        return path

    total = ["Total", None, sum(row[2] for row in rows), None, None]
    comma = {"delimiter": ";", "number": lambda number: str(number).replace(".", ",")}
    return draw.choice(
        [
            lambda: save_csv(folder / "t.csv", rows, header, draw.choice(["utf-8-sig", "utf-16"])),
            lambda: save_csv(folder / "t.csv", [*rows, total], header, above="Study\n\n", **comma),
            lambda: save_workbook(folder / "t.xlsx", {"a": [header, *rows, total]}),
            lambda: save_parquet(folder / "t.parquet", rows, header),
            lambda: in_json(folder / "t.jsonl"),
            lambda: by_site(folder / "sites"),
        ]
    )()


@pytest.mark.parametrize("seed", range(40))
def test_one_federation_in_many_forms(seed, tmp_path):
    expected = content(read(save_csv(tmp_path / "plain.csv", ROWS, HEADER)))
    path = saved(tmp_path, *spelt(draw := random.Random(seed)), draw)
    try:
        dataset = read(path)
    except BadInput:
        dataset = read(path, *(answers[0] for answers in questions(path)))
    assert content(dataset) == expected


def test_an_id_that_repeats_between_sites_can_be_named(tmp_path):
    for site, rows in (("north", ROWS[:40]), ("south", ROWS[40:])):
        numbered = [[max(n, 1), *row[2:]] for n, row in enumerate(rows)]
        save_csv(tmp_path / "sites" / f"{site}.csv", numbered, ["id", *HEADER[2:]])
    values = {"data.source": tmp_path / "sites"} | QUICK
    run = fu_flower.train(tmp_path / "run", values, progress=False)
    with pytest.raises(BadInput, match=r"north.*south.*--client"):
        fu_flower.forget(run, samples="17", progress=False)
    with pytest.raises(BadInput, match="its file and row"):
        fu_flower.forget(run, "north", samples="1", progress=False)
    (part,) = fu_flower.forget(run, "north", samples="17").record.requests[-1].parts
    assert (part.version.client, part.samples) == ("north", 1)
    assert len(fu_flower.forget(run, "south", samples="17").record.requests) == 2


def test_numbers_that_name_images_by_chance_make_no_manifest_unasked(tmp_path):
    path = with_column(tmp_path, "bed", lambda n, row: n * 7 % 80)
    Image.fromarray(PIXELS[0]).save(tmp_path / "0.png")
    assert read(path).task.name == "table"
    for n in range(80):
        Image.fromarray(PIXELS[n % 24]).save(tmp_path / f"{n}.png")
    (answers,) = questions(path)
    assert [read(path, answer).task.name for answer in answers] == ["image", "table"]
