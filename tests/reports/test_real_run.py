import html
import shlex
import shutil

import pytest
from reports.made_up import blocks_of, edit
from support.runs import FAST, model_hash

import fu_flower
from fu_flower import Run
from fu_flower.reports.blocks import Command, Gauges
from fu_flower.reports.write import write_report
from fu_flower.store.records import read_json


@pytest.fixture(scope="module")
def audited(trained_once, tmp_path_factory):
    path = shutil.copytree(trained_once, tmp_path_factory.mktemp("audited") / "run")
    fu_flower.forget(path, ["1"], "zerofu", {"zerofu.steps": FAST["zerofu.steps"] + 1})
    fu_flower.audit(path)
    return Run.open(path)


def test_the_report_shows_a_real_audit(audited):
    row = read_json(audited.path / "audit.json")["rows"][-1]
    shown = {
        gauge.title: line.value
        for group in blocks_of(audited, "measures", Gauges)
        for gauge in group.gauges
        for line in gauge.lines
        if line.label == "zerofu"
    }
    assert shown["Retained accuracy"] == row["metrics"]["retained_acc"]
    assert row["reasons"]["verdict"] in html.unescape(write_report(audited).read_text("utf-8"))
    figures = {path.stem for path in audited.path.glob("report/*.pdf")}
    assert {"labels", "curves", "client-changes", "layers", "tsne-1"} <= figures
    assert ("roc" in figures) == ("mia_auc" not in row.get("too_few", ()))


def test_its_command_gives_the_same_model(audited, fu, tmp_path, monkeypatch, no_charts):
    trained_on = shutil.copytree(audited.path, tmp_path / "run")
    edit(trained_on / "audit.json", lambda audit: audit["settings"].update({"train.rounds": 9}))
    (command,) = blocks_of(Run.open(trained_on), "repeat", Command)
    monkeypatch.chdir(tmp_path)
    words = shlex.split(command.text.replace("\\\n", ""))
    assert fu(*words[1:], "audit.retrainings=0", "audit.features=0")[0] == 0
    assert model_hash(tmp_path / "again") == model_hash(audited)


def test_after_a_purge_it_shows_the_receipt_and_nothing_of_the_leaver(
    audited, fu, tmp_path, no_charts
):
    path = shutil.copytree(audited.path, tmp_path / "run")
    assert fu("purge", path, "--yes")[0] == 0
    page = html.unescape(write_report(Run.open(path)).read_text("utf-8"))
    receipt = read_json(path / "requests" / "1" / "receipt.json")
    assert receipt["purged"] in page
    assert all(text.partition("`")[0] in page for text in receipt["remains"])
    exports = {file.stem for file in path.glob("report/*")}
    assert {"receipt", "measures-retained"} <= exports
    assert not {"labels", "roc", "tsne-1", "measures-leaver", "measures-membership"} & exports
