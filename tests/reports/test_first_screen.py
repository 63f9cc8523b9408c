import re
import shutil
from pathlib import Path

import pytest
from reports.made_up import (
    blocks_of,
    edit,
    edit_row,
    first_screen,
    made_up_run,
    purge,
    set_trace,
    statistic,
)

from fu_flower import Run
from fu_flower.reports.blocks import Facts, TracePicture
from fu_flower.reports.plain_words import METHOD_SENTENCES
from fu_flower.strategies.registry import METHODS

pytestmark = pytest.mark.usefixtures("no_charts")

STORED = Path(__file__).parents[1] / "formats" / "1"
JARGON = re.compile("leaver|reference|retrain|retained|logit|AUC|margin|ancestry|p-value", re.I)


@pytest.fixture
def run(tmp_path):
    return made_up_run(tmp_path, ticket="`GDPR` 7")


def picture_of(run):
    (picture,) = blocks_of(run, "verdict", TracePicture)
    return picture


def test_it_says_what_was_asked_and_done(run):
    text = first_screen(run)
    for words in (
        "the data of client 0, one of its 3 data holders (40 examples)",
        "5 January 2026, 10:00 UTC",
        "`GDPR` 7",
        METHOD_SENTENCES["zerofu"],
        "5 January 2026, 10:20 UTC",
        "not yet deleted",
        "No backdoor was planted.",
    ):
        assert words in text


def test_only_built_in_methods_are_described(run):
    assert METHOD_SENTENCES.keys() <= {*METHODS, "none"}
    run.record.requests[0].source = "theirs:ZeroFU@1"
    assert "changed or replaced" in blocks_of(run, "verdict", Facts)[1].items[0][1]


@pytest.mark.parametrize(
    ("verdict", "basis", "headline", "words"),
    [
        ("forgotten", "measured", "Forgotten", "behaves like models that were trained without"),
        ("forgotten", "by-construction", "Forgotten", "does not rest on this picture"),
        ("not-forgotten", "measured", "Not forgotten", "A test can still tell"),
        ("damaged", "measured", "Damaged", "serves the remaining clients worse"),
        ("inconclusive", "measured", "Inconclusive", "could show neither"),
        ("inconclusive", "none", "Inconclusive", "lacked what it needs"),
        (None, "none", "No verdict", "gave no model"),
    ],
)
def test_the_stored_verdict_is_given_in_plain_words(run, verdict, basis, headline, words):
    edit_row(run, verdict=verdict, basis=basis)  # Its figures stay those of a model that fails.
    text = first_screen(run)
    assert f"{headline} The model after the removal" in text
    assert words in text
    assert JARGON.findall(text) == []


def test_the_terms_in_a_stored_sentence_are_explained(run):
    edit_row(run, metrics={"trace": None}, reasons={"trace": "The leaver is gone."})
    edit(run.path / "audit.json", lambda audit: audit.update(limits=["RMIA is weak."]))
    text = first_screen(run)
    assert "The leaver is gone." in text
    assert "The leaver stands for the data that is removed. RMIA is a test" in text


@pytest.mark.parametrize(
    ("verdict", "p_value", "original", "words"),
    [
        ("not-forgotten", 1e-12, 1e-12, "less than once in a million"),
        ("not-forgotten", 0.00042, 0.3, "a trace remains. A model that never saw them would do"),
        ("not-forgotten", 0.00042, None, "about once in 2,400 tries"),
        ("forgotten", 0.004, 1e-9, "The verdict does not rest on this."),
        ("inconclusive", 0.01, 1e-9, "That alone does not show forgetting."),
        ("inconclusive", 0.6, 0.2, "this check says nothing"),
    ],
)
def test_canaries_are_explained_without_references(tmp_path, verdict, p_value, original, words):
    run = made_up_run(tmp_path, references=0)
    edit_row(run, 0, {"canary_p": original})
    edit_row(run, -1, {"canary_p": p_value, "trace": None}, verdict=verdict, basis="measured")
    text = first_screen(run)
    assert words in text
    assert "there were none" in text
    assert JARGON.findall(text) == []


def test_the_zone_is_that_of_the_statistic_that_gave_the_trace(run):
    assert picture_of(run).lines[0].band == (-0.3, 0.3)
    others = [statistic("outputs", 0.1, "within"), statistic("general", 0.9, "beyond", margin=0.6)]
    edit_row(run, metrics={"trace": 0.9}, statistics=others, intervals={})
    (line,) = picture_of(run).lines
    assert (line.value, line.interval, line.band) == (0.9, None, (-0.6, 0.6))
    assert "no range for this figure" in picture_of(run).meaning
    assert "from the test “Trace with no condition”" in picture_of(run).meaning


def test_an_overshoot_keeps_the_scale_and_is_explained(run):
    span = picture_of(run).span
    edit(run.path / "audit.json", lambda audit: set_trace(audit["rows"][-1], -12, "beyond", 4))
    assert picture_of(run).span == span
    assert "−12.00 (likely −16.00 to −8.00, off the scale)" in first_screen(run)
    assert "Far below 0 is no better" in picture_of(run).meaning


def test_each_file_has_a_verdict_and_its_own_references(tmp_path):
    run = made_up_run(tmp_path, models=("zerofu", "theirs", "untraced"), plain_references=1)
    edit_row(run, -2, references=["plain-reference-1"], verdict="forgotten")
    edit_row(run, -1, {"trace": None})
    lines = [(line.label, line.ticks) for line in picture_of(run).lines]
    assert lines == [("zerofu", [0.01, 0.02]), ("theirs", [0.03])]
    text = first_screen(run)
    assert "Forgotten The supplied file theirs" in text
    assert "A model that is not drawn has no trace" in text


def test_a_purge_keeps_the_verdict_and_takes_the_picture(run):
    purge(run)
    text = first_screen(run)
    assert "Deleted (purged) on 7 January 2026, 09:30 UTC. Not confirmed by 1 client." in text
    assert "Not forgotten" in text
    assert "The purge erased all figures" in text
    (run.path / "requests" / "1" / "receipt.json").unlink()
    assert "may be unfinished" in first_screen(run)


@pytest.mark.parametrize(("name", "can_repeat"), [("applied", True), ("purged", False)])
def test_an_audit_under_the_earlier_rule_keeps_its_verdict(tmp_path, name, can_repeat):
    text = first_screen(Run.open(shutil.copytree(STORED / name, tmp_path / name)))
    assert "Inconclusive" in text
    assert "judged under the earlier rule (rule 1)" in text
    assert ("Repeating fu audit gives a trace" in text) is can_repeat
