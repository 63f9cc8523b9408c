"""What each release stored opens whole, and can be worked on."""

import json

import pytest
from support.runs import contents, everything_below, rounds_of
from support.sample_data import sites, write_scans, write_tables

import fu_flower
from fu_flower import BadInput, Run
from fu_flower.store.model import Model

RUNS = ["1/applied", "1/purged", "2/simulated", "2/sites"]


def holds(now, then):
    """Later releases may add fields."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], then[key]) for key in then.keys() - {"format"})
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def recorded(stored, name):
    return json.loads((stored / f"{name}.json").read_text())


def recorded_status(stored, name):
    """Return what `fu status` said, less what it took from the logs, which the samples lack."""
    status = recorded(stored, name)
    status.pop("sites", None)
    for request in status["requests"]:
        request["derived"].pop("logs", None)
    return status


def last_request(run):
    return fu_flower.status(run)["requests"][-1]


def assert_predicts_as_it_did(stored, name, tmp_path):
    scans = [write_scans(tmp_path / "scans") / "scans" / f"{n}.png" for n in range(8)]
    inputs = write_tables(tmp_path / "tables") / "west.csv" if name == "2/sites" else scans
    now = fu_flower.predict(stored / name, inputs, "0" if name.startswith("1") else None)
    labels, probabilities = zip(*recorded(stored, f"{name}-predictions"), strict=True)
    assert tuple(entry["label"] for entry in now) == labels
    assert [entry["probability"] for entry in now] == pytest.approx(probabilities, abs=1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_it_is_looked_at_without_a_write_and_says_what_it_said(stored, name, tmp_path):
    run, before = stored / name, contents(stored)
    assert holds(fu_flower.status(run), recorded_status(stored, name))
    assert Run.open(run).model().hash == recorded(stored, name)["model_hash"]
    models = [path for path in run.rglob("round-*.safetensors") if "history" not in path.parts]
    assert all(Model.load(path).is_finite() for path in [*models, *run.rglob("model.safetensors")])
    assert_predicts_as_it_did(stored, name, tmp_path)
    assert contents(stored) == before


@pytest.mark.parametrize("name", RUNS)
def test_converted_it_says_and_predicts_the_same(stored, name, tmp_path):
    run, then = stored / name, recorded_status(stored, name)
    assert then["requests"][-1]["ticket"] in fu_flower.report(run).read_text()
    assert json.loads((run / "run.json").read_text())["format"] > int(name[0])
    assert holds(fu_flower.status(run), then)
    assert_predicts_as_it_did(stored, name, tmp_path)


@pytest.mark.parametrize("name", ["applied", "purged"])
def test_format_1_trains_on_and_forgets_again(stored, name):
    run = stored / "1" / name
    assert fu_flower.train(run, {"train.rounds": 4}).rounds == 4
    assert rounds_of(run, "train")[-1]["clients"] == ["0", "2"]
    fu_flower.forget(run, "2", "retrain")
    assert Run.open(run).model().ancestry == {"0"}
    assert fu_flower.audit(run)["rows"][-1]["verdict"]
    fu_flower.purge(run)
    assert (last_request(run)["state"], last_request(run)["derived"]) == ("purged", {})


def test_what_training_prepared_still_serves_and_is_purged(stored):
    run = stored / "1/applied"
    for method in ("fedkdu", "knot"):
        assert fu_flower.forget(run, "1", method).record.requests[0].method == method
    assert fu_flower.audit(run)["rows"][-1]["verdict"] == "forgotten"
    fu_flower.purge(run)
    assert not fu_flower.status(run)["requests"][0]["derived"]
    assert not [*run.glob("history/*"), *run.glob("originals/*/*")]


def test_format_2_keeps_its_erasures_trains_on_and_forgets_a_person(stored, tmp_path):
    run, moved = stored / "2/simulated", {"data.source": str(write_scans(tmp_path / "scans"))}
    assert fu_flower.train(run, moved | {"train.rounds": 4}).rounds == 4
    assert rounds_of(run, "train")[-1]["clients"] == recorded(stored, "2/simulated")["ancestry"]
    assert [client["samples"] for client in fu_flower.status(run)["clients"]] == [40, 36, 36]
    fu_flower.forget(run, groups="P0", method="retrain")
    assert fu_flower.audit(run)["rows"][-1]["verdict"] == "forgotten"
    fu_flower.purge(run)
    status = fu_flower.status(run)
    assert [(r["state"], r["derived"]) for r in status["requests"]] == [("purged", {})] * 3
    assert [client["samples"] for client in status["clients"]] == [36, 36, 36]
    assert not [*run.glob("originals/*/*"), *run.glob("comparisons/*")]


def test_the_sites_of_format_2_keep_their_ledgers_and_lose_what_they_cached(stored, tmp_path):
    run, states = stored / "2/sites", stored / "2/states"
    grid, cached = sites(write_tables(tmp_path / "tables"), states), [*states.glob("*/decoded/*/*")]
    fu_flower.forget(run, groups="P12", method="retrain", grid=grid)
    assert fu_flower.audit(run, grid=grid)["rows"][-1]["verdict"] == "forgotten"
    fu_flower.purge(run, grid=grid)
    status = fu_flower.status(run)
    assert [(r["state"], r["derived"]) for r in status["requests"]] == [("purged", {})] * 3
    assert [client["samples"] for client in status["clients"]] == [36, 38, 40]
    assert {path.parts[-4] for path in cached if path.exists()} <= {"west"}
    assert b'"P12"' not in everything_below(run, states)


def test_a_certificate_still_verifies_and_is_written_again(stored, tmp_path):
    folder, run = stored / "2", stored / "2/simulated"
    known = {"key": folder / "certificate.pub", "model": folder / "export/model.safetensors"}
    then = fu_flower.verify(folder / "certificate.json", **known)
    assert then["key_checked"]
    page = fu_flower.certify(run, tmp_path / "again.html", 1, key=tmp_path / "key")
    now = fu_flower.verify(page.with_suffix(".json"), model=known["model"])["certificate"]
    assert now["request"] == then["certificate"]["request"]


def test_a_run_without_a_ledger_whose_data_has_changed_says_so_and_can_still_forget(stored):
    run = stored / "1/purged"
    record = json.loads((run / "run.json").read_text())
    record["clients"][0]["digest"] = "0" * len(record["clients"][0]["digest"])
    (run / "run.json").write_text(json.dumps(record))
    with pytest.raises(BadInput, match="Client 0's data in digits is not what"):
        fu_flower.train(run, {"train.rounds": 4})
    assert fu_flower.forget(run, "2", "retrain").members.keys() == {"0"}
    assert last_request(run)["in_ancestry"]  # Dealt out again, its samples may be client 0's.
