"""However the same images are kept, they are read the same."""

import json
import shutil
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image
from support.files import some_digits, write_folders, write_parquet
from support.runs import FAST

import fu_flower
from fu_flower import BadInput
from fu_flower.data.readers import cells, tree
from fu_flower.data.simulated import simulate
from fu_flower.settings import validate

PIXELS, LABELS = some_digits(60)
CLIENTS = ["Köln", "北京", "st mary"] * 20


def held(source, **values):
    values = {"data.source": str(source), "data.partition": "natural"} | values
    return simulate(validate({k if "." in k else f"data.{k}": v for k, v in values.items()}))


def content(client_datasets):
    samples = []
    for client, client_data in client_datasets.items():
        for part in map(client_data.read, client_data.rows):
            names = (part.labels.names[code] for code in part.labels.codes)
            samples += [(client, n, p.tobytes()) for n, p in zip(names, part.inputs, strict=True)]
    return sorted(samples)


EXPECTED = sorted(zip(CLIENTS, map(str, LABELS), (p.tobytes() for p in PIXELS), strict=True))


@pytest.fixture
def folders(tmp_path):
    for n, client in enumerate(CLIENTS[:3]):
        write_folders(tmp_path / "my data" / client, PIXELS[n::3], LABELS[n::3])
    return tmp_path / "my data"


@pytest.fixture
def rows(tmp_path):
    (tmp_path / "Images").mkdir()
    for n, image in enumerate(PIXELS):
        Image.fromarray(image).save(tmp_path / "Images" / f"é {n}.PNG")
    return [[f"Images/é {n}.PNG", str(LABELS[n]), CLIENTS[n]] for n in range(60)]


def table(path, rows, header="path,label,client"):
    path.write_text("\n".join([header, *map(",".join, rows)]), "utf-8")
    return path


def test_folders_and_their_archive(folders, tmp_path):
    assert content(held(folders)) == EXPECTED
    archive = shutil.make_archive(tmp_path / "Data", "zip", tmp_path, folders.name)
    with zipfile.ZipFile(archive, "a") as opened:
        for name in ("__MACOSX/my data/._0.png", "../../outside/0/0.png", "my data/Thumbs.db"):
            opened.writestr(name, "litter")
    before = sorted(tmp_path.parent.rglob("outside"))
    assert content(held(archive)) == EXPECTED
    assert sorted(tmp_path.parent.rglob("outside")) == before == []


@pytest.mark.parametrize(
    ("separator", "encoding", "above"),
    [
        (",", "utf-8", ""),
        (";", "utf-8-sig", "sep=;\r\n"),
        ("\t", "utf-16", "Our scans, 2026\t\t\r\n\t\t\r\n"),
        (", ", "utf-8", "\r\n"),
    ],
)
def test_manifests_as_spreadsheets_save_them(separator, encoding, above, rows, tmp_path):
    rows = [[path.replace("/", "\\").lower(), label + " ", f'"{c}"', ""] for path, label, c in rows]
    lines = [["File Name", "LABEL", "Client ID", "Domain"], *rows[:9], ["", "", ""], *rows[9:], []]
    text = above + "\r\n".join(map(separator.join, lines))
    (tmp_path / "List.CSV").write_bytes(text.encode(encoding))
    assert content(held(tmp_path / "List.CSV")) == content(held(tmp_path)) == EXPECTED
    packed = shutil.make_archive(tmp_path.with_name(f"{tmp_path.name}-zip"), "zip", tmp_path)
    assert content(held(packed)) == EXPECTED


@pytest.mark.parametrize(
    "pixels",
    [PIXELS, PIXELS[:, None] / 255, PIXELS[..., None].astype(int), PIXELS.astype(np.uint16) * 257],
)
def test_numpy_files(pixels, tmp_path):
    np.savez(tmp_path / "a.npz", X=pixels, y=np.eye(10)[LABELS], client=CLIENTS)
    assert content(held(tmp_path / "a.npz")) == EXPECTED
    (tmp_path / "apart").mkdir()
    for name, array in {"images": pixels, "labels": LABELS[:, None] * 1.0, "site": CLIENTS}.items():
        np.save(tmp_path / "apart" / f"train_{name}.npy", array[:40])
        np.save(tmp_path / "apart" / f"{name}_test.npy", array[40:])
    assert content(held(tmp_path / "apart", columns="client:site")) == EXPECTED


def test_a_hub_data_set_with_named_columns(tmp_path, monkeypatch):
    def download(repository, repo_type, allow_patterns):
        assert (repository, allow_patterns) == ("some/scans", ["small/*.parquet"])
        write_parquet(tmp_path / "small", PIXELS, 0 * LABELS, "scan", fine=LABELS, ward=CLIENTS)
        return tmp_path

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    named = "image:scan,label:fine,client:ward"
    assert content(held("hf://some/scans/small", columns=named)) == EXPECTED
    with pytest.raises(BadInput, match=r"scan, label, fine, ward.*data.columns=image:NAME"):
        held("hf://some/scans/small")


def test_a_pytorch_data_set_is_read_anew_when_it_changes(tmp_path, monkeypatch):
    (tmp_path / "own_scans.py").write_text("items = []\ndef make():\n    return items\n")
    monkeypatch.syspath_prepend(tmp_path)
    import own_scans

    for image, label, client in zip(PIXELS, torch.tensor(LABELS), CLIENTS, strict=True):
        own_scans.items.append({"x": torch.tensor(image)[None] / 255, "y": label, "client": client})
    assert content(held("own_scans:make")) == EXPECTED
    own_scans.items[30]["y"] = 77
    assert "77" in {label for _, label, _ in content(held("own_scans:make"))}
    own_scans.items[:] = [(torch.tensor(image) / 10 - 20, 1) for image in PIXELS]
    with pytest.raises(BadInput, match="Normalize"):
        held("own_scans:make")


def parts_of(client_datasets, role):
    parts = {}
    for client_data in client_datasets.values():
        for part, chosen in client_data.rows.items():
            for name in client_data.dataset.metadata[role].take(chosen).present():
                parts.setdefault(name, set()).add(part)
    return parts


@pytest.mark.parametrize("partition", ["natural", "iid", "dirichlet"])
@pytest.mark.parametrize("patient", [lambda n: n // 2, lambda n: n % 30])
def test_a_group_stays_in_one_split(partition, patient, rows, tmp_path):
    rows = [[*row, f"p{patient(n)}"] for n, row in enumerate(rows)]
    path = table(tmp_path / "t.csv", rows, "path,label,client,patient")
    parts = parts_of(held(path, columns="group:patient", partition=partition, clients=3), "group")
    assert (len(parts), max(map(len, parts.values()))) == (30, 1)
    assert set.union(*parts.values()) >= {"train", "test"}


def test_given_splits_are_kept(rows, tmp_path):
    table(tmp_path / "train.csv", rows[:48])
    table(tmp_path / "test.csv", rows[48:])
    assert parts_of(held(tmp_path), "split") == {"train": {"train", "validation"}, "test": {"test"}}
    for part, chosen in (("Train", slice(20)), ("test", slice(20, 23))):
        for client in "ab":
            write_folders(tmp_path / "f" / client / part, PIXELS[chosen], LABELS[chosen])
    assert [len(data.rows["test"]) for data in held(tmp_path / "f").values()] == [3, 3]


def test_names_that_differ_in_case_are_one(tmp_path):
    write_folders(tmp_path / "a", PIXELS[:5], ["cat", "cat", "dog", "b", "B"])
    write_folders(tmp_path / "b", PIXELS[:2], ["Cat", "dog"])
    dataset = held(tmp_path, split="stratified", levels="client,label")["a"].dataset
    assert dataset.labels.names == ["B", "b", "cat", "dog"]
    assert "'Cat', 'cat' are read as one class." in dataset.account.notes


@pytest.mark.parametrize(
    ("header", "more", "message"),
    [
        ("path,diagnosis,client", [], "data.columns=label:NAME"),
        ("path,label,client", [["a", "b.png", "1", "x"]], "double quotes"),
        ("path,label,client", [["Images/é 0.PNG", "5", "x"]], "again, but differently"),
        ("path,label,split", [], "Write train, validation or test"),
        ("path,label,note", [], "data.columns=client:NAME"),
    ],
)
def test_an_unclear_manifest_is_refused_with_its_cause(header, more, message, rows, tmp_path, fu):
    path = table(tmp_path / "t.csv", rows + more, header)
    status, _, error = fu("data", f"data.source={path}", "data.partition=natural")
    assert (status, message in error) == (2, True), error


def test_limits(folders, tmp_path, monkeypatch):
    archive = shutil.make_archive(tmp_path / "Data", "zip", folders)
    Image.new("1", (14_000, 14_000)).save(folders / "Köln" / "0" / "vast.png")
    (skipped,) = held(folders)["Köln"].dataset.skipped
    assert "exceeds limit" in skipped
    monkeypatch.setattr(cells, "MAX_NAMES", 9)
    with pytest.raises(BadInput, match="has 10 classes"):
        held(archive)
    monkeypatch.setattr(tree, "MAX_UNPACKED", 1000)
    with pytest.raises(BadInput, match="Unpack it yourself"):
        held(archive)


def test_fu_data_shows_counts_skipped_files_and_duplicates(rows, tmp_path, fu):
    shutil.copy(tmp_path / rows[0][0], tmp_path / "copy.png")
    more = [["copy.png", "0", "[bold]x"], ["gone.png", "0", "Köln"]]
    given = f"data.source={table(tmp_path / 't.csv', rows + more)}", "data.partition=natural"
    summary = json.loads(fu("data", *given, "--json")[1])
    assert [(c["id"], sum(c["labels"])) for c in summary["clients"]] == [
        ("Köln", 20),
        ("[bold]x", 1),
        ("st mary", 20),
        ("北京", 20),
    ]
    assert summary["duplicates"] == [{"clients": ["Köln", "[bold]x"], "images": 1}]
    assert ["gone.png" in text for text in summary["skipped"]] == [True]
    status, text, _ = fu("data", *given)
    assert (status, "Köln, [bold]x: 1" in text, "██····" in text) == (0, True, True)


def test_the_main_job_on_the_datas_own_clients(folders, tmp_path):
    values = {"data.source": folders, "data.partition": "natural", "forget.client": "st mary"}
    run = fu_flower.train(tmp_path / "run", FAST | values)
    assert list(fu_flower.forget(run, "st mary").members) == ["Köln", "北京"]
