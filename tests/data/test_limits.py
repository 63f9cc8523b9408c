"""Input at a limit is read. Input past it, or nested without end, is refused."""

import hashlib
import io
import zipfile

import numpy as np
import pytest
from support.tables import save_csv, save_parquet, save_workbook

import fu_flower
from fu_flower import BadInput
from fu_flower.data import named
from fu_flower.data.readers import cells, sheets

pytestmark = pytest.mark.light

HEADER, ROWS = ["a", "b", "label"], [[n % 7, n % 5, "wxyz"[n % 4]] for n in range(40)]
SAVED = {
    "csv": lambda folder: save_csv(folder / "t.csv", ROWS, HEADER),
    "parquet": lambda folder: save_parquet(folder / "t.parquet", ROWS, HEADER),
    "xlsx": lambda folder: save_workbook(folder / "t.xlsx", {"a": [HEADER, *ROWS]}),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize(
    ("module", "limit", "value"),
    [(sheets, "MOST_COLUMNS", 3), (sheets, "MOST_CELLS", 120), (cells, "MAX_NAMES", 4)],
)
def test_just_below_and_above_a_limit(module, limit, value, form, tmp_path, monkeypatch):
    given = {"data.source": SAVED[form](tmp_path), "data.clients": 2}
    monkeypatch.setattr(module, limit, value - 1)
    with pytest.raises(BadInput, match="limit"):
        fu_flower.inspect_data(given)
    monkeypatch.setattr(module, limit, value)
    assert fu_flower.inspect_data(given)["samples"] == 40


@pytest.mark.parametrize(
    ("command", "name", "text"),
    [
        ("data", "a.toml", "a=" + "[" * 5000 + "]" * 5000),
        ("data", "a.toml", "a." * 3000 + "b=1"),
        ("verify", "c.json", "[" * 100_000),
        ("status", "run.json", "[" * 100_000),
    ],
    ids=["arrays", "tables", "certificate", "run"],
)
def test_endless_nesting_is_refused(command, name, text, tmp_path, fu):
    (tmp_path / name).write_text(text)
    assert fu(command, tmp_path / name if command != "status" else tmp_path)[0] == 2


def test_an_array_that_claims_petabytes_is_refused(tmp_path):
    header = {"descr": "|u1", "fortran_order": False, "shape": (10**12, 64, 64)}
    np.lib.format.write_array_header_1_0(content := io.BytesIO(), header)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", content.getvalue())
    with pytest.raises(BadInput, match="does not fit in memory"):
        fu_flower.inspect_data({"data.source": tmp_path / "a.npz"})


def test_a_download_with_a_wrong_checksum_is_deleted(tmp_path, monkeypatch):
    blob = tmp_path / hashlib.sha256(b"right").hexdigest()
    (tmp_path / "train.parquet").symlink_to(blob)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: tmp_path)
    blob.write_bytes(b"wrong")
    with pytest.raises(BadInput, match="wrong checksum"):
        named.fetch("hf://some/checksums")
    assert not blob.exists()
    blob.write_bytes(b"right")
    assert named.fetch("hf://some/checksums") == tmp_path
