"""The default method, what a run collects for it, results that are held back, and repeats."""

import html
import shutil

import pytest
from support.internals import train_on
from support.runs import LIGHT, ROOT, contents, model_hash, rounds_of
from support.sites import SiteGrid
from support.tables import HEADER, SETTINGS, save_csv
from support.tables import patients as rows_of_patients

import fu_flower
from fu_flower import BadInput, Run, RunFailed, client_app
from fu_flower.ops.harm import is_clearly_worse

DEFAULTS = {key: value for key, value in LIGHT.items() if key != "forget.method"}
SITES = ("east", "north", "south", "west")
TABLE = SETTINGS | {"data.validation": 0.3, "data.test": 0.1}
RUIN = "support.fakes:Untrained"


def latest(run):
    return Run.open(run).record.requests[-1]


def trained(clinic, folder, values=None):
    given = clinic.settings | {"forget.method": "auto"} | (values or {})
    return fu_flower.train(folder, given, progress=False).path


@pytest.fixture
def table(tmp_path):
    source = save_csv(tmp_path / "table.csv", rows_of_patients(600, gap=0.5))
    return fu_flower.train(tmp_path / "table", TABLE | {"data.source": str(source)}).path


@pytest.fixture
def online(tmp_path):
    """Return a function from the names of real sites to their grid."""
    rows = [row[1:] for row in rows_of_patients(400)]

    def grid(*names):
        configs = []
        for name in names:
            data = tmp_path / f"{name}.csv"
            if not data.exists():
                save_csv(data, rows[SITES.index(name) * 100 :][:100], HEADER[1:])
            configs.append({"client": name, "data": str(data), "state": str(tmp_path / name)})
        return SiteGrid(configs)

    yield grid
    client_app.release()


def train_sites(grid, run, rounds=2):
    values = SETTINGS | {"runtime": "link", "sites.patience": 0, "data.columns": "group:patient"}
    return train_on(grid, run, values | {"train.rounds": rounds}).path


@pytest.mark.parametrize("split", ["validation", "test"])
def test_a_person_who_was_held_out_needs_no_training(fu, clinic, patients, split, tmp_path):
    run = trained(clinic, tmp_path / "auto")
    before = model_hash(run)
    status, out, errors = fu("forget", run, "--group", patients[split][0])
    assert (status, model_hash(run), rounds_of(run, "retrain")) == (0, before, [])
    assert "no training" in errors
    assert "influenced no weight" in " ".join(out.split())
    row = fu_flower.audit(run)["rows"][-1]
    assert (row["verdict"], row["basis"]) == ("forgotten", "by-construction")
    fu_flower.report(run)
    fu_flower.purge(run)
    assert not fu_flower.status(run)["requests"][0]["in_ancestry"]
    fu_flower.forget(run, groups=patients["test"][1])
    assert (model_hash(run), latest(run).method) == (before, "none")
    fu_flower.forget(run, groups=patients["train"][0])
    assert (len(rounds_of(run, "retrain")), latest(run).method) == (2, "retrain")


def test_data_on_which_a_round_or_a_cluster_was_chosen_is_retrained(clinic, patients, tmp_path):
    best = trained(clinic, tmp_path / "best", {"train.keep": "best"})
    clustered = trained(clinic, tmp_path / "knot", {"train.prepare-for": "knot"})
    fu_flower.forget(clustered, groups=patients["train"][0], method="knot")
    for run in (best, clustered):
        fu_flower.forget(run, groups=patients["validation"][0])
        assert (latest(run).method, len(rounds_of(run, "retrain"))) == ("retrain", 2)


def test_no_round_and_no_cluster_was_chosen_on_test_data(clinic, patients, tmp_path):
    best = trained(clinic, tmp_path / "best", {"train.keep": "best"})
    clustered = trained(clinic, tmp_path / "knot", {"train.prepare-for": "knot"})
    fu_flower.forget(clustered, groups=patients["train"][0], method="knot")
    for run in (best, clustered):
        before = model_hash(run)
        fu_flower.forget(run, groups=patients["test"][0])
        assert (latest(run).method, model_hash(run)) == ("none", before)


def test_keeping_a_model_never_hides_what_an_earlier_request_left(clinic, patients, tmp_path):
    run, at = trained(clinic, tmp_path / "auto"), {row[3]: row[2] for row in clinic.rows}
    held_out = patients["test"][0]
    neighbour = next(name for name in patients["train"] if at[name] == at[held_out])
    fu_flower.forget(run, groups=neighbour, method="continue")
    fu_flower.forget(run, groups=held_out)
    assert latest(run).method == "retrain"


def test_a_client_that_never_trained_needs_no_training(tmp_path):
    run = fu_flower.train(tmp_path, DEFAULTS | {"train.fraction": 0.25})
    idle, before = min(run.members.keys() - run.model().ancestry), model_hash(run)
    assert (model_hash(fu_flower.forget(run, idle)), latest(run).method) == (before, "none")


def test_a_retraining_goes_on_from_before_the_leaver_joined(online, tmp_path):
    run = train_sites(online("east", "north"), tmp_path / "run")
    train_sites(online("east", "north", "south"), run, 6)
    fu_flower.forget(run, "south", grid=online("east", "north"))
    assert [line["round"] for line in rounds_of(run, "retrain")] == [3, 4, 5, 6]
    assert Run.open(run).model().ancestry == {"east", "north"}


def test_without_clients_the_request_is_recorded_and_other_methods_are_named(clinic, tmp_path):
    run = trained(clinic, tmp_path / "auto", {"train.prepare-for": "zerofu"})
    shutil.rmtree(clinic.folder)
    with pytest.raises(BadInput, match=r"is recorded.* need no client.*zerofu"):
        fu_flower.forget(run, "east")
    assert Run.open(run).pending.leavers == ["east"]
    assert fu_flower.forget(run, "east", "zerofu").pending is None


def test_only_a_simulation_on_images_of_nobody_is_prepared_for_zerofu(
    clinic, table, online, tmp_path
):
    plain = table, trained(clinic, tmp_path / "people"), train_sites(online(*SITES), tmp_path / "s")
    for run in map(Run.open, plain):
        assert (run.record.architecture.conditioned, run.label_counts()) == (False, {})
        assert not (run.path / "moments").exists()
    asked = trained(clinic, tmp_path / "asked", {"train.prepare-for": "zerofu"})
    assert Run.open(asked).record.architecture.conditioned


def test_a_study_takes_zerofu_and_a_later_request_retrains(tmp_path):
    run = fu_flower.run(tmp_path, DEFAULTS | {"audit.retrainings": 0})
    assert latest(run).method == "zerofu"
    assert latest(fu_flower.forget(run, "1")).method == "retrain"


def test_a_run_from_before_auto_gets_it_as_its_default(tmp_path):
    run = shutil.copytree(ROOT / "tests/formats/1/purged", tmp_path / "old")
    assert latest(fu_flower.forget(run, "2")).method == "retrain"


@pytest.mark.holds_back
def test_a_clearly_worse_result_needs_force(fu, table):
    before = model_hash(table)
    status, _, errors = fu("forget", table, "--client", "Köln", "--method", RUIN)
    assert (status, "--force" in errors, model_hash(table)) == (2, True, before)
    assert Run.open(table).pending
    assert fu("forget", table, "--client", "Köln", "--method", RUIN, "--force")[0] == 0
    assert model_hash(table) != before


@pytest.mark.parametrize(
    ("old", "new", "count", "is_worse"),
    [(1, 0.5, 20, True), (1, 0.8, 5, False), (0.9, 0.86, 100_000, False), (0.5, 1, 100, False)],
)
def test_a_fall_must_exceed_both_the_sampling_error_and_the_margin(old, new, count, is_worse):
    assert is_clearly_worse(old, new, count, 0.05) == is_worse


def test_a_retraining_by_all_members_is_never_held_back(table, monkeypatch):
    monkeypatch.setattr("fu_flower.ops.harm.is_clearly_worse", lambda *figures: True)
    assert fu_flower.forget(table, "Köln").pending is None


def test_held_out_data_that_shaped_only_the_network_gives_the_model_of_a_run_without_it(
    clinic, patients, tmp_path
):
    wanted = model_hash(trained(clinic, tmp_path / "wanted", {"model.mean": "0.25"}))
    run = Run.open(trained(clinic, tmp_path / "auto"))
    run.record.architecture = run.record.architecture.model_copy(update={"mean": (0.25,)})
    run.save()
    assert model_hash(fu_flower.forget(run, groups=patients["test"][0])) == wanted


def test_the_runs_own_network_comes_back_after_ridge(table):
    network = Run.open(table).architecture()
    assert fu_flower.forget(table, "Köln", "ridge").architecture() != network
    assert fu_flower.forget(table, "Zürich").architecture() == network


@pytest.mark.parametrize("later", [False, True], ids=["the latest request", "an earlier one"])
def test_a_purged_request_can_be_retrained(run, patients, later):
    fu_flower.forget(run, groups=(person := patients["train"][0]), method="continue")
    if later:
        fu_flower.forget(run, "east", "continue")
    fu_flower.purge(fu_flower.train(run, {"train.rounds": 3}))
    status = fu_flower.forget(run, groups=person, method="retrain").status()
    assert (status["rounds"], any(r["in_ancestry"] for r in status["requests"])) == (3, False)
    receipt = fu_flower.purge(run)[-1]
    assert (receipt["method"], receipt["hash_after"]) == ("retrain", status["model_hash"])
    assert not any(request["derived"] for request in fu_flower.status(run)["requests"])


def test_a_redo_drops_later_rounds_only_with_force(run):
    fu_flower.train(fu_flower.forget(run, "east"), {"train.rounds": 3})
    before = contents(run)
    fu_flower.forget(run, "east", "auto")
    with pytest.raises(BadInput, match=r"drops the 1 round .*--force"):
        fu_flower.forget(run, "east", "continue")
    assert contents(run) == before
    assert fu_flower.forget(run, "east", "continue", force=True).rounds == 2


def test_a_lost_result_is_made_again(run):
    before = model_hash(applied := fu_flower.forget(run, "east"))
    applied.model_path().unlink()
    assert model_hash(fu_flower.forget(run, "east")) == before


def test_a_retraining_without_some_sites_is_completed_by_a_repeat(online, tmp_path):
    run = train_sites(online(*SITES), tmp_path / "run", rounds=6)
    with pytest.raises(RunFailed, match=r"is recorded.* need no client"):
        fu_flower.forget(run, "east", grid=online("north"))
    partial = model_hash(fu_flower.forget(run, "east", grid=online("north", "south")))
    assert latest(run).absent == ["west"]
    assert model_hash(fu_flower.forget(run, "east", grid=online("north", "south"))) == partial
    whole = fu_flower.forget(run, "east", grid=online(*SITES))
    assert (whole.model().ancestry, latest(run).absent) == ({"north", "south", "west"}, [])
    assert model_hash(fu_flower.forget(run, "east", grid=online(*SITES))) == model_hash(whole)


@pytest.mark.parametrize("split", ["train", "test"])
def test_the_pages_say_what_auto_did_and_what_the_verdict_rests_on(
    clinic, patients, split, tmp_path
):
    run = fu_flower.forget(trained(clinic, tmp_path / "auto"), groups=patients[split][0])
    fu_flower.audit(run, {"audit.margin": 0.4})
    pages = fu_flower.report(run), fu_flower.certify(run, tmp_path / "certificate.html")
    report, certificate = (html.unescape(page.read_text("utf-8")) for page in pages)
    assert latest(run).reason in report
    for page in (report, certificate):
        assert "The verdict rests on how the model was made" in page
        assert "held under an unrelated id" in page
        assert not any(text in page for text in ("Without retrainings", "“none”", "as a whole"))
