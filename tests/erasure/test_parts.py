"""Requests for groups, samples and classes."""

import json
import shutil

import pytest
from support.clinic import Clinic
from support.runs import FAST, LIGHT, ROOT, contents, everything_below, model_hash, places

import fu_flower
from fu_flower import BadInput, Run
from fu_flower.strategies import registry

pytestmark = pytest.mark.light


@pytest.mark.parametrize("method", ["retrain", "ridge"])
def test_a_persons_pixels_leave_no_bit_in_the_model(method, clinic, patients, tmp_path):
    person, before, after = patients["train"][0], set(), set()
    for name in ("kept", "repainted", "deleted", "unlisted"):
        variant = Clinic(tmp_path / name)
        if name != "kept":
            variant.repaint(person)
        run = fu_flower.train(
            tmp_path / f"run-{name}", variant.settings | {"forget.method": method}
        )
        before.add(model_hash(run))
        if name in ("deleted", "unlisted"):
            variant.delete(variant.paths(person), rows_too=name == "unlisted")
        after.add(model_hash(fu_flower.forget(run, groups=person)))
        assert not fu_flower.status(run)["requests"][0]["in_ancestry"]
    assert (len(before), len(after)) == (2, 1)


def test_the_site_stays_and_the_person_is_left_out_for_good(fu, clinic, run, patients, cache):
    person, before = patients["train"][0], places(run)
    paths, pixels = clinic.paths(person), clinic.pixels(clinic.paths(person))
    status, out, errors = fu("forget", run, "--group", person, "--everywhere", "--ticket", "T-1")
    assert (status, "1 group (4 samples)" in out) == (0, True)
    assert places(run) == {name: place for name, place in before.items() if name not in paths}
    described = fu_flower.status(run)
    assert {client["state"] for client in described["clients"]} == {"member"}
    assert [target["scope"] for target in described["requests"][0]["targets"]] == ["group"]
    assert fu_flower.audit(run, {"audit.margin": 0.4})["rows"][-1]["basis"] == "by-construction"
    fu_flower.report(run)
    assert person.encode() not in everything_below(run) + (out + errors).encode()
    assert all(image in everything_below(cache) for image in pixels)

    (receipt,) = fu_flower.purge(run)
    clinic.admit(person, "west")
    fu_flower.train(run, {"train.rounds": 3})
    assert places(run).keys() == before.keys() - set(paths)
    assert not any(secret in everything_below(run, cache) for secret in (person.encode(), *pixels))
    assert all(receipt["sites"].values())
    assert fu_flower.status(run)["requests"][0]["derived"] == {}


def test_samples_come_from_flags_and_from_a_spreadsheets_list(fu, clinic, run, tmp_path):
    first, *others = (row[0] for row in clinic.rows[:20:4])
    lines = ["path", *(f'"{path}"'.replace("/", "\\") for path in others), ""]
    (listed := tmp_path / "ids.txt").write_bytes("\r\n".join(lines).encode("utf-16"))
    before = places(run)
    assert fu("forget", run, "--sample", first, "--samples-from", listed)[0] == 0
    assert before.keys() - places(run).keys() == {first, *others}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--group", "Jane-Roe-000", "--group", "Nobody"], "No site holds the group 'Nobody'"),
        (["--sample", "scans/none.png"], "No site holds the sample 'scans/none.png'"),
        (["--group", "Jane-Roe-000", "--client", "west"], "west does not hold the group 'Jane"),
        (["--class", "digit 9"], "no class 'digit 9'"),
        (["--class", "digit 0", "--class", "digit 1", "--class", "digit 2"], "fewer than two"),
        (["--client", "west", "--group", ""], "is empty"),
        (["--client", "west", "forget.group="], "is empty"),
        (["--client", "west", "--samples-from", "/dev/null"], "lists no id"),
        (["--group", "Jane-Roe-000", "--method", "zerofu"], "clients and classes, and not groups"),
        (["--client", "west", "--method", "prune"], "classes, and not clients"),
        ([], "Name what to forget"),
    ],
)
def test_a_request_that_is_refused_changes_nothing(words, cause, fu, run):
    before = contents(run)
    status, _, errors = fu("forget", run, *words)
    assert (status, cause in errors, contents(run)) == (2, True, before), errors


def test_a_client_says_where_to_look(clinic, run):
    person = clinic.admit("Twice", "east")
    clinic.admit("Twice", "west")
    fu_flower.forget(run, "east", groups=person)
    assert {places(run)[path][0] for path in clinic.paths(person)[4:]} == {"west"}
    assert places(run).keys().isdisjoint(clinic.paths(person)[:4])
    assert Run.open(run).members.keys() == {"east", "north", "west"}


def test_deleted_files_stop_only_the_methods_that_need_them(fu, clinic, run, patients):
    person = patients["train"][0]
    clinic.delete(clinic.paths(person))
    status, _, errors = fu("forget", run, "--group", person, "--method", "salun")
    assert (status, "4 of them are deleted" in errors) == (2, True)
    assert fu("forget", run, "--group", patients["train"][1])[0] == 2
    assert fu("forget", run, "--group", person, "--method", "continue")[0] == 0
    assert len(Run.open(run).record.requests) == 1
    result = fu_flower.audit(run)
    assert "deleted before the request: 4" in " ".join(result["limits"])


def test_a_person_who_was_held_out_is_erased_too(run, patients, clinic):
    person = patients["test"][0]
    with pytest.raises(BadInput, match="were held out"):
        fu_flower.forget(run, groups=person, method="ssd")
    fu_flower.forget(run, groups=person, method="retrain")
    assert places(run).keys().isdisjoint(clinic.paths(person))
    assert fu_flower.audit(run, {"audit.retrainings": 1})["rows"][-1]["verdict"] == "forgotten"


def test_a_small_request_says_so_and_names_the_exact_methods(run, patients):
    fu_flower.forget(run, groups=patients["train"][0], method="continue")
    *_, row = fu_flower.audit(run, {"audit.retrainings": 2, "audit.margin": 0.5})["rows"]
    assert row["verdict"] == "inconclusive"
    assert all(words in row["reasons"]["verdict"] for words in ("too small", "retrain", "ridge"))


def test_repeating_is_harmless_and_another_method_redoes_it(run, patients):
    first, second = patients["train"][:2]
    retrained = model_hash(fu_flower.forget(run, groups=[first, second]))
    before = contents(run)
    for again in ([second, first], first):
        fu_flower.forget(run, groups=again)
    assert contents(run) == before
    assert model_hash(fu_flower.forget(run, groups=[first, second], method="not")) != retrained
    assert fu_flower.status(run)["requests"][0]["in_ancestry"]


def test_what_a_comparison_supposed_is_purged_with_another_person(clinic, run, patients):
    at_east = [p for p in patients["train"] if places(run)[clinic.paths(p)[0]][0] == "east"]
    record = (run / "run.json").read_bytes()
    fu_flower.compare(run, None, "retrain", {"audit.retrainings": 1}, groups=at_east[0])
    assert (run / "run.json").read_bytes() == record
    assert list(run.glob("references/*/round-*"))
    fu_flower.purge(fu_flower.forget(run, groups=at_east[1]))
    assert not [*run.glob("references/*/round-*"), *run.glob("comparisons/*/*")]


@pytest.mark.parametrize(
    ("scope", "named"), [("class", {"classes": "digit 1"}), ("group", {"groups": "Jane-Roe-000"})]
)
def test_every_method_serves_the_scopes_that_it_declares(scope, named, clinic, tmp_path):
    more = {"train.prepare-for": "all", "server.data": clinic.folder, "fedsycle.alpha": 1}
    more |= {"fedsycle.compact-encoder": "fixed", "data.test": 0.01, "data.validation": 0.01}
    run = fu_flower.train(tmp_path / "run", clinic.settings | more)
    rows = {row["id"]: row for row in fu_flower.compare(run, **named)["rows"]}
    declared = {m["name"] for m in fu_flower.methods() if scope in m["scopes"]}
    assert {name for name in registry.METHODS if rows[name]["verdict"]} == declared
    exact = {name for name in declared if rows[name]["basis"] == "by-construction"}
    assert exact <= {"retrain", "ridge", "fedsycle", "knot"}
    assert rows["ssd"]["model_hash"] != rows["original"]["model_hash"]


def test_a_class_goes_and_masking_it_does_not_pass(tmp_path):
    values = FAST | {"data.limit": 700, "data.partition": "iid", "train.rounds": 6}
    values |= {"forget.class": "3", "forget.method": "retrain", "audit.retrainings": 3}
    values |= {"seed": 2, "train.epochs": 2, "train.batch-size": 16, "audit.features": 0}
    run = fu_flower.run(tmp_path / "run", values)
    rows = {row["id"]: row for row in json.loads((run.path / "audit.json").read_text())["rows"]}
    assert rows["original"]["metrics"]["forgotten_acc"] > 0.5
    assert rows["masked"]["metrics"]["forgotten_acc"] == 0
    assert rows["retrain"]["metrics"]["forgotten_acc"] == 0
    verdicts = [rows[name]["verdict"] for name in ("original", "masked", "retrain")]
    assert verdicts == ["not-forgotten", "not-forgotten", "forgotten"]
    assert "It must not pass, and is not-forgotten" in (run.path / "report.html").read_text()
    assert fu_flower.evaluate(run)["per_class"]["3"]["examples"] == 0


def test_zerofu_forgets_a_class_that_is_all_that_a_client_has(tmp_path, caplog):
    values = LIGHT | {"data.partition": "disjoint", "data.clients": 10}
    run = fu_flower.train(tmp_path / "run", values)
    holder = next(client for client, counts in run.label_counts().items() if counts[3])
    run = fu_flower.forget(run, classes="3")
    assert (run.record.requests[0].method, "guided" in caplog.text) == ("zerofu", False)
    assert (holder in run.staying, holder in run.members) == (True, False)
    fu_flower.purge(run)
    assert not any(counts[3] for counts in Run.open(run).stored_label_counts().values())
    assert fu_flower.train(run, {"train.rounds": 3}).rounds == 3


def test_a_run_for_zerofu_retrains_for_a_sample(trained):
    sample = next(iter(places(trained)))
    assert fu_flower.forget(trained, samples=sample).record.requests[0].method == "retrain"
    assert fu_flower.forget(trained, 2).record.requests[1].settings["zerofu.recipe"] == "rehearsal"


def test_a_lost_key_stops_training_before_erased_data_returns(clinic, run, patients):
    fu_flower.forget(run, groups=patients["train"][0])
    (run / "sealed-key.json").unlink()
    clinic.admit()
    with pytest.raises(BadInput, match="needs the run's key for ids"):
        fu_flower.train(run, {"train.rounds": 3})


def test_a_sweep_takes_people_and_keeps_their_ids_out(clinic, tmp_path):
    (preset := tmp_path / "sweep.toml").write_text(
        '[sweep]\nmethods = ["continue"]\nforget.group = ["Jane-Roe-000", "Jane-Roe-001"]'
    )
    values = {key: value for key, value in clinic.settings.items() if key != "forget.method"}
    means = fu_flower.sweep(preset, tmp_path / "sweep", values)
    assert {row["cases"] for row in means} == {2}
    assert b"Jane-Roe" not in everything_below(tmp_path / "sweep")
    with pytest.raises(BadInput, match="group 'Nobody'"):
        fu_flower.sweep(preset, tmp_path / "sweep", values | {"forget.group": "Nobody"})


@pytest.mark.parametrize("name", ["applied", "purged"])
def test_a_run_of_format_1_takes_the_new_requests(name, tmp_path):
    run = shutil.copytree(ROOT / "tests/formats/1" / name, tmp_path / "stored")
    sample = next(n for n, (client, _) in places(run).items() if client == "0")
    fu_flower.forget(run, samples=sample, method="ridge")
    fu_flower.purge(fu_flower.forget(run, classes="3", method="retrain"))
    assert [request["derived"] for request in fu_flower.status(run)["requests"]] == [{}] * 3
    assert sample not in places(run)
    assert json.loads((run / "run.json").read_text())["format"] > 1
