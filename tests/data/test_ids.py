"""Every sample has a unique id, which does not depend on the other samples."""

import json
import os
import shutil

import numpy as np
import pytest
from support.files import some_digits, write_folders, write_idx, write_mat, write_parquet

from fu_flower.data import load as loading
from fu_flower.data.cache import decoded_folder
from fu_flower.data.load import load
from fu_flower.data.reading import Choices
from fu_flower.data.selection import Selection
from fu_flower.data.simulated import simulate
from fu_flower.settings import validate

PIXELS, LABELS = some_digits(30)


def by_id(source, columns=(), **wanted):
    """Return each sample's bytes by its id, having checked that no id is repeated."""
    dataset = load(Selection(str(source), **wanted, choices=Choices(columns)))
    samples = {name: row.tobytes() for name, row in zip(dataset.ids, dataset.inputs, strict=True)}
    assert len(samples) == len(dataset)
    return samples


def named(names):
    return {name: image.tobytes() for name, image in zip(names, PIXELS, strict=True)}


@pytest.fixture
def paths(tmp_path):
    write_folders(tmp_path / "images", PIXELS, LABELS)
    return [f"images/{label}/{row:04d}.png" for row, label in enumerate(LABELS)]


def manifest(folder, paths, ids=None):
    rows = [[path, path.split("/")[1]] for path in paths]
    if ids:
        rows = [[*row, given] for row, given in zip(rows, ids, strict=True)]
    header = ["path", "label", "ID"][: len(rows[0])]
    (folder / "list.csv").write_text("\n".join(map(",".join, [header, *rows])))
    return folder / "list.csv"


def test_a_file_keeps_its_path_as_id_when_others_come_and_go(tmp_path, paths):
    folder = tmp_path / "images"
    expected = named(path.removeprefix("images/") for path in paths)
    assert by_id(folder) == expected
    assert by_id(shutil.make_archive(tmp_path / "packed", "zip", folder)) == expected

    (folder / "0/0000.png").rename(folder / "3/0000 new.png")
    (folder / "1/0001.png").write_bytes(b"damaged")
    expected["3/0000 new.png"] = expected.pop("0/0000.png")
    del expected["1/0001.png"]
    assert by_id(folder) == expected
    assert by_id(folder, limit=12).items() < expected.items()


def test_a_name_that_is_not_utf_8_has_an_id(tmp_path, paths):
    (tmp_path / paths[0]).rename(tmp_path / os.fsdecode(b"images/0/caf\xe9.png"))
    assert by_id(tmp_path / "images")[r"0/caf\xe9.png"] == PIXELS[0].tobytes()


def test_a_manifest_gives_its_paths_or_its_id_column(tmp_path, paths):
    assert by_id(manifest(tmp_path, paths)) == named(paths)
    ids = [f"scan {row}" for row in range(30)]
    assert by_id(manifest(tmp_path, paths, ids)) == named(ids)
    fewer = by_id(manifest(tmp_path, paths[:4:-1], ids[:4:-1]))
    assert fewer == dict(list(named(ids).items())[5:])


def test_empty_and_ambiguous_ids_fall_back_to_paths(tmp_path, paths):
    ids = ["twice", "twice", "", paths[0], *map(str, range(4, 30))]
    listed_again = manifest(tmp_path, [*paths, paths[9]], [*ids, "another id"])
    assert by_id(listed_again) == named([*paths[:4], *ids[4:]])


def test_an_id_column_may_be_chosen_or_play_another_role(tmp_path, paths):
    table = manifest(tmp_path, paths, [f"p{row}" for row in range(30)])
    assert by_id(table, columns=("group:id",)) == named(paths)
    table.write_text(table.read_text().replace("ID", "accession"))
    assert by_id(table, columns=("id:accession",)) == named(f"p{row}" for row in range(30))


def write_npz(folder, pixels, labels, **others):
    folder.mkdir(exist_ok=True)
    np.savez(folder / "train.npz", x=pixels, y=labels, **others)
    return folder


@pytest.mark.parametrize(
    ("write", "array"),
    [
        (write_idx, "train-images-idx3-ubyte"),
        (write_mat, "train_32x32.mat"),
        (write_parquet, "train-00000.parquet"),
        (write_npz, "train.npz/x"),
    ],
)
def test_a_row_keeps_its_id_when_a_file_is_added_before_it(tmp_path, write, array):
    folder = write(tmp_path / "data", PIXELS, LABELS)
    expected = named(f"{array}:{row}" for row in range(30))
    assert by_id(folder) == expected

    for file in write(tmp_path / "more", PIXELS[::-3], LABELS[::-3]).iterdir():
        file.rename(folder / file.name.replace("train", "train+"))
    samples = by_id(folder)
    assert len(samples) == 40
    assert next(iter(samples)).startswith("train+")
    assert expected.items() < samples.items()


@pytest.mark.parametrize("write", [write_parquet, write_npz])
def test_arrays_may_have_an_id_column(tmp_path, write):
    samples = by_id(write(tmp_path / "data", PIXELS, LABELS, id=[7, 7, *range(102, 130)]))
    assert list(samples)[2:] == [str(number) for number in range(102, 130)]
    assert [name.rpartition(":")[2] for name in list(samples)[:2]] == ["0", "1"]


def test_an_id_array_of_another_length_is_ignored(tmp_path):
    assert "train.npz/x:29" in by_id(write_npz(tmp_path / "data", PIXELS, LABELS, id="study 4"))


def items():
    ids = [None, *(f"s{row}" for row in range(1, 30))]
    return [
        {"image": image, "label": label, "id": given}
        for image, label, given in zip(PIXELS, LABELS, ids, strict=True)
    ]


def test_a_factory_gives_its_ids_or_its_rows():
    reference = f"{__name__}:items"
    assert by_id(reference) == named([f"{reference}:0", *(f"s{row}" for row in range(1, 30))])


def test_each_split_names_its_own_samples():
    whole = by_id("digits")
    assert list(whole)[:2] == ["digits:0", "digits:1"]
    clients = simulate(validate({"data.limit": 90, "data.clients": 3}))
    samples = [
        (name, sample.tobytes())
        for data in clients.values()
        for part in data.rows
        for name, sample in zip(data.ids(part), data.read(part).inputs, strict=True)
    ]
    assert len(dict(samples)) == len(samples) == 90
    assert set(samples) < set(whole.items())


def test_a_warm_cache_gives_the_same_ids_and_one_without_ids_is_rebuilt(
    tmp_path, paths, monkeypatch
):
    folder = tmp_path / "images"
    cold = by_id(folder)
    with monkeypatch.context() as patch:
        patch.delattr(loading, "decode")
        assert list(by_id(folder).items()) == list(cold.items())

    (index,) = decoded_folder(str(folder)).rglob("index.json")
    stored = json.loads(index.read_text())
    index.write_text(json.dumps({k: stored[k] for k in ("columns", "marks", "origins", "skipped")}))
    assert list(by_id(folder).items()) == list(cold.items())
