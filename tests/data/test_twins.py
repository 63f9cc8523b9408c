"""Sources that differ in one person give everyone else the same bits, places and order."""

import csv
import hashlib
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import fu_flower
from fu_flower import BadInput
from fu_flower.data.client_dataset import divide_site
from fu_flower.data.load import conform, decode, load, locate, read_source
from fu_flower.data.selection import Selection, choose_rows
from fu_flower.data.simulated import divide, simulate
from fu_flower.data.splits import PARTS, is_by_name, splits_by_name
from fu_flower.models.architecture import InputSpec
from fu_flower.settings import validate
from fu_flower.tasks.base import shape_fields
from fu_flower.tasks.image import ImageTask
from fu_flower.tasks.pixels import to_pixels
from fu_flower.tasks.video import VideoTask
from tests.support.files import some_digits, write_folders, write_parquet

PIXELS, LABELS = some_digits(24)
PERSON = "407"


def people(count=60):
    draw = random.Random(0)
    return [
        {
            "client": ("north", "south", "west")[n % 3],
            "group": str(400 + n),
            "dose": f"{draw.randint(1, 9)},{draw.randint(100, 999)}",
            "age": str(20 + n % 7),
            "label": ("no", "Yes" if n % 4 == 1 else "yes")[n % 2],
        }
        for n in range(count)
        if str(400 + n) != PERSON
    ]


def stranger():
    """Return rows that change the decimal sign, a column's kind, and the classes."""
    row = {"client": "south", "group": PERSON, "dose": "2,5", "age": "old"}
    return [row | {"label": label} for label in ["yes"] * 9 + ["rare"]]


def save(path, rows, separator=","):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=separator)
        writer.writeheader()
        writer.writerows(rows)
    return path


def without(column, rows):
    return [{name: cell for name, cell in row.items() if name != column} for row in rows]


def settings_for(path, **values):
    values = {"source": str(path), "partition": "natural", "accept": "decimal"} | values
    return validate({f"data.{key}": value for key, value in values.items()})


def opened(path, **values):
    wanted = Selection.of(settings_for(path, **values))
    return read_source(wanted, locate(wanted.source, wanted.choices)), wanted


def decoded(path, erased=(), **values):
    """Return all samples under the decisions of those that stay, and the rows of those."""
    source, wanted = opened(path, **values)
    rows = np.arange(len(source.ids))
    dataset = decode(source, rows, wanted, np.setdiff1d(rows, erased))
    return dataset, np.flatnonzero(~np.isin(dataset.origins, erased))


def bits(dataset, rows):
    kept = dataset.take(rows)
    return kept.task, kept.inputs.tobytes(), kept.labels.values(), kept.contents.tolist()


def spec_of(dataset):
    return InputSpec(classes=tuple(dataset.labels.names), **shape_fields(dataset.task.shape))


@pytest.mark.parametrize(
    ("dropped", "values"),
    [("", {}), ("group", {})]
    + [("client", {"partition": kind, "clients": 3}) for kind in ("iid", "dirichlet", "disjoint")],
)
def test_a_person_changes_no_other_row(tmp_path, dropped, values):
    twin = stranger() + people()[::-1]
    sources = [
        (save(tmp_path / "without.csv", without(dropped, people())), []),
        (save(tmp_path / "with.csv", without(dropped, twin)), range(10)),
    ]
    seen = []
    for path, erased in sources:
        dataset, kept = decoded(path, erased, **values)
        clients = divide(dataset, settings_for(path, **values))
        places = {
            (client, part): bits(dataset, rows[np.isin(rows, kept)])
            for client, held in clients.items()
            for part, rows in held.rows.items()
        }
        seen.append((places, dataset.account.lines()))
    assert seen[0] == seen[1]
    assert len(dataset) == len(twin)

    before, _ = decoded(path, **values)
    assert (before.task.categories, dataset.task.categories) == (("age",), ())
    assert before.inputs.tobytes() != dataset.inputs.tobytes()
    for held, other in ((before, dataset), (dataset, before)):
        fitted = conform(held, spec_of(other))
        assert (fitted.task, len(fitted)) == (other.task, len(twin))


@pytest.mark.parametrize("kind", ["pathological", "domain-shards"])
def test_a_partition_that_deals_by_everyone_is_for_studies(tmp_path, kind):
    path = save(tmp_path / "a.csv", [row | {"domain": row["client"]} for row in people()])
    with pytest.raises(BadInput, match=r"data\.split=stratified"):
        simulate(settings_for(path, partition=kind))
    assert simulate(settings_for(path, partition=kind, split="stratified"))


def test_by_name_a_lower_concentration_still_gives_purer_clients(tmp_path):
    rows = [{"group": n, "age": n % 7, "label": n % 10} for n in range(2000)]

    def purity(alpha):
        path = save(tmp_path / "a.csv", rows)
        clients = simulate(settings_for(path, partition="dirichlet", concentration=alpha))
        counts = [np.bincount(held.labels("train")) for held in clients.values()]
        assert min(map(sum, counts)) > 0
        return sum(map(max, counts)) / sum(map(sum, counts))

    assert purity(0.01) > 0.5 > purity(1) > 0.2 > purity(100)


def test_one_persons_rows_choose_neither_the_separator_nor_the_task(tmp_path):
    rows = [row | {"dose": "1", "note": ""} for row in without("age", people())]
    notes = (f"a long story; on day; {n}; of; my; stay; here" for n in range(300))
    talker = [rows[0] | {"group": PERSON, "note": note} for note in notes]
    for n, row in enumerate(rows):
        row["note"] = "ab"[n % 2]
    path = save(tmp_path / "a.csv", talker + rows)
    path.write_text(path.read_text().replace("here", "here,", 5))
    dataset, kept = decoded(path, range(300))
    assert bits(dataset, kept) == bits(*decoded(save(tmp_path / "b.csv", rows)))


def test_one_persons_row_does_not_choose_the_one_hot_columns(tmp_path):
    paths = sorted(write_folders(tmp_path / "scans", PIXELS, LABELS).rglob("*.png"))
    rows = [
        {"path": path.relative_to(tmp_path), "f": n % 2, "m": 1 - n % 2, "age": 50}
        | {name: int(n % 3 == place) for place, name in enumerate("abc")}
        for n, path in enumerate(paths)
    ]
    assert opened(save(tmp_path / "list.csv", rows))[0].labels.names == ["a", "b", "c"]
    rows[0]["b"] = 1
    with pytest.raises(BadInput, match="line 2 does not have a single 1"):
        opened(save(tmp_path / "list.csv", rows))


def test_the_rows_that_stay_may_not_bear_out_a_guessed_encoding(tmp_path):
    path = save(tmp_path / "a.csv", [row | {"age": "cafe"} for row in people()])
    first, rest = path.read_bytes().split(b"cafe", 1)
    path.write_bytes(first + "café".encode("cp1252") + rest.replace(b"cafe", "café".encode()))
    source, rows = opened(path)[0], np.arange(len(people()))
    assert (source.is_read_alike(rows), source.is_read_alike(rows[1:])) == (True, False)


def test_a_table_with_other_columns_is_refused(tmp_path):
    whole, _ = decoded(save(tmp_path / "a.csv", people()))
    narrow, _ = decoded(save(tmp_path / "b.csv", without("age", people())))
    with pytest.raises(BadInput, match="differs from the others in the column `age`"):
        conform(narrow, spec_of(whole))


def test_large_colour_images_change_no_grey_one(tmp_path):
    alone = bits(*decoded(write_folders(tmp_path / "alone", PIXELS[:4], LABELS[:4])))
    folder = write_folders(tmp_path / "beside", PIXELS[:4], LABELS[:4])
    for n in range(5):
        Image.new("RGB", (40, 40), (200, n, 0)).save(folder / "0" / f"-{n}.png")
    dataset, kept = decoded(folder, range(5))
    assert (bits(dataset, kept), len(dataset)) == (alone, 9)
    assert decoded(folder)[0].task == ImageTask(3, 40)
    colour, _ = decoded(folder, **{"image-size": 16})
    assert bits(conform(colour, spec_of(dataset)), kept) == alone
    assert conform(dataset, spec_of(colour)).inputs.shape == (9, 16, 16, 3)


def deep_images(first):
    images = PIXELS.astype(np.int32) * 16
    images[0] = int(first)
    return list(zip(images, LABELS, strict=True))


@pytest.mark.parametrize("kind", ["array", "factory"])
def test_a_bright_image_changes_no_range(tmp_path, kind):
    seen = []
    for first in (0, 60_000, 10**6):
        source = f"{__name__}:deep_images({first})"
        if kind == "array":
            images = np.stack([image for image, _ in deep_images(first)])
            np.savez(source := tmp_path / f"{first}.npz", x=images, y=LABELS)
        seen.append(bits(*decoded(source, [0])))
    assert seen[0] == seen[1] == seen[2]


def test_a_file_has_one_content_in_every_layout(tmp_path):
    folder = write_folders(tmp_path / "folders", PIXELS, LABELS)
    expected = sorted(hashlib.sha256(f.read_bytes()).digest() for f in folder.rglob("*.png"))
    for path in (folder, write_parquet(tmp_path / "parquet", PIXELS, LABELS)):
        dataset = load(Selection.of(settings_for(path)))
        assert (dataset.contents.tolist(), dataset.are_unique) == (expected, True)
    source, _ = opened(folder)
    (folder / source.ids[0]).unlink()
    assert source.samples.contents(np.array([0])) == [b""]


def test_a_rows_content_survives_saving_again(tmp_path):
    first = {"id": "a", "Dose mg": "5", "ward": "A 1", "bmi": "", "x1": "0.1234567890123456789"}
    again = {"x1": "0,123456789012346", "bmi": "NA", "ward": " a  1", "dose_mg": "5,0", "id": "b"}
    paths = (
        save(tmp_path / "a.csv", [first | {"label": "y"}, first | {"bmi": "0", "label": "y"}]),
        save(tmp_path / "b.csv", [again | {"label": "n", "group": "7"}] * 2, ";"),
    )
    one, other = (opened(path)[0].samples for path in paths)
    same, different = one.contents(np.arange(2))
    assert other.contents(np.arange(2)) == [same, same] != [same, different]
    assert not one.are_unique


def test_an_id_keeps_its_split_when_another_row_takes_it_too(tmp_path):
    rows = [row | {"id": f"r{n}"} for n, row in enumerate(without("group", people()))]
    doubles = [row | {"age": "99"} for row in rows] + [rows[0] | {"id": ""}]
    seen = []
    for name, table in (("a.csv", rows), ("b.csv", rows + doubles)):
        dataset, kept = decoded(path := save(tmp_path / name, table), range(len(rows), len(table)))
        assert len(set(dataset.ids)) == len(table)
        seen.append(splits_by_name(dataset, kept, settings_for(path)))
    assert seen[0] == seen[1]
    assert set(seen[0]) == set(PARTS)


@pytest.mark.parametrize("split", ["by-name", "stratified"])
def test_samples_without_a_group_stand_alone(tmp_path, split):
    rows = [
        row | {"group": row["group"] * (n < 4), "split": "test" if n % 5 == 0 else "train"}
        for n, row in enumerate(people())
    ]
    path = save(tmp_path / "a.csv", rows)
    clients = simulate(settings_for(path, split=split, partition="iid", clients=2, public=3))
    for held in clients.values():
        groups = held.dataset.metadata["group"]
        assert all("" in groups.take(held.rows[part]).present() for part in ("train", "test"))
        assert len(held.dataset) == len(rows) - 3
        assert (held.read("test").origins % 5 == 0).all()


def test_a_subset_does_not_depend_on_the_order_of_rows(tmp_path):
    seen = []
    for name, table in (("a.csv", people()), ("b.csv", people()[::-1])):
        source, wanted = opened(save(tmp_path / name, table), limit=20, public=5)
        parts = (replace(wanted, part=part) for part in ("clients", "public"))
        chosen = (choose_rows(source, part) for part in parts)
        seen.append([set(source.metadata["group"].take(rows).values()) for rows in chosen])
    assert seen[0] == seen[1]
    assert (*map(len, seen[0]), len(set.union(*seen[0]))) == (20, 5, 25)


def test_a_client_that_draws_no_training_sample_is_named(tmp_path, caplog):
    path = save(tmp_path / "a.csv", [row | {"client": row["group"]} for row in people()])
    settings = settings_for(path)
    dataset = load(Selection.of(settings))
    splits = np.array(splits_by_name(dataset, np.arange(len(dataset)), settings))
    sizes = [len(held.rows["train"]) for held in simulate(settings).values()]
    assert sum(sizes) == (splits == "train").sum() < len(sizes) == len(dataset)
    assert "drew no training sample" in caplog.text
    with pytest.raises(BadInput, match="Client north drew no training sample"):
        divide_site("north", dataset.take(np.flatnonzero(splits == "test")), settings)


def test_a_run_whose_samples_all_draw_the_train_split_goes_through(tmp_path):
    path = save(tmp_path / "a.csv", people(12))
    values = {"data.source": str(path), "data.validation": 1e-6, "data.test": 1e-6}
    values |= {
        "runtime": "inline",
        "train.rounds": 1,
        "train.keep": "best",
        "data.decimal": "comma",
    }
    run = fu_flower.train(tmp_path / "run", values | {"forget.method": "retrain"}, progress=False)
    assert fu_flower.forget(run, groups="400", progress=False).model().is_finite()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, (False, False)),
        ({"data.source": "pacs", "data.partition": "domain"}, (False, False)),
        ({"data.source": "scans"}, (False, True)),
        ({"data.source": "scans", "data.partition": "domain"}, (True, True)),
        ({"data.source": "scans", "data.split": "stratified"}, (False, False)),
        ({"data.split": "by-name"}, (True, True)),
        ({"runtime": "hospitals"}, (True, True)),
    ],
)
def test_splits_go_by_name_wherever_the_data_may_be_personal(values, expected):
    assert tuple(is_by_name(validate(values), grouped) for grouped in (False, True)) == expected


@pytest.mark.parametrize(("channels", "stored"), [(1, 3), (3, 1)])
def test_a_network_takes_samples_of_a_neighbouring_form(channels, stored):
    image = Image.fromarray(np.stack([PIXELS[0], PIXELS[1], PIXELS[2]], axis=-1))
    held = to_pixels(image, 24, stored)
    fitting = to_pixels(Image.fromarray(held.squeeze()), 16, channels)
    for task, frames in ((ImageTask(channels, 16), ()), (VideoTask(channels, 16, 2), (2,))):
        got, expected = (
            task.preprocess({"image": torch.from_numpy(pixels).expand(1, *frames, -1, -1, -1)})
            for pixels in (held, fitting)
        )
        torch.testing.assert_close(got, expected, atol=0.03, rtol=0)
