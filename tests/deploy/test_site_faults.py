"""Real sites that die, are late, send nonsense, claim another's id, or miss a request."""

import json
import random
import time

import pytest
from support.faulty import mark_of
from support.federation import needs_nginx
from support.rig import Rig
from support.runs import model_hash, rounds_of, wait_for

import fu_flower
from fu_flower import Run

pytestmark = [needs_nginx, pytest.mark.slow]

SITES = ["brick", "chalk", "paper"]
DEADLINE = 35
"""Well beyond the 20 seconds in which the SuperLink notices that a node is dead."""


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("site-faults"), SITES) as rig:
        rig.start_server()
        yield rig


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("nan", "its update is not finite"),
        ("shape", "its reply does not fit this model"),
        ("hold", "no answer came within train.deadline"),
        ("kill", "it went offline"),
    ],
)
def test_a_faulty_site_costs_one_round(rig, tmp_path, fault, cause):
    run, _ = rig.new_run(tmp_path, rounds=1)
    rig.plan("chalk", fault.replace("kill", "hold"))
    rig.plan("brick", "none hold")
    command = rig.begin("train", "train.rounds=3", f"train.deadline={DEADLINE}", "--out", run)
    if fault == "kill":
        rig.wait_until_held("chalk")
        rig.parts["chalk"].kill()
    rig.wait_until_held("brick")
    if fault in ("hold", "kill"):
        rig.release("chalk")
    rig.start_sites("chalk")
    rig.release("brick")

    status, output = command.finish()
    assert (status, f"anew without client chalk: {cause}" in output) == (0, True), output
    delivered = [line["clients"] for line in rounds_of(run, "train")]
    assert delivered == [SITES, ["brick", "paper"], SITES]


@pytest.mark.parametrize("part", ["chalk", "front", "link"])
def test_a_kill_at_any_point_of_a_masked_round_loses_nothing(rig, tmp_path, part):
    run, twin = rig.new_run(tmp_path, rounds=1)
    train, pauses = ("train", "train.rounds=12", "train.quorum=1", "--out", run), random.Random(0)
    command = rig.begin(*train)
    for _ in range(4):
        done = len(rounds_of(run, "train"))
        wait_for(lambda: len(rounds_of(run, "train")) > done or not command.is_running())  # noqa: B023
        assert command.is_running(), command.log.read_text()
        time.sleep(pauses.uniform(0, rounds_of(run, "train")[-1]["seconds"]) % 0.6)
        rig.restart(part)
        if part == "link":
            assert command.finish()[0] == 1
            command = rig.begin(*train)
    status, output = command.finish()
    assert status == 0, output
    assert model_hash(run) == model_hash(fu_flower.train(twin, {"train.rounds": 12}))


def test_a_site_that_claims_anothers_id_is_named_and_the_quorum_stops_the_round(rig, tmp_path):
    rig.configure("chalk", {"client": "brick"})
    if "chalk" in rig.parts:
        rig.parts["chalk"].stop()
    try:
        run, twin = rig.new_run(tmp_path, rounds=1)
        _, err = rig.fu("train", "train.rounds=2", "train.quorum=1", "--out", run, status=1)
    finally:
        rig.configure("chalk", {"client": "chalk"})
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
