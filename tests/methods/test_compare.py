import csv
import json
import shutil
from pathlib import Path

import pytest
from support import internals
from support.methods import FOR_CLIENTS, QUICK, SMALL
from support.runs import contents, model_hash, pairs, rounds_of

import fu_flower
from fu_flower import Run
from fu_flower.models import Vectors


def by_id(comparison):
    return {row["id"]: row for row in comparison["rows"]}


@pytest.mark.charts
def test_all_methods_stand_in_one_table_each_with_its_own_references(prepared, fu):
    before = fu_flower.status(prepared)
    status, out, _ = fu("compare", prepared, "--client", "1", "--methods", "all", "--json")
    rows = by_id(json.loads(out))
    assert status == 0
    assert all(rows[name]["verdict"] for name in FOR_CLIENTS)
    judged_by = {name: (rows[name]["original"], *rows[name]["references"]) for name in rows}
    assert judged_by["pga"] == judged_by["zerofu"] == ("original", "same-start-1")
    assert judged_by["retrain"] == judged_by["fedgkt"] == ("original", "reference-1")
    assert judged_by["fedsycle"] == ("original", "fedsycle-reference-1")
    assert judged_by["knot"] == ("knot-original", "knot-reference-1")
    assert fu_flower.status(prepared) == before
    assert not (prepared / "audit.json").exists()

    status, out, _ = fu("compare", prepared, "--client", "1", "--methods", "knot,continue")
    assert "knot: from knot-original, and judged against knot-reference-1" in out
    assert all(heading in out for heading in ("Verdict", "MIA AUC", "Rounds", "Sent", "Stored"))
    assert "Cost against distance from retraining" in (prepared / "report.html").read_text()
    table = list(csv.reader((prepared / "report" / "comparison.csv").read_text().splitlines()))
    assert [row[0] for row in table[1:4]] == ["original", "reference-1", "continue"]


def test_the_costs_are_those_of_the_messages_and_the_files(prepared):
    rows = by_id(fu_flower.compare(prepared, "1", "continue,zerofu,fedrecovery"))
    model = Run.open(prepared).model()
    down = sum(value.nbytes for value in model.weights.values())
    up = 8 * sum(value.numel() for value in model.weights.values())
    costs = {
        name: [row["metrics"][key] for key in ("rounds", "bytes_sent", "bytes_stored")]
        for name, row in rows.items()
    }
    loss, counts = 5 * 8, 2 * 8
    assert costs["continue"] == [2, 4 * (2 * (down + up + loss + counts) + down + counts), 0]
    assert costs["zerofu"] == [0, 0, 0]
    stored = 3 * 5 * 4 * Vectors(model.architecture).length
    assert costs["fedrecovery"] == [0, 0, pytest.approx(stored, rel=0.05)]


def test_a_row_is_what_forgetting_and_auditing_give(prepared):
    compared = by_id(fu_flower.compare(prepared, "1", "fedquit,not"))["fedquit"]
    rows = by_id(fu_flower.audit(fu_flower.forget(prepared, "1", "fedquit")))
    audited = rows["fedquit"]
    for key in ("model_hash", "verdict", "same_start"):
        assert compared[key] == audited[key]
    for one, other in zip(compared["statistics"], audited["statistics"], strict=True):
        assert one == other | {key: pytest.approx(other[key]) for key in ("interval", "difference")}
    assert [len(rounds_of(prepared, stage)) for stage in ("reference", "same-start")] == [3, 3]
    (reference,) = (rows[name]["metrics"] for name in audited["references"])
    names = "retained_acc", "forgotten_acc", "mia_auc"
    gaps = [abs(audited["metrics"][name] - reference[name]) for name in names]
    assert compared["distance"] == pytest.approx(sum(gaps) / 3)
    assert "tests" not in audited


def test_after_a_request_its_clients_are_compared_from_the_model_before_it(prepared):
    original = model_hash(prepared)
    fu_flower.audit(fu_flower.forget(prepared, "1", "retrain"))
    kept = [(prepared / name).read_bytes() for name in ("run.json", "audit.json")]
    rows = by_id(fu_flower.compare(prepared, "1", "federaser,knot"))
    assert rows["original"]["model_hash"] == original
    assert [(prepared / name).read_bytes() for name in ("run.json", "audit.json")] == kept
    page = fu_flower.report(prepared).read_text()
    assert page.index('id="verdict"') < page.index('id="comparison"')


def test_scoring_in_groups_gives_the_same_rows(prepared, monkeypatch):
    together = fu_flower.compare(prepared, "1", "not,pga,continue")["rows"]
    internals.replace(monkeypatch, "bytes that a comparison scores at once", 1)
    apart = fu_flower.compare(prepared, "1", "not,pga,continue")["rows"]
    assert [(r["id"], r["verdict"]) for r in apart] == [(r["id"], r["verdict"]) for r in together]
    assert [r["distance"] for r in apart] == pytest.approx([r["distance"] for r in together])


def test_a_failure_is_a_row_and_the_rest_go_on(prepared, fu):
    methods = "support.methods:Crashes,support.methods:NotFinite,continue"
    status, out, _ = fu("compare", prepared, "--client=1", f"--methods={methods}", "--json")
    rows = by_id(json.loads(out))
    assert (status, rows["crashes"]["verdict"], rows["not-finite"]["verdict"]) == (0, None, None)
    assert "ZeroDivisionError" in rows["crashes"]["reasons"]["verdict"]
    assert rows["continue"]["verdict"]
    assert rows["crashes"].keys() == rows["continue"].keys() - {"too_few"}
    assert "&lt;b&gt;oops" in (prepared / "report.html").read_text()


def test_an_interrupted_comparison_resumes(prepared, monkeypatch):
    methods = "continue,support.methods:Interrupted"
    monkeypatch.setenv("INTERRUPT", "1")
    with pytest.raises(KeyboardInterrupt):
        fu_flower.compare(prepared, "1", methods)
    done = contents(prepared / "comparisons")
    monkeypatch.delenv("INTERRUPT")
    assert by_id(fu_flower.compare(prepared, "1", methods))["interrupted"]["verdict"]
    assert done.items() < contents(prepared / "comparisons").items()


@pytest.fixture(scope="module")
def plain_once(tmp_path_factory):
    values = {"train.prepare-for": "retrain", "data.public": 0, "audit.retrainings": 1}
    return fu_flower.train(tmp_path_factory.mktemp("plain"), SMALL | values, progress=False).path


@pytest.fixture
def plain(plain_once, tmp_path):
    return Path(shutil.copytree(plain_once, tmp_path / "plain"))


def test_a_plain_run_gives_the_data_free_methods_an_original_of_their_own(plain):
    rows = by_id(fu_flower.compare(plain, "1", "all"))
    for name, family in (("fedgkt", "reference"), ("zerofu", "same-start")):
        assert rows[name]["original"] == "conditioned-original"
        assert rows[name]["references"] == [f"conditioned-{family}-1"]
    assert (rows["not"]["original"], rows["knot"]["original"]) == ("original", "knot-original")
    refused = {name for name, row in rows.items() if row["verdict"] is None}
    assert refused == {"federaser", "fedrecovery", "fedkdu", "pga", "fedsycle", "prune"}
    assert "train.prepare-for=pga" in rows["pga"]["reasons"]["verdict"]
    assert not Run.open(plain).model().architecture.conditioned


def test_a_client_that_has_withdrawn_trains_no_original(plain):
    fu_flower.forget(plain, "1", "continue")
    before = contents(plain)
    with pytest.raises(fu_flower.BadInput, match=r"train\.prepare-for=knot"):
        fu_flower.compare(plain, "1", "knot")
    assert contents(plain) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compare", "--client=1", "--methods=not,federaser"], "train.prepare-for=federaser"),
        (["compare", "--client=1", "--methods=fedsycle"], "server.data"),
        (["compare", "--client=1", "--methods=fedquitt"], "Did you mean 'fedquit'"),
        (["compare", "--client=1", "--methods=,"], "at least one method"),
        (["compare", "--client=9", "--methods=not"], "no client '9'"),
        (["compare", "--client=1", "--methods=not", "not.recovery-rounds=0"], "greater than"),
        (["compare", "--client=1", "--methods=os:path"], "is no method"),
        (["compare", "--client=1", "--methods=support.methods:Nameless"], "a `name`"),
        (["forget", "--client=1", "--method=knot"], "train.prepare-for=knot"),
        (["forget", "--client=1", "--method=pga"], "train.prepare-for=pga"),
        (["forget", "--client=1", "--method=fedgkt"], "train.prepare-for=fedgkt"),
    ],
)
def test_what_cannot_run_is_refused_before_any_work(plain, fu, arguments, message):
    before = contents(plain)
    status, _, error = fu(arguments[0], plain, *arguments[1:])
    assert (status, message in error) == (2, True), error
    assert contents(plain) == before


def test_the_methods_of_a_run_say_why_they_are_not_possible(plain, prepared):
    assert all(method["possible"] for method in fu_flower.methods(prepared))
    possible = {method["name"] for method in fu_flower.methods(plain) if method["possible"]}
    newer = {"ridge", "ssd", "salun", "scrub", "neggrad", "prune"}
    assert possible - newer == {
        "retrain",
        "continue",
        "ewc-sga",
        "mode",
        "fedosd",
        "not",
        "fedquit",
    }
    assert newer < possible


def test_the_main_job_prepares_for_its_own_method(tmp_path, fu):
    values = SMALL | QUICK | {"forget.method": "pga", "audit.retrainings": 1}
    status, out, _ = fu("run", *pairs(values), "--out", tmp_path)
    assert (status, "pga" in out) == (0, True)
    shutil.rmtree(tmp_path / "history")
    assert fu("forget", tmp_path, "--client=0", "pga.lr=0.1")[0] == 2
