import json
import shutil

import pytest
from support.runs import contents

import fu_flower

LENIENT = {"audit.margin": 0.4}
"""On so few samples, two trainings differ by many points."""


@pytest.fixture
def certified(run, patients, tmp_path):
    fu_flower.export(run, tmp_path / "before")
    fu_flower.audit(
        fu_flower.forget(run, groups=patients["train"][0], ticket="<b>T-1</b>"), LENIENT
    )
    fu_flower.purge(run)
    fu_flower.export(run, tmp_path / "after")
    return fu_flower.certify(run, tmp_path / "out/certificate.html").with_suffix(".json")


def test_it_tells_the_story_and_names_nobody(certified, run, tmp_path):
    page, (request,) = certified.with_suffix(".html").read_text(), fu_flower.status(run)["requests"]
    phrases = ("&lt;b&gt;T-1", "Forgotten", "how it was made", "1 group (4 samples)", "3 of 3")
    assert all(text in page for text in (*phrases, request["hash_before"], request["hash_after"]))
    body = page.partition("<body>")[2] + certified.read_text()
    assert not any(name in body for name in ("Jane", "hmac:", "east", "north", "west"))
    assert (tmp_path / "config/fu-flower/certificate.key").stat().st_mode & 0o077 == 0
    public = certified.with_suffix(".pub").read_bytes()
    assert (
        fu_flower.certify(run, tmp_path / "again.html").with_suffix(".pub").read_bytes() == public
    )


def test_it_is_verified_without_the_run(fu, certified, run, tmp_path):
    shutil.rmtree(run)
    status, out, _ = fu("verify", certified)
    assert (status, "only when it is checked against a known key" in " ".join(out.split())) == (
        0,
        True,
    )
    key, model = certified.with_suffix(".pub"), tmp_path / "after/model.safetensors"
    assert fu_flower.verify(certified, key=key, model=model)["key_checked"]
    status, _, errors = fu("verify", certified, "--model", tmp_path / "before/model.safetensors")
    assert (status, "from before the erasure" in errors) == (1, True)
    content = bytearray(model.read_bytes())
    content[-5] ^= 1
    model.write_bytes(content)
    assert fu("verify", certified, "--model", model)[0] == 1


def test_any_change_and_any_other_signer_is_found(fu, certified, run, tmp_path):
    whole, known = certified.read_text(), shutil.copy(certified.with_suffix(".pub"), tmp_path / "k")
    for name in json.loads(whole)["certificate"]:
        content = json.loads(whole)
        content["certificate"][name] = "other"
        certified.write_text(json.dumps(content))
        assert fu("verify", certified)[0] == 1
    certified.write_text(whole.replace('"verdict":', '"verdict": "damaged", "verdict":'))
    assert fu("verify", certified)[0] == 2
    certified.write_text(json.dumps(json.loads(whole), indent=8), "utf-8-sig", newline="\r\n")
    assert fu("verify", certified)[0] == 0
    page = certified.with_suffix(".html")
    page.write_text(page.read_text().replace("T-1", "T-2"))
    assert fu("verify", certified)[0] == 1
    fu_flower.certify(run, page, key=tmp_path / "forger.key")
    assert [fu("verify", certified, *words)[0] for words in ([], ["--key", known])] == [0, 1]


def test_it_does_not_claim_an_audit_or_a_purge_that_was_not_made(run, tmp_path):
    fu_flower.train(fu_flower.forget(run, "east", "continue"), {"train.rounds": 3})
    page = fu_flower.certify(run, tmp_path / "c.html").read_text()
    phrases = ("Not audited", "is not finished", "has changed since", "derives from one that")
    assert all(text in page for text in phrases)
    assert "east" not in page.partition("<body>")[2]


def test_bad_input_is_refused_and_replaces_nothing(fu, run, tmp_path):
    assert "no request" in fu("certify", run, "--to", tmp_path / "c.html")[2]
    fu_flower.forget(run, "east")
    before, page = contents(run), tmp_path / "c.html"
    for words in (
        ["certify", run, "--to", run / "run.html"],
        ["certify", run, "--to", tmp_path / "c.pdf"],
        ["certify", run, "--to", page, "--request", 7],
        ["certify", run, "--to", page, "--key", run / "private.key"],
        ["certify", run, "--to", page, "--key", tmp_path / "data/scans.csv"],
        ["verify", run / "run.json"],
        ["verify", tmp_path / "none.json"],
    ):
        assert fu(*words)[0] == 2, words
    assert (contents(run), page.exists()) == (before, False)
