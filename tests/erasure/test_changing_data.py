"""Files come and go after training."""

import json
import shutil

import numpy as np
import pytest
from support.files import some_digits
from support.internals import node_of, public_samples
from support.runs import FAST, everything_below, model_hash, places
from support.sites import SiteGrid

import fu_flower
from fu_flower import BadInput, Run


@pytest.mark.parametrize("partition", ["natural", "dirichlet"])
def test_every_sample_keeps_its_place(partition, clinic, tmp_path, caplog):
    values = clinic.settings | {"data.partition": partition, "data.clients": 3}
    before = places(run := fu_flower.train(tmp_path / "run", values))
    gone, known = clinic.paths("Jane-Roe-004"), clinic.paths("Jane-Roe-005")
    clinic.delete(gone)
    newcomer = clinic.admit()
    clinic.admit("Jane-Roe-005", "west")
    fu_flower.train(run, {"train.rounds": 3})
    after = places(run)
    assert {name: after.get(name) for name in before} == before | dict.fromkeys(gone)
    assert len({after[path] for path in clinic.paths(newcomer)}) == 1
    assert {after[path] for path in clinic.paths("Jane-Roe-005")} == {before[known[0]]}
    assert all(words in caplog.text for words in (" new", "4 missing", "--missing"))
    assert "Jane-Roe" not in caplog.text


def test_what_has_vanished_becomes_a_request_and_stays_out_if_it_returns(fu, clinic, run, tmp_path):
    assert "No sample is missing" in fu("forget", run, "--missing")[2]
    paths, twin = clinic.paths("Jane-Roe-000"), shutil.copytree(run, tmp_path / "twin")
    by_name = model_hash(fu_flower.forget(twin, samples=paths))
    backup = shutil.copytree(clinic.folder, tmp_path / "backup")
    clinic.delete(paths, rows_too=False)
    for _ in range(2):
        status, _, errors = fu("forget", run, "--missing")
        assert (status, "Jane-Roe" in errors) == (0, False)
    (request,) = fu_flower.status(run)["requests"]
    assert (request["parts"][0]["deleted"], request["hash_after"]) == (4, by_name)
    fu_flower.purge(run)
    shutil.copytree(backup, clinic.folder, dirs_exist_ok=True)
    assert places(run).keys().isdisjoint(paths)
    clinic.delete(clinic.paths("Jane-Roe-001"))
    assert len(fu_flower.forget(run, missing=True).record.requests) == 2


def test_rows_that_shift_keep_their_places_and_an_ambiguous_id_is_refused(tmp_path):
    pixels, labels = some_digits(300)

    def by_content(run):
        held = node_of(run).client_datasets.items()
        parts = ((c, s, data.read(s)) for c, data in held for s in ("train", "validation", "test"))
        return {image.tobytes(): (c, s) for c, s, part in parts for image in part.inputs}

    def public(run):
        return {image.tobytes() for image in public_samples(run)}

    np.savez(source := tmp_path / "data.npz", images=pixels, labels=labels)
    values = FAST | {"data.source": source, "data.limit": 200, "data.public": 30}
    run = fu_flower.train(tmp_path / "run", values | {"forget.method": "retrain"})
    before, set_aside = by_content(run), public(run)
    ids = {int(name.rpartition(":")[2]): name for name in places(run)}
    row = next(row for row in sorted(ids) if row + 1 in ids)
    np.savez(source, images=np.delete(pixels, row, 0), labels=np.delete(labels, row))
    del before[pixels[row].tobytes()]
    assert (by_content(run), public(run)) == (before, set_aside)
    with pytest.raises(BadInput, match="means another now"):
        fu_flower.forget(run, samples=ids[row])
    assert fu_flower.forget(run, missing=True).record.requests[0].parts[0].samples == 1
    assert by_content(run) == before


def test_other_data_is_refused(run):
    before = (run / "samples.json").read_bytes()
    with pytest.raises(BadInput, match=r"is not what this run was trained on|No class in"):
        fu_flower.train(run, {"data.source": "digits", "train.rounds": 3})
    assert (run / "samples.json").read_bytes() == before


def test_a_run_without_a_ledger_says_why_it_cannot_follow_a_change(clinic, run):
    record = json.loads((run / "run.json").read_text())
    for client in record["clients"]:
        del client["samples"]
    (run / "run.json").write_text(json.dumps(record))
    for name in ("samples.json", "sealed-key.json"):
        (run / name).unlink()
    clinic.delete(clinic.paths("Jane-Roe-000"))
    with pytest.raises(BadInput, match="no ledger of its samples"):
        fu_flower.forget(run, groups="Jane-Roe-000")
    assert Run.open(fu_flower.forget(run, "east")).members.keys() == {"north", "west"}


def test_real_sites_keep_their_ledgers_and_are_purged_through_a_grid(clinic, tmp_path, caplog):
    def grid():
        for site in ("east", "west"):
            lines = [",".join(row) for row in clinic.rows if row[2] == site]
            (clinic.folder / f"{site}.csv").write_text(
                "\n".join(["path,label,client,group", *lines])
            )
        sites = ((s, clinic.folder / f"{s}.csv", tmp_path / s) for s in ("east", "west"))
        return SiteGrid(
            [{"client": s, "data": str(d), "state": str(t), "modules": "*"} for s, d, t in sites]
        )

    def splits():
        (path,) = (tmp_path / "east").glob("ledgers/*.json")
        return {entry[0]: entry[2] for entry in json.loads(path.read_text())["entries"]}

    values = {key: value for key, value in clinic.settings.items() if not key.startswith("data.")}
    first = fu_flower.train(tmp_path / "first", clinic.settings).model().weights
    run = fu_flower.import_model(
        first, "east,west", tmp_path / "run", values | {"runtime": "own-app"}, grid=grid()
    )
    before, paths = splits(), clinic.paths("Jane-Roe-000")
    secrets = [b"Jane-Roe-000", *clinic.pixels(paths)]
    clinic.delete(paths)
    clinic.admit(hospital="east")
    fu_flower.forget(run, groups="Jane-Roe-000", grid=grid())
    assert (before.items() <= splits().items(), len(splits())) == (True, len(before) + 4)
    assert "client east have changed: 4 new" in caplog.text
    assert all(secret in everything_below(tmp_path / "east") for secret in secrets)
    (receipt,) = fu_flower.purge(run, grid=grid())
    assert all(receipt["sites"].values())
    assert not any(secret in everything_below(run, tmp_path / "east") for secret in secrets)
    assert list(splits().values()).count("erased") == 4
