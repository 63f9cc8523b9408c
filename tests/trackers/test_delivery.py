"""Which rounds reach a tracker, whichever tracker it is."""

import shutil
import sys

import pytest
from support.pages import blocks
from support.runs import FAST, contents, model_hash, pairs, rounds_of
from support.trackers import OWN, Recording, received, recorded

import fu_flower
from fu_flower.ops.sweep.grid import cells
from fu_flower.requests.versions import DataVersion, ErasedData
from fu_flower.store.metrics import stage_id, without_erased

TRACKED = {"log.to": OWN}


def train(run, values):
    return fu_flower.train(run, values, progress=False)


def test_a_tracker_gets_the_rounds_and_changes_no_weight(trained, tmp_path):
    run = train(tmp_path / "tracked", FAST | TRACKED)
    assert model_hash(run) == model_hash(trained)
    for name in ("loss", "val_acc_before", "val_acc", "seconds", "bytes"):
        got = [(n, metrics[name]) for _, n, metrics in Recording.rounds if name in metrics]
        assert got == recorded(run, "train", name) != []
    stage = Recording.rounds[0][0]
    assert (stage.run, stage.settings["train.epochs"]) == ("tracked", 1)
    assert Recording.closed == [("train", False)]


def test_it_can_be_added_to_a_finished_run_and_taken_away(trained):
    assert train(trained, TRACKED).settings.log.to == (OWN,)
    assert received() == {"train": [1, 2]}
    train(trained, {"train.rounds": 3, "log.to": ""})
    assert received() == {"train": [1, 2]}
    train(trained, {"train.rounds": 4} | TRACKED)
    assert received() == {"train": [1, 2, 3, 4]}
    assert len({stage.id for stage, *_ in Recording.rounds}) == 1


def test_an_interrupted_run_sends_each_round_once(trained, monkeypatch):
    monkeypatch.setattr(Recording, "fault", KeyboardInterrupt)
    monkeypatch.setattr(Recording, "fails_at", 3)
    with pytest.raises(KeyboardInterrupt):
        train(trained, {"train.rounds": 4} | TRACKED)
    assert (received(), Recording.closed) == ({"train": [1, 2]}, [("train", True)])
    monkeypatch.setattr(Recording, "fails_at", None)
    train(trained, {})
    assert received() == {"train": [1, 2, 3, 4]}


def test_a_failing_tracker_costs_a_warning_and_catches_up(trained, monkeypatch, fu):
    monkeypatch.setattr(Recording, "fails_at", 3)
    status, _, err = fu("train", "train.rounds=4", f"log.to={OWN}", "--out", trained)
    assert (status, err.count("failed (ConnectionError: it is down)")) == (0, 1)
    assert (len(rounds_of(trained, "train")), received()) == (4, {"train": [1, 2]})
    monkeypatch.setattr(Recording, "fails_at", None)
    train(trained, {})
    assert received() == {"train": [1, 2, 3, 4]}


def test_a_tracker_that_buffers_gets_again_what_it_could_not_close(trained, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(Recording, "buffers", True)
        patch.setattr(Recording, "close", lambda *_: 1 / 0)
        train(trained, TRACKED)
    train(trained, {})
    assert (received(), "ZeroDivisionError" in caplog.text) == ({"train": [1, 2, 1, 2]}, True)


def test_stages_are_told_apart_and_no_client_shows(trained):
    values = TRACKED | {"mode.rounds": 2, "mode.degradation": 1, "forget.recovery-rounds": 1}
    fu_flower.forget(trained, "1", "mode", values, progress=False)
    assert [name for name, _ in Recording.closed].count("request 1 mode second model") == 1
    values = TRACKED | {"fedquit.recovery-rounds": 1, "fedquit.epochs": 1}
    fu_flower.forget(trained, "1", "fedquit", values, progress=False)
    fu_flower.audit(trained, TRACKED | {"audit.retrainings": 2}, progress=False)
    train(trained, TRACKED | {"train.rounds": 3})
    assert rounds_of(trained, "fedquit leaver")
    assert received() == {
        "train": [1, 2],
        "request 1 mode": [1, 2],
        "request 1 mode second model": [1, 2],
        "request 1 mode recovery": [1],
        "request 1 fedquit": [1],
        "reference 1": [1, 2],
        "reference 2": [1, 2],
        "train after request 1": [3],
    }
    stages = {stage.name: stage for stage, *_ in Recording.rounds}
    assert len({stage.id for stage in stages.values()}) == len(stages)
    assert stages["request 1 fedquit"].settings["fedquit.epochs"] == 1
    keys = {key for stage in stages.values() for key in stage.settings}
    assert not keys & {"forget.client", "audit.backdoor-clients", "data.source", "extra"}


def test_a_methods_own_original_is_tracked_with_the_run(trained):
    values = TRACKED | {"knot.clusters": 1, "audit.retrainings": 0, "audit.relearning-rounds": 0}
    fu_flower.compare(trained, "1", "knot", values, progress=False)
    assert received() == {
        "train": [1, 2],
        "knot original cluster 1": [1, 2],
        "compare knot cluster 1": [1, 2],
    }
    assert {stage.folder.parent for stage, *_ in Recording.rounds} == {trained / "trackers"}


def test_copies_of_a_run_have_stages_of_their_own(trained, tmp_path):
    copy = shutil.copytree(train(trained, TRACKED).path, tmp_path / "copy")
    for run, leaver in ((trained, "1"), (copy, "2")):
        fu_flower.forget(run, leaver, "retrain", progress=False)
    assert received() == {"train": [1, 2], "request 1 retrain": [1, 2, 1, 2]}
    assert len({stage.id for stage, *_ in Recording.rounds}) == 3


def test_the_manuals_own_tracker(trained, tmp_path, monkeypatch):
    ((_, code),) = blocks("docs/how-to/track-training.md", "Write your own tracker")
    (tmp_path / "my_tracker.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    train(trained, {"log.to": "my_tracker:LossFile"})
    (file,) = trained.glob("trackers/my_tracker-LossFile/*.txt")
    assert file.read_text() == "".join(f"train {n} {x}\n" for n, x in recorded(trained, "train"))


def test_a_sweeps_keys_ignore_the_trackers():
    plain, tracked = (cells(FAST | more, {"seed": [0]})[0] for more in ({}, TRACKED))
    assert (plain.key, plain.run_key) == (tracked.key, tracked.run_key)


def test_a_purge_erases_the_files_and_names_the_trackers_elsewhere(trained):
    train(trained, TRACKED)
    folder = Recording.rounds[0][0].folder
    fu_flower.forget(trained, "1", "retrain", progress=False)
    assert fu_flower.status(trained)["requests"][0]["derived"]["trackers' files"] == 1
    (receipt,) = fu_flower.purge(trained, progress=False)
    assert (receipt["erased"]["trackers' files"], folder.exists()) == (1, False)
    assert sum(OWN in text for text in receipt["remains"]) == 1
    train(trained, {"train.rounds": 3})
    assert received() == {
        "train": [1, 2],
        "request 1 retrain": [1, 2],
        "train after request 1": [3],
    }
    assert not fu_flower.status(trained)["requests"][0]["derived"]


def test_a_stage_keeps_its_id_when_a_purge_takes_its_first_round():
    lines = [
        {"folder": "f", "round": n, "clients": list(map(DataVersion, c))}
        for n, c in enumerate(["ab", "bc", "d"])
    ]
    once = without_erased(lines, ErasedData(clients={"a"}))
    twice = without_erased(once, ErasedData(clients={"c"}))
    assert [line["round"] for line in once + twice] == [1, 2, 2]
    assert stage_id(lines[0]) == stage_id(once[0]) == stage_id(twice[0])


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("tensorbord", "Did you mean 'tensorboard'?"),
        ("tensorboard,mlflow", "pip install mlflow-skinny"),
        ("nowhere:Mine", "Cannot import"),
        ("json:JSONDecoder", "Subclass fu_flower.trackers.Tracker"),
        ("fu_flower.trackers:Tracker", "define `log("),
    ],
)
def test_a_tracker_that_cannot_work_is_refused_first(
    name, remedy, trained, tmp_path, fu, monkeypatch
):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    before = contents(tmp_path)
    for words in (
        ("train", *pairs(FAST), "--out", tmp_path / "new"),
        ("forget", trained, "--client", "1"),
    ):
        status, _, err = fu(*words, f"log.to={name}")
        assert (status, remedy in err) == (2, True), err
    assert contents(tmp_path) == before
