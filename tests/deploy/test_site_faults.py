"""Real sites that die, are late, send nonsense, claim another's id, or miss a request."""

import json

import pytest
from support.faulty import mark_of
from support.federation import needs_nginx
from support.rig import Rig
from support.runs import model_hash, rounds_of

from fu_flower import Run

pytestmark = [needs_nginx, pytest.mark.slow]

SITES = ["brick", "chalk", "paper"]
DEADLINE = 100
"""Well beyond the minute in which Flower notices that a node is dead."""


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("site-faults"), SITES) as rig:
        rig.start_server()
        yield rig


def test_rounds_go_on_without_faulty_sites_which_then_come_back(rig, tmp_path):
    run, _ = rig.new_run(tmp_path, rounds=1)
    rig.plan("brick", "nan none hold")
    rig.plan("chalk", "shape hold")
    rig.plan("paper", "none hold")
    values = ("train.rounds=5", "train.quorum=0.3", f"train.deadline={DEADLINE}")
    command = rig.begin("train", *values, "--out", run)
    rig.wait_until_held("chalk")
    rig.parts["chalk"].kill()
    rig.wait_until_held("brick")
    rig.release("paper")
    rig.start_sites("chalk")
    rig.release("brick")

    status, output = command.finish()
    assert status == 0, output
    delivered = [line["clients"] for line in rounds_of(run, "train")]
    assert delivered == [SITES, ["paper"], ["brick"], ["brick", "paper"], SITES]
    for cause in (
        "brick: its update is not finite",
        "chalk: its reply does not fit this model",
        "chalk: it went offline",
        "paper: no answer came within train.deadline",
        "chalk: its node is not connected",
    ):
        assert cause in output
    assert Run.open(run).model().is_finite()


def test_a_site_that_claims_anothers_id_is_named_and_the_quorum_stops_the_round(rig, tmp_path):
    rig.configure("chalk", 'client = "chalk"', 'client = "brick"')
    if "chalk" in rig.parts:
        rig.parts["chalk"].stop()
    try:
        run, twin = rig.new_run(tmp_path, rounds=1)
        _, err = rig.fu("train", "train.rounds=2", "train.quorum=1", "--out", run, status=1)
    finally:
        rig.configure("chalk", 'client = "brick"', 'client = "chalk"')
        rig.parts["chalk"].stop()
    assert "below train.quorum (client chalk: it claims to be brick" in err
    assert model_hash(run) == model_hash(twin)
    assert Run.open(run).members == Run.open(twin).members


def test_a_site_that_missed_a_request_never_gets_the_model_with_the_leaver(rig, tmp_path):
    run, _ = rig.new_run(tmp_path, rounds=1)
    original = mark_of(Run.open(run).model())
    rig.parts["paper"].kill()
    rig.fu("forget", run, "--client", "brick")
    unlearned = mark_of(Run.open(run).model())
    rig.start_sites("paper")

    audit = json.loads(rig.fu("audit", run, "--json")[0])
    assert audit["rows"][0]["metrics"]["forgotten_acc"] is not None, "the leaver is online"
    rig.fu("train", "train.rounds=2", "--out", run)
    assert rounds_of(run, "train")[-1]["clients"] == ["chalk", "paper"]
    assert original in rig.seen_by("chalk")
    assert {original, unlearned} & rig.seen_by("paper") == {unlearned}
