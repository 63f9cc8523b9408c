"""The conversion of an old run folder loses nothing, however it ends."""

import errno
import json
import os
import shutil
from itertools import chain, count

import pytest
from support.kills import killed_at
from support.runs import contents

import fu_flower
from fu_flower import Run
from fu_flower.store.folder import locked
from fu_flower.store.layout import FORMAT
from fu_flower.utils.tensor_files import read_header, write_metadata


def convert(run):
    with locked(run):
        pass


def files(run):
    kept = (item for item in contents(run).items() if not item[0].match(".*.partial"))
    return {path.relative_to(run): digest for path, digest in kept}


@pytest.mark.parametrize("name", ["1/applied", "2/simulated"])
def test_after_a_kill_at_any_step_it_reads_as_before_and_ends_the_same(stored, name, tmp_path):
    model, whole = (
        Run.open(stored / name).model(),
        shutil.copytree(stored / name, tmp_path / "whole"),
    )
    convert(whole)
    for step in chain(range(12), count(12, 7)):
        run = shutil.copytree(stored / name, tmp_path / str(step))
        with killed_at(step) as kills:
            convert(run)
        if not kills:
            break
        now = Run.open(run).model()
        assert (now.hash, now.ancestry) == (model.hash, model.ancestry)
        convert(run)
        assert files(run) == files(whole)
    assert step > 20


def test_a_full_disk_is_named_and_loses_nothing(stored, fu, monkeypatch):
    run, room = stored / "2/simulated", iter(range(12))
    before = fu_flower.status(run)

    def fsync(file):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        status, _, errors = fu("report", run)
    assert (bool(status), "space" in errors, "Traceback" in errors) == (True, True, False)
    assert json.loads((run / "run.json").read_text())["format"] == 2
    assert fu_flower.status(run) == before
    convert(run)
    assert fu_flower.status(run) == before


def test_what_a_model_implied_is_written_out(stored):
    convert(run := stored / "1/purged")
    record = json.loads((run / "run.json").read_text())
    assert record["format"] == FORMAT
    implied = {"mean": [0.5], "std": [0.5], "init": "pytorch"}
    assert implied.items() <= record["architecture"].items()
    assert record["settings"]["data.deep-range"] == [0, 65535]
    assert record["settings"]["train.algorithm"] == "fedavg"


def test_an_original_is_no_longer_a_run_within_the_run(stored):
    run = stored / "2/simulated"
    (original,) = run.glob("originals/*")
    rounds = len((original / "metrics.jsonl").read_text().splitlines())
    convert(run)
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    assert sum(line["folder"].startswith("originals/") for line in lines) == rounds
    assert not (original / "run.json").exists()
    assert len([*run.glob("moments/*")]) == 3


def test_a_plugin_that_format_1_believed_keeps_its_leaver_in_the_ancestry(stored):
    run = stored / "1/purged"
    path = Run.open(run).model_path()
    card = json.loads(read_header(path).metadata["fu"])
    write_metadata(path, {"fu": json.dumps(card | {"ancestry": ["0", "2"]})})
    assert "1" not in Run.open(run).model().ancestry
    record = json.loads((run / "run.json").read_text())
    record["requests"][0] |= {"method": "mine:Mine", "source": "0123456789abcdef"}
    (run / "run.json").write_text(json.dumps(record))
    assert "1" in Run.open(run).model().ancestry
    convert(run)
    assert "1" in Run.open(run).model().ancestry


@pytest.mark.parametrize("name", ["1/applied", "2/simulated"])
def test_a_folder_that_cannot_be_written_to_can_be_looked_at(stored, name, fu, monkeypatch):
    def refuse(path, flags, *more, **options):
        if flags & (os.O_WRONLY | os.O_RDWR):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))
        return real(path, flags, *more, **options)

    real = os.open
    monkeypatch.setattr(os, "open", refuse)
    status, output, _ = fu("status", stored / name)
    assert (status, "REQ-1" in output) == (0, True)
    status, _, errors = fu("purge", stored / name, "--yes")
    assert (bool(status), "Read-only" in errors, "Traceback" in errors) == (True, True, False)
