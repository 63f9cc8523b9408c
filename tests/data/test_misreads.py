"""Images as they come are read rightly, or the doubt is named."""

import numpy as np
import pyarrow.parquet as pq
import pydicom
import pytest
import torch
from PIL import Image
from scipy.io import savemat
from support.files import some_digits, write_folders, write_parquet
from support.tables import save_csv, save_workbook

import fu_flower
from fu_flower import BadInput
from fu_flower.data.load import load
from fu_flower.data.named import PUBLISHED
from fu_flower.data.reading import Choices
from fu_flower.data.selection import Selection
from fu_flower.utils.importing import name_of

PIXELS, _ = some_digits(24)
LABELS = ["cat", "dog", "elk"] * 8


def read(path, *columns, **choices):
    return load(Selection(str(path), choices=Choices(columns, **choices)))


def account_of(dataset):
    answers = [f"data.{answer}" for q in dataset.account.questions for answer in q.answers]
    return " ".join([*dataset.account.warnings, *dataset.account.lines(), *answers])


def save(folder, name_of_image, pixels=PIXELS):
    for n, image in enumerate(pixels):
        (path := folder / name_of_image(n)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return folder


@pytest.fixture
def listed(tmp_path):
    """Returns a manifest of the images with these columns, each given as a function of the row."""
    save(tmp_path, "scans/{:02d}.png".format)

    def write(encoding="utf-8", **columns):
        columns = {"path": "scans/{:02d}.png".format, "label": LABELS.__getitem__} | columns
        columns = {name: cell for name, cell in columns.items() if cell}
        rows = [",".join(str(cell(n)) for cell in columns.values()) for n in range(24)]
        (tmp_path / "t.csv").write_bytes("\n".join([",".join(columns), *rows]).encode(encoding))
        return tmp_path / "t.csv"

    return write


@pytest.mark.parametrize(
    "note",
    [lambda n: '"', lambda n: {2: '"big', 14: '5"'}.get(n, ""), lambda n: '"odd' * (n == 12)],
)
def test_a_stray_quote_hides_no_row(note, listed):
    assert read(listed(note=note)).labels.values() == LABELS


def test_spellings_of_one_name(listed):
    clients = ["St Mary", "St\u00a0Mary", "St  Mary", "\uff33t Mary"]
    path = listed(label=lambda n: ["1", "1.0", "0"][n % 3], client=lambda n: clients[n % 4])
    assert (read(path).labels.names, read(path).metadata["client"].names) == (
        ["0", "1"],
        ["St Mary"],
    )


def test_missing_values_are_counted_and_named(listed):
    markers = {0: "NaN", 1: "n/a", 2: "#N/A", 3: "#DIV/0!", 4: ""}
    path = listed(
        label=lambda n: markers.get(n, LABELS[n]), client=lambda n: "NA" if n == 5 else "a"
    )
    assert read(path).labels.values() == LABELS[6:]
    assert "'#DIV/0!'" in account_of(read(path))
    assert "5 rows (t.csv line 2," in account_of(read(path))
    assert "NA" in read(path, missing=("NaN", "n/a", "#N/A", "#DIV/0!")).metadata["client"].names
    assert "data.missing=unknown" in account_of(
        read(listed(label=lambda n: ["a", "unknown"][n % 2]))
    )


def test_a_row_without_a_group_is_one_of_its_own(listed):
    groups = read(listed(group=lambda n: "" if n < 2 else n // 2)).metadata["group"]
    assert (groups.values()[:3], len(set(groups.units()))) == (["", "", "1"], 13)


def test_clients_are_never_merged_by_case(listed):
    path = listed(client=lambda n: ["aB3x", "Ab3X"][n % 2])
    assert len(read(path).metadata["client"].names) == 2


def test_a_coordinate_is_no_label(listed):
    path = listed(label=None, diagnosis=LABELS.__getitem__, x=int, y=int)
    with pytest.raises(BadInput, match=r"diagnosis, x, y.*label:NAME"):
        read(path)


def test_training_begins_with_the_account(listed, fu, tmp_path):
    path = listed(hospital=lambda n: n % 2, patient=int)
    given = "runtime=inline", "train.rounds=1", "data.clients=2", "forget.method=retrain"
    status, _, said = fu("train", "--out", tmp_path / "run", f"data.source={path}", *given)
    assert status == 0
    for text in ("Labels: the column `label`", "simulated by", "Groups: the column `patient`"):
        assert text in said


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["кошка", "собака"]),
        ("cp932", ["ねこ", "犬の写真"]),
        ("cp1252", ["Köln", "Zürich"]),
        ("cp1252", ["bénin", "São Paulo"]),
        ("cp1252", ["O\u2019Neil", "Málaga"]),
        ("cp1252", ["größer", "Århus"]),
        ("utf-8", ["a", "北京"]),
    ],
)
def test_encodings(encoding, names, listed):
    path = listed(encoding, label=lambda n: names[n % 2])
    assert read(path).labels.names == read(path, encoding=encoding).labels.names == sorted(names)
    assert ("data.encoding" in account_of(read(path))) == (encoding != "utf-8")


def test_a_table_beside_folders(tmp_path):
    save(tmp_path, lambda n: f"part_{n // 12}/IMG_{n:02d}.png")
    save_csv(
        tmp_path / "meta.csv", [[f"IMG_{n:02d}", LABELS[n]] for n in range(23)], ["image_id", "dx"]
    )
    with pytest.raises(BadInput, match=r"meta.csv has the columns image_id, dx"):
        read(tmp_path)
    assert read(tmp_path, "label:dx").labels.values() == LABELS[:23]
    assert "does not list them: 1 file (part_1/IMG_23.png)" in account_of(
        read(tmp_path, "label:dx")
    )
    assert read(tmp_path, levels=("label",)).labels.names == ["part_0", "part_1"]


@pytest.mark.parametrize(
    "written", ["{:02d}", "scans/{:02d}", "{1}/scans/{0:02d}.png", "C:\\Data\\scans\\{:02d}.png"]
)
def test_paths_as_tables_write_them(written, listed, tmp_path):
    dataset = read(listed(path=lambda n: written.format(n, tmp_path.name)))
    assert np.array_equal(dataset.inputs[..., 0], PIXELS)


def test_a_deleted_file_is_not_taken_for_its_namesake(listed, tmp_path):
    save(tmp_path, "other/{:02d}.png".format)
    (tmp_path / "scans/03.png").unlink()
    assert len(read(listed())) == 23
    with pytest.raises(BadInput, match="Write more of its path"):
        read(listed(path="{:02d}".format))


def test_one_hot_columns_and_a_workbook(listed, tmp_path):
    hot = {name: lambda n, name=name: float(LABELS[n] == name) for name in LABELS[:3]}
    assert read(listed(label=None, male=lambda n: n % 2, **hot)).labels.values() == LABELS
    with pytest.raises(BadInput, match="multi-label"):
        read(listed(label=None, male=lambda n: n % 2, **hot), "label:cat", "label:male")
    rows = [["File", "Class"], *([f"scans/{n:02d}.png", LABELS[n]] for n in range(24))]
    assert read(save_workbook(tmp_path / "t.xlsx", {"a": rows})).labels.values() == LABELS


def test_nested_folders_and_masks(tmp_path):
    nested = save(tmp_path / "a", lambda n: f"{LABELS[n]}/J{n % 12}/{n}.png")
    assert "data.levels" in account_of(read(nested))
    chosen = read(nested, levels=("label", "group"))
    assert (chosen.labels.names, len(chosen.metadata["group"].names)) == (LABELS[:3], 12)
    for name, forms in {
        "b": ["{}/{}.png", "{}/{}_mask.png"],
        "c": ["{}/images/{}.png", "{}/masks/{}.png"],
    }.items():
        for form in forms:
            save(tmp_path / name, lambda n, form=form: form.format(LABELS[n], n))
        dataset = read(tmp_path / name)
        assert (len(dataset), dataset.labels.names, "data.masks=use" in account_of(dataset)) == (
            24,
            LABELS[:3],
            True,
        )
    assert len(read(tmp_path / "b", masks="use")) == 48
    assert (
        len(read(save(tmp_path / "d", lambda n: f"{['mask', 'no_mask'][n % 2]}/{n // 2}.png")))
        == 24
    )


def test_deep_images(tmp_path):
    save(tmp_path, lambda n: f"{LABELS[n]}/{n:02d}.tif", PIXELS.astype(np.uint16) * 8)
    assert "data.pixel-range=0,2047" in account_of(read(tmp_path))
    assert read(tmp_path, deep_range=(0, 4095, 0, 65535)).inputs.max() == 127
    assert read(tmp_path, pixel_range=(0, 2040)).inputs.max() == 255
    items = [(torch.tensor(image).long() * 16 + 16, n % 2) for n, image in enumerate(PIXELS)]
    assert read(name_of(items), pixel_range=(16, 4096)).inputs[..., 0].tolist() == PIXELS.tolist()
    assert read(name_of(items)).inputs.max() > 0


def write_dicom(path, pixels, kind="MONOCHROME2", **more):
    file = pydicom.Dataset()
    file.set_pixel_data(pixels, kind, 12)
    file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    file.update(more)
    file.save_as(path, enforce_file_format=True)


def test_dicom_among_other_files(tmp_path):
    write_folders(tmp_path, PIXELS[:2], "ab")
    values = (PIXELS[0] / 255 * 4095).round().astype(np.uint16)
    write_dicom(tmp_path / "a/x.dcm", values)
    write_dicom(tmp_path / "a/IM0001", 4095 - values, "MONOCHROME1")
    write_dicom(
        tmp_path / "a/1.2.840.7",
        PIXELS[0].astype(np.uint16),
        RescaleSlope=2,
        RescaleIntercept=-100,
        WindowCenter=155,
        WindowWidth=510,
    )
    write_dicom(tmp_path / "b/series.dcm", np.stack([values] * 3))
    (tmp_path / "b/scan.nii").write_bytes(b"?")
    dataset = read(tmp_path)
    assert [np.array_equal(image[..., 0], PIXELS[0]) for image in dataset.inputs] == [True] * 4 + [
        False
    ]
    assert ("3 frames" in dataset.skipped[0], "1 file (b/scan.nii)" in account_of(dataset)) == (
        True,
        True,
    )


def test_arrays(tmp_path):
    np.savez(tmp_path / "m.npz", x=PIXELS, y=np.eye(24, 3))
    with pytest.raises(BadInput, match="multi-hot"):
        read(tmp_path / "m.npz")
    labels = np.arange(24) % 10 + 1
    np.savez(
        tmp_path / "s.npz",
        x_train=PIXELS[:20],
        y_train=labels[:20],
        x_test=PIXELS[20:],
        y_test=labels[20:],
    )
    summary = fu_flower.inspect_data(
        {"data.source": tmp_path / "s.npz", "data.partition": "iid", "data.clients": 2}
    )
    assert sum(client["test"] for client in summary["clients"]) == 4
    savemat(tmp_path / "own.mat", {"X": PIXELS[..., None].transpose(1, 2, 3, 0), "y": labels})
    assert read(tmp_path / "own.mat").labels.names[-1] == "10"


def test_parquet_is_read_by_row_group_under_known_names(tmp_path, monkeypatch):
    names = ["T - shirt / top", *PUBLISHED["fashion-mnist"].classes[1:]]
    path = write_parquet(tmp_path, PIXELS, np.arange(24) % 10, names=names) / "train-00000.parquet"
    pq.write_table(pq.read_table(path), path, row_group_size=4)
    asked, real = [], pq.ParquetFile.read_row_group
    monkeypatch.setattr(
        pq.ParquetFile,
        "read_row_group",
        lambda self, n, columns: asked.append(n) or real(self, n, columns),
    )
    dataset = load(Selection(str(path), limit=2, size=16))
    assert (dataset.labels.names[0], asked) == ("T-shirt/top", sorted(set(dataset.origins // 4)))
    assert np.array_equal(dataset.inputs[..., 0], PIXELS[dataset.origins])


def test_declared_classes_stay_apart(tmp_path):
    write_parquet(tmp_path, PIXELS[:4], [0, 1, 2, -1], names=["Crane", "crane", "NA"])
    assert read(tmp_path).labels.values() == ["Crane", "crane", "NA"]


def test_a_damaged_table_beside_folders_is_named(tmp_path):
    write_folders(tmp_path, PIXELS, LABELS)
    (tmp_path / "old.xlsx").write_bytes(b"?")
    assert (len(read(tmp_path)), "1 file (old.xlsx)" in account_of(read(tmp_path))) == (24, True)
