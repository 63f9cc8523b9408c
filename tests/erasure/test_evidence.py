"""What a purge, an export and a certificate say is true, and none of them destroys another's."""

import errno
import json
import shutil
from pathlib import Path

import pytest
from support.runs import contents, everything_below

import fu_flower
from fu_flower import BadInput, Run, RunFailed

QUICK = {"continue.rounds": 1}


def plain(text):
    return " ".join(text.split())


@pytest.fixture
def failed(run):
    """A run whose request was not retrained, and audited without references."""
    fu_flower.audit(fu_flower.forget(run, "east", "continue", QUICK))
    return run


def set_verdict(run, verdict):
    (path,) = run.glob("requests/1/*/audit.json")
    audit = json.loads(path.read_text())
    audit["rows"][-1]["verdict"] = verdict
    path.write_text(json.dumps(audit))


@pytest.mark.parametrize("verdict", ["not-forgotten", "damaged", "inconclusive"])
def test_every_command_says_that_the_audit_failed(verdict, fu, failed, tmp_path):
    set_verdict(failed, verdict)
    said, plans = f"Request 1 did not pass its audit ({verdict})", []
    assert fu_flower.purge(failed, confirm=plans.append) == []
    assert said in " ".join(plans[0].consequences)
    assert "--method retrain" in plans[0].consequences[-1]
    assert verdict in plans[0].question
    assert said in fu_flower.purge(failed)[0]["remains"][0]
    for words in (
        ["export", failed, "--to", tmp_path / "model"],
        ["certify", failed, "--to", tmp_path / "c.html"],
        ["verify", tmp_path / "c.json"],
    ):
        status, out, errors = fu(*words)
        assert (status, said in plain(out + errors)) == (0, True), words
    description = json.loads((tmp_path / "model/model.json").read_text())
    assert description["failed_audits"] == {"1": verdict}
    assert said in description["warnings"][0]


def test_a_failed_audit_holds_until_a_later_request_starts_afresh(failed, clinic, tmp_path):
    def failures():
        fu_flower.export(failed, tmp_path / "model")
        return list(json.loads((tmp_path / "model/model.json").read_text())["failed_audits"])

    fu_flower.forget(failed, groups="Jane-Roe-001", method="continue", settings=QUICK)
    assert failures() == ["1"]
    assert "Request 1 did not pass" in fu_flower.certify(failed, tmp_path / "c.html").read_text()
    fu_flower.forget(failed, groups="Jane-Roe-002", method="retrain")
    assert failures() == []


def test_an_export_does_not_name_an_erased_class(run, tmp_path):
    fu_flower.forget(run, classes="digit 2", method="continue", settings=QUICK)
    fu_flower.export(run, run / "model")
    fu_flower.purge(run)
    assert b"digit 2" not in everything_below(run / "model")
    classes = json.loads((run / "model/model.json").read_text())["classes"]
    assert classes == ["digit 0", "digit 1", "(erased class 2)", "digit 3"]


def test_a_purge_finds_the_cache_however_the_path_was_spelt(
    clinic, run, cache, tmp_path, monkeypatch
):
    patient = "Jane-Roe-004"
    secrets = [patient.encode(), *clinic.pixels(clinic.paths(patient))]
    (tmp_path / "link").symlink_to(clinic.folder)
    shutil.copytree(clinic.folder, tmp_path / "gone")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for source in ("data", "./data/", "link", "~/data", "data/scans.csv", "gone"):
        fu_flower.inspect_data(clinic.settings | {"data.source": source})
    fu_flower.forget(shutil.copytree(run, tmp_path / "copy"), "west", "ridge")
    shutil.rmtree(tmp_path / "gone")
    entries = set(cache.glob("decoded/*"))
    fu_flower.inspect_data({"data.source": "digits"})
    published = set(cache.glob("decoded/*")) - entries
    (notes := cache / "decoded/notes.txt").write_text("mine")
    fu_flower.purge(fu_flower.forget(run, groups=patient))
    assert set(cache.glob("decoded/*")) == {notes, *published}
    assert not [*cache.glob("clients/*/features")]
    shutil.rmtree(*published)  # The clinic's scans are these digits.
    assert not any(secret in everything_below(cache) for secret in secrets)


def test_the_page_says_what_was_not_checked(run, tmp_path):
    fu_flower.purge(fu_flower.forget(run, "north", groups="Jane-Roe-001"))
    opened = Run.open(run)
    opened.record.requests[0].away = ["west"]
    opened.save()
    receipt = json.loads((path := run / "requests/1/receipt.json").read_text())
    receipt["sites"]["west"] = receipt["cache_emptied"] = None
    path.write_text(json.dumps(receipt))
    page = plain(fu_flower.certify(run, tmp_path / "c.html").read_text()).partition("<body>")[2]
    phrases = ["ran without 1 remaining site", "Not confirmed by 1 site", "was not checked"]
    phrases += ["the request did not name", "unrelated id", "never touches those"]
    assert [phrase for phrase in phrases if phrase not in page] == []
    assert not any(phrase in page for phrase in ("was emptied", "west", "pretrained"))


def test_the_receipt_of_a_result_that_was_replaced_closes_nothing(run, tmp_path):
    fu_flower.purge(fu_flower.forget(run, "east"))
    receipt = json.loads((path := run / "requests/1/receipt.json").read_text())
    path.write_text(json.dumps(receipt | {"hash_after": "an earlier result's"}))
    assert "is not finished" in fu_flower.certify(run, tmp_path / "c.html").read_text()
    (receipt,) = fu_flower.purge(run)
    assert (receipt["hash_after"], all(receipt["sites"].values())) == (
        receipt["current_hash"],
        True,
    )


@pytest.mark.parametrize("full_at", [b"PRIVATE KEY", b"PUBLIC KEY", b"<body>"])
def test_a_full_disk_leaves_nothing_in_the_way_of_a_certificate(
    full_at, run, tmp_path, monkeypatch
):
    def write_bytes(path, content, real=Path.write_bytes):
        if full_at in content:
            real(path, content[:9])
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(path, content)

    page = fu_flower.certify(fu_flower.forget(run, "east"), tmp_path / "out/c.html")
    before, key = contents(page.parent), tmp_path / "new.key"
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_bytes)
        with pytest.raises(OSError, match="No space"):
            fu_flower.certify(run, page, key=key)
    assert contents(page.parent) == before
    assert fu_flower.verify(fu_flower.certify(run, page, key=key).with_suffix(".json"))


def test_a_certificate_replaces_only_its_own_files(run, tmp_path):
    out = tmp_path / "out"
    (empty := tmp_path / "empty.key").touch()
    fu_flower.certify(fu_flower.forget(run, "east"), out / "first.HTML", key=empty)
    fu_flower.forget(run, groups="Jane-Roe-001")
    shutil.copy(empty, out / "k.pub")
    before = contents(out) | contents(run)
    for page, request, key in (
        (out / "first.HTML", 2, empty),
        (out / "first.html", 1, empty),
        (out / "k.html", 2, out / "k.pub"),
        (out / "new.html", 2, out / "../out/new.pub"),
        (out / "new.html", 2, out / "new.json"),
        (run / "audit.html", 2, empty),
        (run / "requests/2/receipt.html", 2, empty),
    ):
        with pytest.raises(BadInput, match="--to"):
            fu_flower.certify(run, page, request, key=key)
    assert contents(out) | contents(run) == before
    page = fu_flower.certify(run, out / "first.HTML", 1, key=empty)
    page.write_text(page.read_text() + "<p>Approved.</p>")
    with pytest.raises(RunFailed, match="not the page that was signed"):
        fu_flower.verify(out / "first.json")
