"""Two federations that differ in one person end with the same model once that person is erased."""

import json

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file
from support.clinic import Clinic
from support.registry import SETTINGS, Registry
from support.tables import save_encoder

import fu_flower


def exported(run, folder):
    """Return an export's tensors, and what it says of the classes and the input."""
    fu_flower.export(run, folder)
    description = json.loads((folder / "model.json").read_text())
    tensors = {n: v.numpy().tobytes() for n, v in load_file(folder / "model.safetensors").items()}
    return tensors, [description[key] for key in ("classes", "architecture", "preprocessing")]


def person_in(registry, split):
    """Return a patient of north whose rows are in that split."""
    registry.train()
    data = registry.nodes()[registry.is_real].client_data("north")
    return data.read(split).metadata["group"].values()[0]


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize("is_real", [False, True], ids=["simulated", "sites"])
def test_tables(is_real, split, tmp_path):
    twins = []
    for name in ("plain", "odd"):
        (tmp_path / name).mkdir()
        twins.append(Registry(tmp_path / name, is_real))
    plain, odd = twins
    patient = person_in(plain, split)
    odd.rows = [row for row in odd.rows if row["patient"] != patient]
    for row in odd.admit("north", patient, visits=30):
        row |= {"dose": "not measured", "marker": "1,5e9", "label": "rare-disease"}
    odd.rows.reverse()
    before = odd.train().record
    assert "rare-disease" in before.classes
    assert before.architecture.task.values["categories"]
    results = []
    for twin in twins:
        twin.do("forget", groups=patient)
        assert twin.do("audit")["rows"][-1]["basis"] == "by-construction"
        twin.do("purge")
        results.append(exported(twin.run, twin.folder / "export"))
    assert results[0] == results[1]
    assert not [p for p in odd.run.rglob("*") if p.is_file() and b"rare-disease" in p.read_bytes()]
    assert odd.train().rounds == 2


def test_images(tmp_path):
    results = []
    for name in ("plain", "odd"):
        clinic = Clinic(tmp_path / name / "data")
        for row in clinic.rows if name == "odd" else ():
            if row[3] == "Jane-Roe-001":
                colour = np.random.default_rng(len(row[0])).integers(256, size=(40, 40, 3))
                Image.fromarray(colour.astype(np.uint8)).save(clinic.folder / row[0])
                row[1] = "a rare digit"
        clinic.admit("Jane-Roe-001", "north") if name == "odd" else clinic.save()
        values = {k: v for k, v in clinic.settings.items() if k != "forget.method"}
        run = fu_flower.train(tmp_path / name / "run", values | {"audit.retrainings": 1})
        assert run.record.architecture.channels == (3 if name == "odd" else 1)
        fu_flower.audit(fu_flower.forget(run, groups="Jane-Roe-001"))
        assert "Jane-Roe" not in fu_flower.report(run).read_text()
        fu_flower.purge(run)
        results.append(exported(run, tmp_path / name / "export"))
    assert results[0] == results[1]


def test_an_array_whose_range_the_person_decided(tmp_path):
    hashes = set()
    for peak in (4000, 60000):
        images = np.random.default_rng(0).integers(4000, size=(60, 16, 16)).astype(np.uint16)
        images[0, 0, 0], numbers = peak, np.arange(60)
        columns = {"labels": numbers % 2, "group": numbers // 2, "client": numbers // 20}
        np.savez(source := tmp_path / f"{peak}.npz", images=images, **columns)
        values = SETTINGS | {
            "data.source": source,
            "data.partition": "natural",
            "runtime": "inline",
        }
        run = fu_flower.train(
            tmp_path / str(peak), values | {"model.name": "support.backbones:small"}
        )
        hashes.add(fu_flower.forget(run, groups="0").model().hash)
    assert len(hashes) == 1


def test_texts(tmp_path):
    results, encoder = [], save_encoder(tmp_path / "encoder")
    for name in ("plain", "odd"):
        (tmp_path / name).mkdir()
        registry = Registry(tmp_path / name, is_real=False)
        registry.rows = [
            {"site": row["site"], "patient": row["patient"], "label": row["label"]}
            | {"text": f"visit {row['marker']} went {'well' if row['label'] == 'y' else 'badly'}"}
            for row in registry.rows
        ]
        if name == "odd":
            odd = {"site": "north", "patient": "401", "label": "rare", "text": "a very rare day"}
            registry.rows = [odd] * 3 + [row for row in registry.rows if row["patient"] != "401"]
        registry.train(**SETTINGS | {"model.weights": encoder})
        registry.do("forget", groups="401")
        registry.do("purge")
        results.append(exported(registry.run, tmp_path / name / "export"))
    assert results[0] == results[1]


def test_another_method_can_replace_a_retraining_that_dropped_a_class(tmp_path):
    registry = Registry(tmp_path, is_real=False)
    registry.of("401")[0]["label"] = "rare"
    registry.train()
    assert registry.do("forget", groups="401", method="retrain").record.classes == ["n", "y"]
    run = registry.do("forget", groups="401", method="continue", force=True)
    assert (run.record.classes, run.model().architecture.classes) == (["n", "rare", "y"], 3)
