import json
import shutil

import pytest
from support.internals import node_of
from support.runs import STYLED, contents, everything_below, model_hash, rounds_of

import fu_flower
from fu_flower import BadInput, Run
from fu_flower.store.audit_metrics import METRICS
from fu_flower.store.model import Model

pytestmark = pytest.mark.light


def test_no_erased_byte_is_left_and_training_goes_on(trained, tmp_path):
    run = Run.open(trained)
    head = run.model().weights["head.weight"].numpy().tobytes()[:64]
    digest = run.members["1"].digest.encode()
    fu_flower.export(run, trained / "old-export")
    fu_flower.audit(fu_flower.forget(run, 1, "retrain"))
    table = fu_flower.audit(fu_flower.forget(run, 1, "zerofu"))
    fu_flower.report(run)
    fu_flower.train(run, {"train.rounds": 3})
    unpurged, current = shutil.copytree(trained, tmp_path / "unpurged"), model_hash(run)
    assert all(secret in everything_below(trained) for secret in (head, digest))

    (receipt,) = fu_flower.purge(run)
    assert not any(secret in everything_below(trained) for secret in (head, digest))
    models = set(trained.rglob("*.safetensors")) - set(trained.glob("moments/*/*"))
    descended = [path for path in models if "1" in Model.load(path).ancestry]
    assert [Model.load(path).hash for path in descended] == [current]
    assert list(Run.open(run).label_counts()) == ["0", "2", "3"]
    assert [line["round"] for line in rounds_of(run, "train")] == [3]
    assert not [*trained.glob("report*"), *trained.rglob("details.json")]
    for path in trained.rglob("audit.json"):
        for row in json.loads(path.read_text())["rows"]:
            of_leaver = {n for n, m in METRICS.items() if m.group in ("leaver", "membership")}
            assert {row["metrics"][name] for name in of_leaver} == {None}
            assert (of_leaver & row["intervals"].keys(), row["statistics"]) == (set(), [])
            assert row["metrics"]["retained_acc"] is not None

    (request,) = fu_flower.status(run)["requests"]
    assert (request["state"], request["derived"], request["in_ancestry"]) == ("purged", {}, True)
    assert receipt["verdict"] == request["verdict"] == table["rows"][-1]["verdict"]
    assert (receipt["hash_after"], receipt["current_hash"]) == (request["hash_after"], current)
    assert all(receipt["sites"].values())
    assert any(text.endswith("one that the leaver trained.") for text in receipt["remains"])
    assert receipt["erased"]["class moments"] == 1
    more = {"train.rounds": 4}
    (momentum,) = unpurged.glob("requests/*/*/continued/optimiser")
    shutil.rmtree(momentum)  # It gives away the round before, so the purge erased it.
    assert model_hash(fu_flower.train(run, more)) == model_hash(fu_flower.train(unpurged, more))


def test_the_receipt_names_the_tensors_that_a_guided_student_keeps(trained):
    (receipt,) = fu_flower.purge(fu_flower.forget(trained, 1, settings={"zerofu.recipe": "guided"}))
    assert "class embeddings" in receipt["remains"][0]


def test_an_export_in_the_run_goes_whole_unless_it_is_the_current_model(trained):
    fu_flower.export(trained, trained / "old", client="1").unlink()
    (trained / "old/classifier.safetensors").write_bytes(b"weights without a card")
    fu_flower.export(fu_flower.forget(trained, 1, "zerofu"), trained / "new")
    (trained / "model.json").write_text("a user's notes")
    kept = contents(trained / "new")
    fu_flower.purge(trained)
    assert not list((trained / "old").iterdir())
    assert contents(trained / "new") == kept
    assert (trained / "model.json").exists()


def test_a_second_leaver_takes_its_features_images_and_references_with_it(tmp_path, monkeypatch):
    monkeypatch.setenv("FU_CACHE", str(tmp_path / "cache"))
    run = fu_flower.run(tmp_path / "run", STYLED | {"forget.client": "sky"})
    fu_flower.forget(run, "brick")
    node = node_of(run)
    assert len(list(run.path.glob("auxiliary/*"))) == 2
    assert all(path.exists() for path in node.caches("brick"))

    receipts = fu_flower.purge(run, 2)
    assert [receipt["request"] for receipt in receipts] == ["2"]
    (kept,) = run.path.glob("auxiliary/*/origin.json")
    assert json.loads(kept.read_text())["derives_from"] == ["chalk", "paper"]
    assert not list(run.path.glob("references/*/*"))
    assert not any(path.exists() for path in node.caches("brick"))
    (audit,) = run.path.rglob("audit.json")
    assert "brick" not in audit.read_text()
    assert not any("current model" in line for line in receipts[0]["remains"])


def test_a_retained_site_erases_its_old_copy_and_keeps_the_current_one(trained):
    state = node_of(trained).state("2")
    old = fu_flower.export(trained, state / "old")
    new = fu_flower.export(fu_flower.forget(trained, 1), state / "new")
    stale, current = list(old.parent.iterdir()), contents(new.parent)
    (receipt,) = fu_flower.purge(trained)
    assert not any(path.exists() for path in stale)
    assert receipt["sites"]["2"]["erased"] == len(stale) == 6
    assert contents(new.parent) == current
    shutil.rmtree(state)


def test_it_lists_warns_and_asks_first(fu, trained, monkeypatch):
    assert fu("purge", trained, "--yes")[0] == 2
    fu_flower.forget(trained, 1)
    before = contents(trained)
    monkeypatch.setattr("click.termui.visible_prompt_func", lambda prompt: "n")
    status, out, _ = fu("purge", trained)
    assert (status, contents(trained)) == (1, before)
    assert all(
        text in out
        for text in ("round-000002", "labels.json", "no audit yet", "no longer be audited")
    )
    assert "Not purged: request 1" in fu("status", trained)[1]
    assert fu("purge", trained, "--request", "7", "--yes")[0] == 2
    status, out, _ = fu("purge", trained, "--yes")
    assert (status, "receipt.json" in out) == (0, True)


def test_afterwards_repeating_is_harmless_and_what_needs_the_old_model_is_refused(trained):
    first = fu_flower.purge(fu_flower.forget(trained, 1))
    assert fu_flower.purge(trained) == first
    assert fu_flower.forget(trained, 1).record.requests[0].state == "purged"
    for impossible in (
        lambda: fu_flower.audit(trained),
        lambda: fu_flower.forget(trained, 1, "continue"),
    ):
        with pytest.raises(BadInput, match="was purged"):
            impossible()
    assert fu_flower.audit(fu_flower.forget(trained, 2))["leavers"] == ["2"]
