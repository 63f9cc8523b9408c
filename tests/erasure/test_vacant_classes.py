"""A class that only erased data had loses its name, though the method leaves it in the model."""

import json
import shutil

import pytest
from support.internals import train_on
from support.sample_data import sites, write_tables

import fu_flower

RARE = "rare disease"


@pytest.fixture
def patient(clinic):
    """The one patient with the rare class, who is at the hospital `east`."""
    name = clinic.admit(hospital="east")
    relabel(clinic, name)
    return name


def relabel(clinic, patient):
    for row in (row for row in clinic.rows if row[3] == patient):
        row[1] = RARE
    clinic.save()


def exported_classes(run, folder):
    fu_flower.export(run, folder)
    return json.loads((folder / "model.json").read_text())["classes"]


def test_a_persons_own_class_is_unnamed_after_the_purge_until_new_data_has_it(
    clinic, patient, tmp_path
):
    run = fu_flower.train(tmp_path / "run", clinic.settings).path
    fu_flower.purge(fu_flower.forget(run, groups=patient, method="continue"))
    digits = [f"digit {n}" for n in range(4)]
    assert exported_classes(run, tmp_path / "export") == [*digits, "(erased class 4)"]
    relabel(clinic, clinic.admit(hospital="north"))
    fu_flower.train(run, {"train.rounds": 3})
    assert exported_classes(run, tmp_path / "export") == [*digits, RARE]


@pytest.mark.parametrize("is_offline", [False, True], ids=["with the data", "without it"])
def test_so_is_a_leavers_after_zerofu(is_offline, clinic, patient, tmp_path):
    run = fu_flower.train(tmp_path / "run", clinic.settings | {"forget.method": "zerofu"}).path
    if is_offline:
        shutil.rmtree(clinic.folder)
    fu_flower.purge(fu_flower.forget(run, "east"))
    assert exported_classes(run, tmp_path / "export")[3:] == ["digit 3", "(erased class 4)"]
    assert not any(RARE.encode() in path.read_bytes() for path in (tmp_path / "export").iterdir())


def test_a_purge_that_cannot_tell_says_so(clinic, patient, tmp_path, caplog):
    run = fu_flower.train(tmp_path / "run", clinic.settings).path
    fu_flower.forget(run, groups=patient, method="continue")
    shutil.rmtree(clinic.folder)
    fu_flower.purge(run)
    assert "may name a class that only erased data had" in caplog.text
    assert "digit 0" in exported_classes(run, tmp_path / "export")


def test_real_sites_are_asked(tmp_path):
    table = write_tables(tmp_path / "tables") / "north.csv"
    table.write_text(f"{table.read_text()}P900,30,0.5,A,{RARE}\n")
    grid = sites(table.parent, tmp_path / "states")
    values = {"runtime": "link", "sites.patience": 0, "data.columns": "group:patient"}
    run = train_on(grid, tmp_path / "run", values | {"train.rounds": 1}).path
    fu_flower.forget(run, groups="P900", method="continue", grid=grid)
    fu_flower.purge(run, grid=grid)
    assert exported_classes(run, tmp_path / "export") == ["ill", "(erased class 1)", "well"]
