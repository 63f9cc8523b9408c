import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.files import some_digits, write_folders, write_idx, write_mat, write_parquet

from fu_flower import BadInput
from fu_flower.data import named
from fu_flower.data.load import load
from fu_flower.data.selection import Selection
from fu_flower.settings.inputs import SOURCE_NAMES
from fu_flower.tasks.pixels import open_image


def read(path, **choices):
    return load(Selection(str(path), **choices))


def as_set(pixels, names):
    return sorted((image.tobytes(), str(name)) for image, name in zip(pixels, names, strict=True))


def labelled(dataset):
    return as_set(dataset.inputs, [dataset.labels.names[code] for code in dataset.labels.codes])


@pytest.mark.parametrize("write", [write_idx, write_mat, write_parquet, write_folders])
def test_every_layout_gives_the_same_images_and_labels(write, tmp_path):
    pixels, labels = some_digits(60)
    dataset = read(write(tmp_path / "my data, ü", pixels, labels))
    assert dataset.labels.names == list("0123456789")
    assert labelled(dataset) == as_set(pixels, labels)


def test_official_splits_are_pooled_and_an_unpacked_copy_counts_once(tmp_path):
    pixels, labels = some_digits(60)
    write_idx(tmp_path / "raw", pixels[:40], labels[:40])
    write_idx(tmp_path / "raw", pixels[40:], labels[40:], "t10k")
    for file in list((tmp_path / "raw").iterdir()):
        file.with_suffix("").write_bytes(gzip.decompress(file.read_bytes()))
    assert np.array_equal(read(tmp_path).inputs[..., 0], pixels)


def test_train_and_test_folders_and_litter_change_nothing(tmp_path):
    pixels, labels = some_digits(60)
    write_folders(tmp_path / "Train", pixels[:40], labels[:40])
    write_folders(tmp_path / "test", pixels[40:], labels[40:])
    write_folders(tmp_path / "Train" / ".ipynb_checkpoints", pixels[:3], labels[:3])
    for litter in ("Train/0/._0000.png", "Train/0/Thumbs.db", "Train/.DS_Store", "notes.txt"):
        (tmp_path / litter).write_text("litter")
    (tmp_path / "Train/0/0000.png").rename(tmp_path / "Train/0/A B.PNG")
    dataset = read(tmp_path)
    assert (labelled(dataset), dataset.domains, dataset.skipped) == (
        as_set(pixels, labels),
        None,
        [],
    )


def test_broken_images_are_named_skipped_and_counted(tmp_path, caplog):
    folder = write_folders(tmp_path, *some_digits(30))
    Image.effect_noise((64, 64), 50).save(cut := folder / "1" / "cut.jpg")
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    (folder / "2" / "empty.png").touch()
    for _ in ("decoded", "cached"):
        caplog.clear()
        assert len(read(folder)) == 30
        assert all(text in caplog.text for text in ("Skipped 2", "cut.jpg", "empty.png"))


def test_a_domain_that_lacks_a_class_keeps_the_common_numbering(tmp_path):
    pixels, _ = some_digits(3)
    for domain, classes in {"x": "abc", "y": "ac", "z": "abc"}.items():
        write_folders(tmp_path / domain, pixels[: len(classes)], list(classes))
    dataset = read(tmp_path)
    assert dataset.labels.codes[dataset.domains.codes == 1].tolist() == [0, 2]


def test_modes_depths_and_orientation_give_the_same_picture(tmp_path):
    upright = some_digits(1)[0][0]
    turned = Image.fromarray(upright).rotate(90)
    (exif := turned.getexif())[0x0112] = 6
    turned.save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(upright.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(upright).convert("RGBA").save(tmp_path / "alpha.png")
    Image.fromarray(upright).convert("P").save(tmp_path / "palette.bmp")
    Image.fromarray(upright).convert("CMYK").save(tmp_path / "print.tiff")
    for file in tmp_path.iterdir():
        assert np.array_equal(open_image(file).convert("L"), upright), file.name


def test_the_cache_follows_the_files(tmp_path):
    pixels, labels = some_digits(40)
    assert len(read(write_idx(tmp_path / "d", pixels, labels))) == 40
    assert len(read(write_idx(tmp_path / "d", pixels[:30], labels[:30]))) == 30
    shutil.rmtree(tmp_path / "d")
    with pytest.raises(BadInput, match="does not exist"):
        read(tmp_path / "d")


@pytest.mark.parametrize("write", [write_idx, write_mat, write_parquet])
def test_a_file_cut_short_is_named(write, tmp_path):
    file = sorted(write(tmp_path, *some_digits(40)).iterdir())[0]
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(BadInput, match=file.name):
        read(tmp_path)


def test_a_name_is_downloaded_once(tmp_path, monkeypatch):
    calls = []

    def download(repository, repo_type, allow_patterns):
        calls.append((repository, repo_type))
        write_parquet(
            tmp_path / "hub" / "plain_text",
            *some_digits(40),
            column="img",
            names=list("abcdefghij"),
        )
        return tmp_path / "hub"

    monkeypatch.setenv("FU_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert read("cifar10").labels.names == list("abcdefghij")
    assert len(read("cifar10", limit=20)) == 20
    assert calls == [("uoft-cs/cifar10", "dataset")]


def test_a_failed_download_gives_the_remedy(monkeypatch):
    def download(*arguments, **options):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    with pytest.raises(BadInput, match=r"no route.*local copy"):
        read("svhn")


def test_the_settings_know_every_name():
    assert set(SOURCE_NAMES) == {*named.EMBEDDED, *named.PUBLISHED}


@pytest.mark.parametrize(
    ("folder", "shape", "first"),
    [
        ("mnist", (28, 28, 1), "0"),
        ("svhn_sample", (32, 32, 3), "0"),
        ("cifar10", (32, 32, 3), "airplane"),
    ],
)
def test_real_data_by_path(real_data, folder, shape, first):
    dataset = read(real_data / folder, limit=300)
    assert dataset.inputs.shape == (300, *shape)
    assert (len(dataset.labels.names), dataset.labels.names[0]) == (10, first)


def test_fashion_mnist_from_the_system_package():
    if not Path(named.PUBLISHED["fashion-mnist"].installed).is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    dataset = read("fashion-mnist", limit=1000)
    assert np.bincount(dataset.labels.codes).tolist() == [100] * 10
    assert dataset.labels.names[9] == "Ankle boot"


def test_arrays_whose_labels_differ_in_shape_are_refused(tmp_path):
    images, labels = np.zeros((4, 16, 16), np.uint8), np.arange(4) % 2
    np.savez(tmp_path / "a.npz", x=images, y=labels)
    np.savez(tmp_path / "b.npz", x=images, y=np.eye(2)[labels])
    with pytest.raises(BadInput, match=r"\(4,\) in .*a.npz, and \(4, 2\) in .*b.npz. Save them"):
        load(Selection(str(tmp_path)))
