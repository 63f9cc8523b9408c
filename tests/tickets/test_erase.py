"""`fu erase`: from open tickets to true certificates."""

import json
import shutil
from itertools import count

import pytest
from support.kills import killed_at
from support.runs import everything_below
from support.ward import SITES, Ward

import fu_flower
from fu_flower import BadInput, RunFailed


def examples(ward):
    return {name: client.examples for name, client in ward.opened.members.items()}


@pytest.mark.parametrize("is_real", [False, True])
def test_one_change_closes_tickets_of_every_kind(tmp_path, is_real):
    ward = Ward(tmp_path, is_real)
    trained, tested = ward.patient("east", "train"), ward.patient("north", "test")
    ward.add("person", groups=trained)
    ward.add("tested", groups=tested)
    ward.add("sample", samples=f"east/{ward.patient('east', 'train', 1)}/0")
    ward.add("hospital", "west")
    ward.add("at the hospital", "west", groups="17")
    ward.add("nobody", groups="Nobody-1")
    states = ward.erase(organisation="St <Mary>")
    assert states == dict.fromkeys(states, "closed") | {"nobody": "not-held"}

    (request,) = ward.opened.record.requests
    assert (request.state, request.method, request.leavers) == ("purged", "retrain", ["west"])
    assert not (ward.run / "references").exists()
    assert list(ward.opened.members) == ["east", "north"]
    assert {name: ward.facts(name)["extent"] for name in states} == {
        "person": "1 group at 1 data holder",
        "tested": "1 group at 1 data holder",
        "sample": "1 sample at 1 data holder",
        "hospital": "all data of 1 data holder",
        "at the hospital": "1 group at 1 data holder",
        "nobody": "1 group",
    }
    facts = ward.facts("person")
    assert (facts["verdict"], facts["basis"]) == ("forgotten", "by-construction")
    assert (facts["scopes"], "copies" in facts["unchecked"]) == (["group"], False)
    assert (facts["purge"]["left"], facts["hash_after"]) == (0, ward.opened.card().hash)
    assert ward.facts("nobody")["verdict"] is ward.facts("nobody")["purge"] is None
    page = (ward.to / "person.html").read_text()
    assert "Issued by St &lt;Mary&gt;" in page
    assert "What others must delete" in page
    assert not any(
        name.encode() in everything_below(ward.run, ward.to) for name in (trained, "Nobody-1")
    )
    assert not any(site in page for site in (" east", " north", " west"))
    assert ward.erase() == {}


def test_a_batch_gives_the_model_of_a_run_that_never_had_the_data(tmp_path):
    values = {"train.algorithm": "ridge", "ridge.noise": 0, "train.rounds": 1}
    (tmp_path / "without").mkdir()
    ward, gone = Ward(tmp_path, values=values), []
    for n, site in enumerate(["east", "north"]):
        gone.append(ward.patient(site, "train"))
        ward.add(f"T-{n}", groups=gone[-1])
    ward.add("hospital", "west")
    ward.train()
    assert set(ward.erase().values()) == {"closed"}
    table = (tmp_path / "all.csv").read_text().splitlines(keepends=True)
    left = (line for line in table if not any(name in line for name in [*gone, "west"]))
    (tmp_path / "without" / "all.csv").write_text("".join(left))
    given = ward.opened.record.settings | {"data.source": tmp_path / "without" / "all.csv"}
    fresh = fu_flower.train(tmp_path / "without" / "run", given | {"train.rounds": 1})
    assert fresh.card().hash == ward.opened.card().hash


def test_a_person_in_the_test_data_alone_costs_no_training(ward):
    before = ward.opened.card().hash
    fu_flower.export(ward.run, ward.folder / "model")
    ward.add("T-1", groups=ward.patient("east", "test"))
    assert ward.erase() == {"T-1": "closed"}
    assert (ward.facts("T-1")["method"], ward.opened.card().hash) == ("none", before)
    assert fu_flower.verify(ward.signed("T-1"), model=ward.folder / "model")
    assert [export["stale"] for export in ward.opened.status()["exports"]] == [False]


@pytest.mark.parametrize("is_real", [False, True])
def test_a_second_ticket_for_an_erased_person_gets_its_own_certificate(tmp_path, is_real):
    ward = Ward(tmp_path, is_real)
    ward.add("first", groups=(patient := ward.patient("east", "train")))
    ward.erase()
    ward.add("second", groups=patient.lower(), received="2031-01-31")
    ward.add("their visit", samples=f"east/{patient}/1")
    fu_flower.forget(ward.run, groups=patient, ticket="by hand", grid=ward.grid())
    assert ward.erase() == dict.fromkeys(["second", "their visit", "by hand"], "closed")
    facts = ward.facts("second")
    assert (facts["outcome"], facts["request"]) == ("erased-earlier", "1")
    assert (facts["received"], facts["due"]) == ("2031-01-31", "2031-02-28")
    assert len(ward.opened.record.requests) == 1
    assert "first" not in json.dumps(facts)


def test_a_later_ticket_can_widen_an_erasure_to_all_sites(ward):
    ward.add("first", groups=(patient := ward.patient("east", "train")))
    ward.erase()
    ward.add("second", groups=patient, everywhere=True)
    assert ward.erase() == {"second": "closed"}
    assert ward.facts("second")["request"] == "1"
    before = examples(ward)
    ward.admit("north", patient)
    ward.train({"train.rounds": 3})
    assert examples(ward) == before
    assert not ward.opened.members["north"].held_out


def test_a_question_holds_up_no_other_ticket_and_is_answered_by_adding_again(ward, fu):
    ward.add("whose", groups="17")
    ward.add("clear", groups=ward.patient("east", "train"))
    status, out, _ = fu("erase", ward.run, "--to", ward.to, "--yes")
    assert (status, "held by east, north, west" in out, "hmac" in out) == (1, True, False)
    assert [ward.ticket(name)["state"] for name in ("whose", "clear")] == ["open", "closed"]
    assert fu("ticket", "add", ward.run, "--ticket", "whose", "--client", "north")[0] == 0
    assert fu("erase", ward.run, "--to", ward.to, "--yes")[0] == 0
    request = ward.opened.record.requests[-1]
    assert (request.holders, request.leavers) == (["north"], [])
    ward.add("whose again", groups="17")
    assert ward.erase() == {"whose again": "open"}
    assert "north (erased there)" in ward.ticket("whose again")["waits"]


def test_an_id_at_another_site_than_is_named_is_not_called_unheld(ward):
    ward.add("T-1", "east", groups=ward.patient("north", "train"))
    assert ward.erase() == {"T-1": "open"}
    assert "not at east, but at north" in ward.ticket("T-1")["waits"]


def test_without_groups_nobody_is_certified_as_not_held(tmp_path):
    ward = Ward(tmp_path, values={"data.columns": "client:hospital,ignore:patient"})
    ward.add("T-1", groups="Roe-east-01")
    assert ward.erase() == {"T-1": "open"}
    assert "has no groups" in ward.ticket("T-1")["waits"]


def test_while_a_site_is_away_tickets_name_it_and_nothing_changes(sites):
    before = sites.opened.card().hash
    sites.add("person", "east", groups=sites.patient("east", "train"))
    sites.add("nobody", "east", groups="Nobody")
    sites.online.remove("west")
    assert sites.erase() == {"person": "open", "nobody": "open"}
    assert all("waits for west" in sites.ticket(name)["waits"] for name in ("person", "nobody"))
    assert (sites.opened.card().hash, sites.opened.record.requests) == (before, [])
    sites.online.append("west")
    assert sites.erase() == {"person": "closed", "nobody": "not-held"}


def test_a_hospital_that_is_gone_for_good_can_still_leave(sites):
    sites.online.remove("west")
    sites.add("T-1", "west")
    assert sites.erase() == {"T-1": "closed"}
    assert "Not confirmed by 1 site" in (sites.to / "T-1.html").read_text()


def test_a_method_that_fails_its_audit_closes_and_purges_nothing(tmp_path):
    ward = Ward(tmp_path, values={"audit.retrainings": 2, "continue.rounds": 1})
    ward.add("T-1", groups=ward.patient("east", "train"))
    assert ward.erase("continue") == {"T-1": "open"}
    (request,) = ward.opened.record.requests
    assert (request.state, ward.opened.verdict(request)) == ("applied", "inconclusive")
    assert ward.opened.keeps_model_before(request)
    assert "inconclusive" in ward.ticket("T-1")["waits"]
    assert not ward.to.exists()
    fu_flower.export(ward.run, tmp_path / "model")
    assert ward.erase() == {"T-1": "closed"}
    assert ward.facts("T-1")["method"] == "retrain"
    with pytest.raises(RunFailed, match="from before the erasure"):
        fu_flower.verify(ward.signed("T-1"), model=tmp_path / "model")


def test_a_method_that_cannot_serve_records_no_request(ward):
    ward.add("T-1", groups=ward.patient("east", "train"))
    assert ward.erase("zerofu") == {"T-1": "open"}
    assert "zerofu cannot run here" in ward.ticket("T-1")["waits"]
    assert ward.opened.record.requests == []


def test_a_dry_run_shows_the_plan_and_changes_nothing(ward, fu):
    ward.add("whose", groups="17")
    ward.add("nobody", groups="Nobody")
    before = everything_below(ward.run)
    more = "--ticket", "new", "--group", ward.patient("east", "train")
    status, out, _ = fu("erase", ward.run, "--dry-run", "--json", *more)
    plan = json.loads(out)
    assert [t["state"] for t in plan["tickets"]] == ["open", "not-held", "closed"]
    assert (status, plan["method"], plan["rounds"], plan["is_audited"]) == (0, "retrain", 2, False)
    assert plan["estimated_seconds"] > 0
    assert "would change once, by retrain" in fu("erase", ward.run, "--dry-run", *more)[1]
    assert everything_below(ward.run) == before


@pytest.mark.parametrize("stride", [7, pytest.param(1, marks=pytest.mark.slow)])
def test_it_resumes_after_a_kill_at_any_step(tmp_path, stride):
    (first := tmp_path / "first").mkdir()
    ward = Ward(first, values={"train.rounds": 1}, patients=8)
    ward.add("person", groups=ward.patient("east", "train"))
    ward.add("hospital", "west")
    ward.add("nobody", groups="Nobody")
    trained, hashes = ward.run, set()
    for step in count(0, stride):
        ward.run, ward.to = shutil.copytree(trained, tmp_path / f"{step}"), tmp_path / f"to-{step}"
        with killed_at(step) as kills:
            ward.erase()
        ward.erase()
        outcomes = [ward.facts(name)["outcome"] for name in ("person", "hospital", "nobody")]
        assert outcomes == ["erased", "erased", "not-held"], step
        assert ward.facts("person")["purge"]["left"] == 0, step
        assert [request.state for request in ward.opened.record.requests] == ["purged"], step
        hashes.add(ward.opened.card().hash)
        if not kills:
            break
    assert (step > 15, len(hashes)) == (True, 1)


def test_tickets_of_fu_forget_are_all_kept_and_closed(ward, fu, tmp_path):
    (tmp_path / "people.txt").write_text(f"group\n{ward.patient('east', 'train')}\n")
    named = "forget", ward.run, "--groups-from", tmp_path / "people.txt"
    assert fu(*named, "--ticket", "A", "--ticket", "B")[0] == fu(*named, "--ticket", "C")[0] == 0
    status, _, err = fu("forget", ward.run, "--client", "west", "--ticket", "A")
    assert (status, "another request" in err) == (2, True)
    status, out, _ = fu("forget", ward.run, "--client", "west")
    assert (status, "Request 2" in out, "Request 1" in out) == (0, True, False)
    assert fu_flower.audit(ward.run, {"audit.retrainings": 1}, request="B")["request"] == "1"
    fu_flower.certify(ward.run, tmp_path / "B.html", "B")
    assert fu_flower.verify(tmp_path / "B.json")["certificate"]["ticket"] == "B"
    assert ward.erase() == dict.fromkeys("ABC", "closed")
    out = fu("purge", ward.run, "--yes")[1]
    assert ("requests/2/receipt" in out, "requests/1/receipt" in out) == (True, False)


def test_a_patients_report_has_no_figure_from_a_few_rows(ward, fu):
    fu_flower.forget(ward.run, groups=ward.patient("east", "train"))
    out = fu("audit", ward.run)[1]
    page = fu_flower.report(ward.run).read_text()
    assert "mia_auc" in json.loads((ward.run / "audit.json").read_text())["rows"][0]["too_few"]
    assert ("Retained" in out, "AUC" in out, "Leaver" in out) == (True, False, False)
    assert not any(text in page for text in ("No figure for", "<h4>Membership", 'id="roc"'))


@pytest.mark.parametrize("is_real", [False, True])
def test_a_tickets_data_trains_no_more_until_it_is_withdrawn(tmp_path, is_real, caplog):
    ward = Ward(tmp_path, is_real)
    before = examples(ward)
    ward.add("person", groups=ward.patient("east", "train").lower())
    ward.add("hospital", "west")
    ward.train({"train.rounds": 3})
    last = json.loads((ward.run / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["clients"] == ["east", "north"]
    assert examples(ward) == {"east": before["east"] - 2, "north": before["north"]}
    for name in ("person", "hospital"):
        fu_flower.withdraw_ticket(ward.run, name)
    ward.train({"train.rounds": 4})
    assert examples(ward) == before
    assert "have changed" not in caplog.text


def test_a_ticket_that_comes_during_training_holds_from_the_next_round(tmp_path, monkeypatch):
    from fu_flower.strategies import FedAvg

    def trained(name, rounds, ticket_after):
        (tmp_path / name).mkdir()
        ward, usual = Ward(tmp_path / name, values={"train.schedule": "constant"}), FedAvg.round

        def with_ticket(trainer, grid, model, number):
            if number == ticket_after + 1:
                ward.add("T-1", groups=ward.patient("east", "train"))
                ward.add("T-2", "west")
            return usual(trainer, grid, model, number)

        with monkeypatch.context() as patch:
            patch.setattr(FedAvg, "round", with_ticket)
            ward.train({"train.rounds": rounds})
        return ward

    ward = trained("during", 4, 3)
    lines = map(json.loads, (ward.run / "metrics.jsonl").read_text().splitlines())
    assert [line["clients"] for line in lines][2:] == [list(SITES), ["east", "north"]]
    assert ward.erase() == {"T-1": "closed", "T-2": "closed"}


def test_a_site_refuses_a_server_that_was_restored_from_an_old_backup(sites):
    backup = shutil.copytree(sites.run, sites.folder / "backup")
    sites.add("T-1", groups=sites.patient("east", "train"))
    fu_flower.erase_plan(sites.run, grid=sites.grid())
    fu_flower.evaluate(backup, grid=sites.grid())
    sites.erase()
    before = fu_flower.Run.open(backup).card().hash
    with pytest.raises((BadInput, RunFailed), match="1 erasure that this run folder lacks"):
        fu_flower.train(backup, {"train.rounds": 3}, grid=sites.grid())
    assert fu_flower.Run.open(backup).card().hash == before
    assert sites.train({"train.rounds": 3}).rounds == 3


def test_a_new_hospital_joins_a_simulation_with_all_erasures_in_force(ward):
    ward.add("T-1", groups=(patient := ward.patient("east", "train")), everywhere=True)
    ward.erase()
    ward.admit("south", patient, *(f"Doe-{n}" for n in range(10)))
    run = ward.train({"train.rounds": 4})
    assert run.members["south"].samples == 20
    assert "south" in run.card().ancestry
    assert "ran without" not in fu_flower.certify(run, ward.folder / "again.html").read_text()
