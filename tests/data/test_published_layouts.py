"""Public data sets as they really come. Classes are taken from folders, and never from lists."""

import numpy as np
import pytest
from PIL import Image
from support.files import some_digits, write_parquet
from support.videos import counting, write_video

from fu_flower import BadInput
from fu_flower.data.load import load
from fu_flower.data.selection import Selection


def named(dataset):
    columns = filter(None, (dataset.domains, dataset.labels))
    return list(zip(*([c.names[code] for code in c.codes] for c in columns), strict=True))


@pytest.mark.parametrize(
    ("top", "lists", "first"),
    [("kfold", "{}_test_kfold.txt", 1), ("", "{}_train.txt", 0)],
    ids=["pacs", "domainnet"],
)
def test_domains_with_lists_beside_them(tmp_path, top, lists, first):
    held = [("painting", "cat"), ("painting", "t-shirt"), ("real", "cat"), ("real", "dog")]
    for number, (domain, label) in enumerate(held):
        (folder := tmp_path / top / domain / label).mkdir(parents=True)
        Image.new("RGB", (16, 16), (number, 0, 0)).save(folder / "1.png")
        with (listing := tmp_path / lists.format(domain)).open("a") as file:
            file.write(f"{domain}/{label}/1.png {first + number}\n")
    dataset = load(Selection(str(tmp_path)))
    assert (named(dataset), dataset.labels.names) == (held, ["cat", "dog", "t-shirt"])
    with pytest.raises(BadInput, match="none for `label`"):
        load(Selection(str(listing)))


def test_ucf_with_a_misspelt_name_and_its_lists(tmp_path):
    files = "Billiards/v_Billards_g01_c01.avi", "Diving/v_Diving_g01_c01.avi"
    for file in files:
        write_video(tmp_path / "UCF-101" / file, counting(2))
    (tmp_path / "lists").mkdir()
    lines = "".join(f"{file} {n}\r\n" for n, file in enumerate(files, start=1))
    (tmp_path / "lists" / "trainlist01.txt").write_bytes(lines.encode())
    dataset = load(Selection(str(tmp_path), size=16))
    assert named(dataset) == [("Billiards",), ("Diving",)]
    assert len(dataset.metadata["group"].present()) == 2


def test_a_domain_that_is_a_number(tmp_path):
    pixels, labels = some_digits(4)
    write_parquet(tmp_path, pixels, labels, domain=np.array([5, 0, 5, 0]))
    assert named(load(Selection(str(tmp_path)))) == [("5", "0"), ("0", "1"), ("5", "2"), ("0", "3")]
