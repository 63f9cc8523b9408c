"""A purge reaches what `fu data` cached at a site, and its question tells the verdict."""

from support.runs import everything_below
from support.sample_data import HOSPITALS, sites, write_tables

import fu_flower


def test_a_holder_empties_the_cache_of_its_own_machine(cache, tmp_path, monkeypatch):
    tables = write_tables(tmp_path / "tables")
    settings = {"data.columns": "group:patient", "forget.method": "retrain", "train.rounds": 1}
    local = settings | {"runtime": "inline", "data.source": tables / "east.csv"}
    weights = fu_flower.train(tmp_path / "first", local).model().weights
    grid = sites(tables, tmp_path / "states")
    run = fu_flower.import_model(weights, HOSPITALS, tmp_path / "run", settings, grid=grid)
    fu_flower.forget(run, "east", grid=grid)
    assert everything_below(cache / "decoded")
    monkeypatch.setattr("fu_flower.ops.purge.empty_cache", lambda *_: {})  # Only sites act.
    fu_flower.purge(run, grid=grid)
    assert not everything_below(cache / "decoded")


def test_the_question_names_a_failed_verdict(fu, run, monkeypatch):
    fu_flower.audit(fu_flower.forget(run, "east", "continue", {"continue.rounds": 1}))
    asked = []
    monkeypatch.setattr("typer.confirm", lambda question, abort: asked.append(question))
    fu("purge", run)
    assert "did not pass its audit (inconclusive)" in asked[0]


def test_a_simulated_client_that_cannot_erase_stays_unconfirmed(run, monkeypatch, caplog):
    def erase(state, client, *_):
        if client == "east":
            raise PermissionError(13, "Permission denied", str(state))
        return 0

    fu_flower.forget(run, "east")
    with monkeypatch.context() as patch:
        patch.setattr("fu_flower.ops.purge_sites.erase_at_client", erase)
        (receipt,) = fu_flower.purge(run)
    assert [site for site, confirmed in receipt["sites"].items() if not confirmed] == ["east"]
    assert "east cannot erase its copies" in caplog.text
    assert all(fu_flower.purge(run)[0]["sites"].values())
