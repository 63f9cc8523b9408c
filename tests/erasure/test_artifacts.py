"""A purge finds what derives from the erased data by its recorded sources, and by nothing else."""

import json
import pickle

import pytest
from support.clinic import Clinic

import fu_flower
from fu_flower import Run
from fu_flower.requests.versions import DataVersion, ErasedData, dump_versions, load_versions

LOOKALIKE = "north without 20240101"


def test_a_version_is_known_by_its_fields_and_not_by_its_name():
    whole, rest = DataVersion(LOOKALIKE), DataVersion("north", "20240101")
    assert whole in ErasedData(clients={LOOKALIKE})
    assert whole not in ErasedData(clients={"north"})
    assert rest in ErasedData(clients={"north"})
    assert rest not in ErasedData(clients={"north"}, clean={rest})
    for version in (whole, rest, DataVersion("north", "20240101", is_part=True)):
        stored = json.loads(json.dumps(dump_versions("ancestry", [version])))
        for copy in (*load_versions("ancestry", stored), pickle.loads(pickle.dumps(version))):
            assert vars(copy) == vars(version)
    with pytest.raises(AttributeError, match="immutable"):
        rest.client = "south"


def test_a_client_whose_id_looks_like_a_divided_one_is_purged(tmp_path):
    clinic = Clinic(tmp_path / "data")
    for _ in range(6):
        clinic.admit(hospital=LOOKALIKE)
    run = fu_flower.train(tmp_path / "run", clinic.settings).path
    fu_flower.forget(run, LOOKALIKE)
    assert fu_flower.status(run)["requests"][0]["derived"]["earlier models"]
    fu_flower.purge(run)
    assert not [*run.glob("checkpoints/*.safetensors")]
    assert Run.open(run).model().ancestry == {"east", "north", "west"}


def test_what_names_no_sources_is_erased_in_the_runs_folders_and_kept_beside_them(run):
    fu_flower.evaluate(run)
    fu_flower.forget(run, "east")
    (damaged, *_) = run.glob("evaluations/*/origin.json")
    damaged.write_text("{")
    unrecorded = [run / "checkpoints/copy.bin", run / "evaluations/new-kind/sums.bin"]
    for path in (*unrecorded, mine := run / "notes/todo.txt"):
        path.parent.mkdir(exist_ok=True)
        path.write_text("something")
    fu_flower.purge(run)
    assert [path for path in (damaged.parent, *unrecorded, mine) if path.exists()] == [mine]


def test_a_folder_of_a_new_kind_is_purged_by_its_sources(run):
    store = Run.open(run).store
    folders = {
        c: store.record(store.path("new", c), "sums", [DataVersion(c)]) for c in ("east", "west")
    }
    fu_flower.forget(run, "east")
    assert fu_flower.status(run)["requests"][0]["derived"]["sums"] == 1
    fu_flower.purge(run)
    assert [client for client, folder in folders.items() if folder.exists()] == ["west"]
