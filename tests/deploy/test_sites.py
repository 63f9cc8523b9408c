"""The server's dealings with real sites, in one process."""

import shutil

import pytest
from support.internals import moments_path
from support.runs import rounds_of
from support.tables import HEADER, patients, save_csv

from fu_flower import BadInput, Run, RunFailed


def test_sites_of_other_classes_and_colours_share_one_model(site, do, tmp_path):
    do("train", [site("north", [1, 2]), site("south", [2, 7], colour=True)])
    run = Run.open(tmp_path / "run")
    assert (run.record.classes, run.record.architecture.channels) == (["1", "2", "7"], 3)
    held = {name: [count > 0 for count in row] for name, row in run.label_counts().items()}
    assert held == {"north": [True, True, False], "south": [False, True, True]}


def test_only_a_site_that_opts_in_sends_class_moments(site, do, tmp_path):
    north, south = site("north", [1, 2]), site("south", [2, 7])
    do("train", [north | {"share-moments": True}, south | {"share-scores": True}])
    run = Run.open(tmp_path / "run")
    assert [name for name, c in run.members.items() if moments_path(run, c).exists()] == ["north"]
    do("train", [north, south | {"share-moments": True}])
    assert all(moments_path(run, client).exists() for client in run.members.values())


def test_the_settings_may_name_the_classes(site, do, tmp_path, caplog):
    do("train", [site("north", [1, 2]), site("south", [2, 7])], {"sites.classes": "7,2"})
    assert Run.open(tmp_path / "run").record.classes == ["7", "2"]
    assert "no such class: 1" in caplog.text


def test_a_site_without_its_data_is_named_with_the_key_to_mend(site, do):
    south = site("south")
    shutil.rmtree(south["data"])
    with pytest.raises(BadInput, match=r"client south: .* Set `data` in the node config"):
        do("train", [site("north"), south])


def test_a_node_config_that_lacks_a_key_is_pointed_out(site, do, caplog):
    with pytest.raises(RunFailed, match="1 of 2 sites"):
        do("train", [site("north"), {"client": "south"}])
    assert "lacks data, state" in caplog.text


def test_without_registered_names_two_claims_to_one_id_stop_the_run(site, do):
    with pytest.raises(RunFailed, match="both claim to be the site north"):
        do("train", [site("north"), site("south") | {"client": "north"}])


def test_a_site_that_joins_after_a_request_gets_only_the_new_model(site, do, tmp_path):
    north, south, west = map(site, ("north", "south", "west"))
    do("train", [north, south])
    assert do("forget", [north, south], {"forget.client": "north"})["north"] == {"query.roster"}
    audited = do("audit", [south, west])
    assert audited["west"] - {"query.base"} == {"query.roster", "query.describe"} < audited["south"]
    trained = do("train", [north, south, west], {"train.rounds": 2})
    assert trained["north"] == {"query.roster"}
    assert rounds_of(tmp_path / "run", "train")[-1]["clients"] == ["south", "west"]


@pytest.mark.parametrize(
    "values",
    [
        {"forget.method": "zerofu", "zerofu.student": "per-client"},
        {"forget.method": "fedsycle", "fedsycle.start": "original", "fedsycle.alpha": 1},
        {"forget.method": "continue", "continue.rounds": 1},
    ],
    ids=lambda values: values["forget.method"],
)
def test_a_site_that_was_away_never_gets_the_original_even_in_a_redo(values, site, do, tmp_path):
    north, south, west = map(site, ("north", "south", "west"))
    do("train", [north, south, west])
    request = {"forget.client": "north", "zerofu.rounds": 1, "fedsycle.content": False}
    do("forget", [south], request)
    sent = do("forget", [south, west], request | values)
    assert sent["west"] <= {"query.roster", "query.describe"} < sent["south"] | {"query.describe"}
    assert Run.open(tmp_path / "run").record.requests[0].away == ["west"]


def test_a_site_that_was_away_takes_part_in_a_fresh_start(site, do):
    north, south, west = map(site, ("north", "south", "west"))
    do("train", [north, south, west])
    do("forget", [south], {"forget.client": "north", "zerofu.rounds": 1})
    sent = do("forget", [south, west], {"forget.client": "north", "forget.method": "retrain"})
    assert "train.round" in sent["west"]


def test_a_site_that_returns_before_the_request_is_applied_takes_part(site, do, tmp_path):
    north, south = site("north"), site("south")
    do("train", [north, south])
    request = {"forget.client": "north", "forget.method": "continue", "continue.rounds": 1}
    with pytest.raises(RunFailed, match="No retained site"):
        do("forget", [north], request)
    assert "train.round" in do("forget", [south], request)["south"]


def test_an_evaluation_goes_on_without_a_site_that_is_offline(site, do, evaluate):
    north, south = site("north"), site("south")
    do("train", [north, south])
    figures = evaluate([north])
    assert (list(figures["per_client"]), list(figures["absent"])) == (["north"], ["south"])
    assert sum(row["examples"] for row in figures["per_class"].values()) == figures["examples"]
    with pytest.raises(RunFailed, match="No answer from clients north, south"):
        evaluate([])


def test_without_masks_a_plain_models_sites_keep_their_counts_by_class(site, do, evaluate):
    north, south = (
        s | {"secure-sums": False} for s in (site("north", [1, 2]), site("south", [2, 7]))
    )
    do("train", [north, south], {"model.conditioned": False, "data.test": 0.5})
    figures = evaluate([north, south])
    assert [figures[key] for key in ("per_class", "auroc", "general_majority_rate")] == [
        {},
        None,
        None,
    ]
    assert figures["accuracy"] is not None
    assert any(client["auroc"] is not None for client in figures["per_client"].values())
    figures = evaluate([north | {"share-scores": True}, south])
    assert [row["examples"] > 0 for row in figures["per_class"].values()] == [True, True, False]
    assert "label counts: south" in figures["limits"][0]


def test_a_site_that_is_away_for_a_pending_request_is_not_evaluated(site, do):
    north, south, west = map(site, ("north", "south", "west"))
    do("train", [north, south, west])
    request = {"forget.client": "north", "forget.method": "fedquit"}
    with pytest.raises(BadInput, match="needs the leaver online"):
        do("forget", [south], request)
    sent = do("evaluate", [north, south, west])
    assert sent["north"] < sent["west"] == {"query.roster", "query.describe"} < sent["south"]


def test_sites_tables_differ_in_order_spelling_and_kinds(do, tmp_path, caplog):
    caplog.set_level("INFO", "fu_flower")
    rows, configs = [row[1:] for row in patients()], []
    other = [[*row[:5], None, {"ill": "1.0", "well": "0.0"}[row[6]]][::-1] for row in rows[120:]]
    rows = [[*row[:6], int(row[6] == "ill")] for row in rows[:120]]
    for name, table, header in (("north", rows, HEADER[1:]), ("south", other, HEADER[:0:-1])):
        data = save_csv(
            tmp_path / f"{name}.csv", table, [*map(str.upper, header)] if table is other else header
        )
        configs.append({"client": name, "data": str(data), "state": str(tmp_path / name)})
    configs = [config | {"share-ridge": True, "secure-sums": False} for config in configs]
    values = {"model.name": "linear", "forget.method": "ridge", "data.columns": "group:patient"}
    do("train", configs, values)
    run = Run.open(tmp_path / "run")
    assert (len(run.record.classes), run.record.architecture.task.values["categories"]) == (
        2,
        ["ward"],
    )
    assert "Groups: the column `PATIENT`" in caplog.text
    do("forget", configs, values | {"forget.client": "south"})
    assert Run.open(run).model().ancestry == {"north"}
