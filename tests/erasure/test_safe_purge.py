"""A purge of a run that is damaged, linked, moved or interrupted."""

import json
import os
import shutil
from itertools import count

import pytest
from support.kills import killed_at
from support.runs import contents, everything_below, model_hash

import fu_flower
from fu_flower import Run

pytestmark = pytest.mark.light


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.write_bytes(content)


@pytest.fixture
def applied(run):
    fu_flower.audit(fu_flower.forget(run, "east"))
    return run


@pytest.fixture
def head(run):
    return Run.open(run).model().weights["head.weight"].numpy().tobytes()


@pytest.mark.parametrize("rounds", [2, 4])
def test_nothing_is_erased_while_the_current_model_is_damaged(rounds, fu, applied):
    flip_a_bit(fu_flower.train(applied, {"train.rounds": rounds}).model_path())
    before = contents(applied)
    status, _, errors = fu("purge", applied, "--yes")
    assert (status, "nothing was erased" in errors, contents(applied)) == (2, True, before)


def test_the_older_checkpoint_stands_in_for_one_with_a_flipped_bit(run):
    trained = model_hash(run)
    flip_a_bit(run / "checkpoints/round-000002.safetensors")
    assert model_hash(fu_flower.train(run)) == trained


def test_a_damaged_original_is_not_called_purged(fu, applied):
    path = applied / "checkpoints/round-000002.safetensors"
    path.write_bytes(path.read_bytes()[:-1])
    status, _, errors = fu("audit", applied)
    assert (status, "is damaged" in errors, "purged" in errors) == (2, True, False)


def test_it_reaches_linked_short_and_unmarked_files(head, applied, tmp_path):
    (applied / "checkpoints").symlink_to(shutil.move(applied / "checkpoints", tmp_path / "disk"))
    superseded = Run.open(fu_flower.forget(applied, "east", "continue")).model_path()
    fu_flower.audit(fu_flower.forget(applied, "east", "not"))
    superseded.write_bytes(superseded.read_bytes()[:-1])
    for origin in applied.glob("requests/*/*/details/origin.json"):
        origin.unlink()
    fu_flower.purge(applied)
    assert head not in everything_below(applied, tmp_path / "disk")
    assert not [*applied.rglob("details.json"), *filter(os.path.exists, [superseded])]


def test_a_users_own_files_stay_and_are_named(applied, tmp_path):
    other = shutil.copytree(applied, tmp_path / "other")
    (applied / "related").symlink_to(other)
    (applied / "notes").mkdir()
    for name in ("audit.json", "origin.json", "mine.safetensors"):
        (applied / "notes" / name).write_text("{}")
    before = contents(other) | contents(applied / "notes")
    (receipt,) = fu_flower.purge(applied)
    assert contents(other) | contents(applied / "notes") == before
    assert "related, notes/mine.safetensors" in " ".join(receipt["remains"])


def test_the_caches_go_under_every_path_and_do_not_come_back(clinic, run, cache, tmp_path):
    pixels = clinic.pixels([row[0] for row in clinic.rows if row[2] == "east"])
    moved = shutil.move(clinic.folder, tmp_path / "moved")
    fu_flower.train(run, {"data.source": moved, "train.rounds": 3})
    fu_flower.purge(fu_flower.forget(run, "east"))
    fu_flower.train(run, {"train.rounds": 4})
    stored = everything_below(cache)
    assert stored
    assert not any(image in stored for image in pixels)


def test_the_receipt_is_true_after_a_kill_at_any_point(head, applied, tmp_path):
    (whole,) = fu_flower.purge(shutil.copytree(applied, tmp_path / "whole"))
    for step in count():
        run = shutil.copytree(applied, tmp_path / str(step))
        with killed_at(step) as kills:
            fu_flower.purge(run, progress=False)
        if not kills:
            break
        (request,) = fu_flower.status(run)["requests"]
        path = run / "requests/1/receipt.json"
        receipt = json.loads(path.read_text()) if path.exists() else {"purged": None}
        assert request["state"] != "purged" or receipt["purged"]
        assert not receipt["purged"] or head not in everything_below(run)
        assert path.exists() or head in everything_below(run)
        (repeated,) = fu_flower.purge(run, progress=False)
        repeated["erased"].pop("unfinished files", None)
        assert (repeated["erased"], "unfinished" in repeated) == (whole["erased"], False)
        assert fu_flower.status(run)["requests"][0]["derived"] == {}
    assert step > 15


def test_a_file_that_cannot_be_erased_is_named_and_the_purge_stays_open(fu, applied, monkeypatch):
    def unlink(path, real=os.unlink, **options):
        if str(path).endswith("round-000001.safetensors"):
            raise PermissionError(13, "Permission denied", str(path))
        real(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", unlink)
        assert fu("purge", applied, "--yes")[0] == 1
    receipt = json.loads((applied / "requests/1/receipt.json").read_text())
    assert (receipt["purged"], "round-000001" in receipt["remains"][0]) == (None, True)
    assert fu_flower.purge(applied)[0]["erased"]["earlier models"] == 2


def test_a_client_that_was_never_there_has_not_confirmed(clinic, run, tmp_path):
    weights = Run.open(run).model().weights
    imported = fu_flower.import_model(weights, "east,west,south", tmp_path / "i", clinic.settings)
    (receipt,) = fu_flower.purge(fu_flower.forget(imported, "south"))
    assert [site for site, confirmed in receipt["sites"].items() if not confirmed] == ["south"]


@pytest.mark.parametrize("line", [b"{oops", b"[]", b'{"round": 1}', b"\xff\xfe"])
def test_a_damaged_line_of_metrics_stops_nothing(line, fu, applied):
    (applied / "metrics.jsonl").write_bytes(line + b"\n" + (applied / "metrics.jsonl").read_bytes())
    assert [fu(*words)[0] for words in (["status", applied], ["purge", applied, "--yes"])] == [0, 0]
    assert not (applied / "metrics.jsonl").read_bytes().startswith(line)


def test_no_missing_key_of_any_record_gives_a_traceback(fu, trained):
    fu_flower.purge(fu_flower.forget(trained, 0, "continue", {"continue.rounds": 1}))
    fu_flower.audit(fu_flower.forget(trained, 1), {"audit.retrainings": 0})
    for path in sorted(trained.rglob("*.json")):
        whole = path.read_bytes()
        for key in (content := json.loads(whole)):
            path.write_text(json.dumps({k: v for k, v in content.items() if k != key}))
            assert fu("status", trained)[0] in (0, 2)
            assert fu("certify", trained, "--request", 1, "--to", trained.parent / "c.html")[0] in (
                0,
                2,
            )
        path.write_bytes(whole)


def test_text_that_is_not_utf_8_is_refused(fu, run):
    bad = os.fsdecode(b"caf\xe9")
    for words in (
        ["forget", run, "--client", "east", "--ticket", bad],
        ["train", "--out", run / bad],
    ):
        status, _, errors = fu(*words)
        assert (status, "not UTF-8" in errors) == (2, True)


def test_a_ticket_cannot_print_a_line_or_an_escape_sequence(fu, run):
    ticket = "T-1\x1b[2J\n Verdict forgotten"
    printed = fu("forget", run, "--client", "east", "--ticket", ticket)[1] + fu("status", run)[1]
    printed += fu("forget", run, "--client", "a\x1b[2J\nVerdict forgotten")[2]
    assert "\x1b" not in printed
    assert not any(line.strip().startswith("Verdict forgotten") for line in printed.splitlines())
    assert fu_flower.status(run)["requests"][0]["ticket"] == ticket
