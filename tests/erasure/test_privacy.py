"""Other users of a machine cannot read what fu-flower keeps."""

import os

import pytest
from support.sample_data import HOSPITALS, sites, write_tables

import fu_flower


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def is_open(path):
    return bool(path.stat().st_mode & 0o077)


def open_files(*folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert files
    return [path for path in files if is_open(path) and path.stat().st_size]


def test_a_run_and_its_caches_are_private_and_what_is_handed_out_is_not(run, cache, tmp_path):
    fu_flower.report(fu_flower.forget(run, groups="Jane-Roe-000", method="ridge"))
    assert open_files(run, cache) == []
    assert not any(map(is_open, [run, *cache.iterdir()]))
    fu_flower.export(run, tmp_path / "out")
    fu_flower.certify(run, tmp_path / "out" / "page.html")
    assert all(map(is_open, (tmp_path / "out").iterdir()))


def test_an_open_run_and_an_open_cache_are_closed_by_the_next_command(run, cache):
    for folder in (folders := [run, cache / "decoded"]):
        folder.chmod(0o755)
    fu_flower.train(run, {"train.rounds": 3})
    assert not any(map(is_open, folders))


def test_a_sites_state_is_private(tmp_path):
    tables = write_tables(tmp_path / "tables")
    settings = {"data.columns": "group:patient", "forget.method": "retrain", "train.rounds": 1}
    first = fu_flower.train(
        tmp_path / "first", settings | {"runtime": "inline", "data.source": tables / "east.csv"}
    )
    grid = sites(tables, tmp_path / "states")
    fu_flower.import_model(first.model().weights, HOSPITALS, tmp_path / "run", settings, grid=grid)
    assert open_files(tmp_path / "states") == []
    assert not any(map(is_open, (tmp_path / "states").iterdir()))
