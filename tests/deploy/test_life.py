"""An erasure request from start to end, through a SuperLink, its front and real sites."""

import json

import pytest
from support.federation import Deployment, needs_nginx
from support.namespaces import Namespaces
from support.processes import Command
from support.runs import contents, model_hash, pairs, rounds_of

import fu_flower
from fu_flower import Run

pytestmark = needs_nginx

LEAVER, TICKET = "brick", "ticket 4711 of Zoë"
SITES = [LEAVER, "chalk", "paper"]
POLICY = dict.fromkeys(["share-label-counts", "share-moments", "share-styles"], True)
METHODS = {
    "zerofu": {"forget.method": "zerofu", "train.rounds": 1},
    "fedsycle": {
        "forget.method": "fedsycle",
        "train.rounds": 1,
        "server.data": "styled-digits-public",
        "fedsycle.compact-encoder": "fixed",
        "fedsycle.compact-steps": 3,
        "fedsycle.sampling-steps": 2,
        "fedsycle.images": 1,
        "fedsycle.centroids": 2,
    },
}


def found_in(folder, secrets):
    """Return which secrets have a piece in any file."""
    held = b"".join(path.read_bytes() for path in contents(folder))
    return [name for name, pieces in secrets.items() if any(piece in held for piece in pieces)]


def train_forget_and_audit(deployment, run, values):
    """Return what a purge must erase."""
    deployment.fu("train", *pairs(deployment.settings | values), "--out", run)
    assert rounds_of(run, "train")[0]["clients"] == deployment.sites
    head = Run.open(run).model().weights["head.weight"].numpy().tobytes()
    digest = Run.open(run).members[LEAVER].digest.encode()

    deployment.parts[LEAVER].stop()
    sites = json.loads(deployment.fu("status", run, "--json")[0])["sites"]
    assert [site["online"] for site in sites] == [site != LEAVER for site in deployment.sites]
    deployment.fu("forget", run, "--client", LEAVER, "--ticket", TICKET)
    audit = json.loads(deployment.fu("audit", run, "--json")[0])
    original, unlearned = audit["rows"]
    assert (unlearned["method"], unlearned["model_hash"]) == (
        values["forget.method"],
        model_hash(run),
    )
    for row in (original, unlearned):
        assert 0 <= row["metrics"]["retained_acc"] <= 1
        assert (row["metrics"]["forgotten_acc"], "forgotten_acc" in row["reasons"]) == (None, True)
    return {"the old model": [head[:48], head[48:96]], "the hash": [digest[:12], digest[4:]]}


def purge(deployment, run, secrets):
    assert found_in(run, secrets) == list(secrets)
    deployment.fu("purge", run, "--yes")
    secrets = secrets | {"the ticket": [b"ticket 4711"]}
    assert found_in(run, secrets) == ["the ticket"]
    assert found_in(deployment.federation.server, secrets) == []
    receipt = json.loads((run / "requests" / "1" / "receipt.json").read_text())
    confirmed = [site for site, confirmation in receipt["sites"].items() if confirmation]
    assert (confirmed, bool(receipt["database_scrubbed"])) == (deployment.sites[1:], True)
    (request,) = json.loads(deployment.fu("status", run, "--json")[0])["requests"]
    assert (request["state"], request["ticket"]) == ("purged", TICKET)


def assert_same_weights(run, twin):
    fu_flower.train(twin, {"train.rounds": 2, "runtime": "inline"})
    ours, theirs = (Run.open(path).record.requests[0] for path in (run, twin))
    assert (ours.hash_before, ours.hash_after) == (theirs.hash_before, theirs.hash_after)
    assert model_hash(run) == model_hash(twin) != ours.hash_after


def test_three_sites_on_loopback(tmp_path):
    run, values = tmp_path / "our run", METHODS["zerofu"]
    with Deployment(tmp_path, SITES, policy=POLICY) as deployment:
        old = deployment.federation.server / "state" / "superlink.db-wal"
        old.parent.mkdir()
        old.write_bytes(b"an earlier release's messages")
        (tmp_path / "blocks").hardlink_to(old)
        deployment.start_server()
        assert (old.exists(), set((tmp_path / "blocks").read_bytes())) == (False, {0})
        deployment.start_sites()
        purge(deployment, run, train_forget_and_audit(deployment, run, values))
        deployment.start_link()  # The sites outlast its restart.
        deployment.fu("train", "train.rounds=2", "--out", run)
    assert [line["clients"] for line in rounds_of(run, "train")] == [SITES[1:]]
    sent = (deployment.federation.site("chalk") / "state" / "sent.jsonl").read_text().splitlines()
    rounds = [line for line in map(json.loads, sent) if line["message"] == "train.round"]
    assert [line["masked_with"] for line in rounds] == [[LEAVER, "paper"], ["paper"]]
    settings = deployment.twin_settings | values | {"runtime": "inline"}
    twin = fu_flower.forget(fu_flower.train(tmp_path / "twin", settings), LEAVER)
    assert_same_weights(run, twin)
    assert Run.open(run).record.requests[0].settings["zerofu.recipe"] == "rehearsal"


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_three_sites_in_network_namespaces(tmp_path, method):
    run, values = tmp_path / "run", METHODS[method]
    with Namespaces(SITES) as network, Deployment(tmp_path, SITES, network, POLICY) as deployment:
        start = deployment.federation.site("paper") / "start"  # One site runs Flower's own.
        start.write_text(start.read_text().replace("fu-supernode", "flower-supernode"))
        deployment.start_server()
        deployment.start_sites()
        secrets = train_forget_and_audit(deployment, run, values)
        deployment.fu("train", "train.rounds=2", "--out", run)
        purge(deployment, run, secrets)
    settings = deployment.twin_settings | values | {"forget.client": LEAVER, "audit.retrainings": 0}
    status, _, err = Command("run", *pairs(settings), "--out", tmp_path / "twin").finish()
    assert status == 0, err
    assert_same_weights(run, tmp_path / "twin")
