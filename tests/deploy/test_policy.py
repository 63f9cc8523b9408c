"""What a site's policy keeps at the site, whatever the server asks."""

import hashlib
import json
from pathlib import Path

import pytest
import torch
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from support import internals
from support.federation import SHARED
from support.runs import rounds_of
from torch.utils.data import TensorDataset

import fu_flower
from fu_flower import BadInput
from fu_flower.clients.node import Node
from fu_flower.clients.policy import Policy
from fu_flower.federation.disclosures import Disclosure
from fu_flower.federation.protocol import Reply
from fu_flower.runtime.inline import InlineGrid
from fu_flower.settings import validate
from fu_flower.utils.importing import load, loading_only

NO_COUNTS = {"share-label-counts": False}
PLAIN = {"forget.method": "retrain"}


def sent(config):
    lines = Path(config["state"], "sent.jsonl").read_text().splitlines()
    return list(map(json.loads, lines))


def disclosed(config):
    return {kind for line in sent(config) for kind in line["disclosed"]}


@pytest.mark.parametrize(
    ("config", "given"),
    [
        ({}, "ridge"),
        ({"share-moments": True, "share-ridge": "False", "share-updates": True}, "moments updates"),
        (NO_COUNTS | {"share-scores": True, "share-ridge": True}, ""),
        ({"secure-sums": False}, "figures label-counts scales updates"),
    ],
)
def test_the_keys_say_what_is_given(config, given):
    withheld = Policy.of_site(config).withheld
    assert [kind for kind in Disclosure if kind not in withheld] == [
        f"share-{k}" for k in given.split()
    ]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"share-label-count": False}, "Did you mean 'share-label-counts'"),
        ({"share_styles": False}, "Did you mean 'share-styles'"),
        ({"secure-sum": True}, "Did you mean 'secure-sums'"),
        ({"min-peers": 0}, "1 or more"),
        ({"share-ridge": "no"}, "true or false"),
    ],
)
def test_a_policy_that_is_misspelt_sends_nothing(site, do, config, message, caplog):
    north = site("north") | config
    with pytest.raises(fu_flower.RunFailed):
        do("train", [north, site("south")])
    assert message in caplog.text
    assert disclosed(north) == set()


def test_label_counts_stay_although_the_server_asks_for_them(site, do, evaluate, tmp_path):
    north, south = site("north") | NO_COUNTS | {"share-scores": True}, site("south")
    with pytest.raises(BadInput, match=r"north: its policy withholds label counts.*retrain"):
        do("train", [north, south])
    assert not rounds_of(tmp_path / "run", "train")

    do("train", [north, south], PLAIN)
    assert "label counts: north" in " ".join(evaluate([north, south])["limits"])
    summed = [{kind for line in sent(s) for kind in line["summed"]} for s in (north, south)]
    assert summed[1] - summed[0] == {"share-label-counts"}
    assert "share-label-counts" not in disclosed(north)


@pytest.mark.parametrize(
    ("method", "key", "targets"),
    [
        ("ridge", "share-ridge", {"forget.client": "west"}),
        ("fedsycle", "share-styles", {"forget.client": "west"}),
        ("prune", "share-label-counts", {"forget.class": "3"}),
    ],
)
def test_a_method_that_needs_more_says_so_and_the_site_refuses_it_too(
    site, do, monkeypatch, method, key, targets
):
    sites = [site("north") | {key: False}, site("south") | {key: False}]
    sites.append(site("west") | {key: True})
    values = {"forget.method": method, "server.data": "digits", "server.limit": 20}
    values |= {"fedsycle.compact-encoder": "fixed", "fedsycle.compact-steps": 1}
    with pytest.raises(BadInput, match=f"{method} needs .* north, south withholds.*{key} = true"):
        do("train", sites, values)
    do("train", sites, values | PLAIN)
    with pytest.raises(BadInput, match=f"{method} needs"):
        do("forget", sites, values | targets)
    assert not any(line["handler"] for line in sent(sites[0]))

    internals.replace(monkeypatch, "the server's check of the sites' policies", lambda *_: "")
    with pytest.raises((BadInput, fu_flower.RunFailed), match="its policy withholds"):
        do("forget", sites, values | targets)
    assert key not in disclosed(sites[0])


def test_zerofu_says_before_training_that_moments_are_withheld(site, do, caplog):
    north, south = site("north"), site("south") | {"share-moments": True}
    do("train", [north, south])
    assert "zerofu does better with class moments, which the policy of north" in caplog.text
    assert disclosed(south) - disclosed(north) == {"share-moments"}


@pytest.mark.default_policy
def test_the_log_has_each_reply_as_it_was_sent(site, do, monkeypatch):
    packed, pack = [], Reply.pack
    monkeypatch.setattr(Reply, "pack", lambda self: packed.append(pack(self)) or packed[-1])
    north = site("north")
    kinds = do("train", [north, site("south")], PLAIN)
    assert {line["message"] for line in sent(north)} == kinds["north"]
    (line,) = (line for line in sent(north) if line["message"] == "train.round")
    assert (line["disclosed"], line["summed"]) == ([], ["share-updates"])
    assert (line["masked_with"], line["in_clear"]) == (["south"], ["version", "withholds"])
    assert (
        "profiles" in next(x for x in sent(north) if x["message"] == "query.describe")["in_clear"]
    )
    updates = [c["fu"]["json"].encode() + c["sums"]["flat"].data for c in packed if "sums" in c]
    assert (line["bytes"], line["sha256"]) in [
        (len(update), hashlib.sha256(update).hexdigest()) for update in updates
    ]


def test_a_site_imports_only_the_modules_that_it_lists(site, do):
    north, values = site("north"), PLAIN | {"model.name": "support.faulty:Watched"}
    south = site("south") | {"modules": "*"}
    with pytest.raises(fu_flower.RunFailed, match=r"add support\.faulty to `modules`"):
        do("train", [north, south], values | {"train.quorum": 1})
    do("train", [north | {"modules": "mine, support"}, south], values)


@pytest.mark.parametrize("name", ["os:getcwd", "fu_flower.utils.files:os.getcwd", "fu_flowers:x"])
def test_other_code_is_not_reached_through_an_allowed_module(name):
    config = {"client": "a", "data": "own.data:make(a)", "state": "s"}
    modules = Node(config, validate({}), None).policy.modules
    assert modules == ("own.data",)
    with loading_only(modules), pytest.raises(BadInput, match="policy does not allow"):
        load(name)


def test_status_has_each_sites_last_reply_and_error(site, do, fu, tmp_path):
    north, south = site("north"), site("south")
    do("train", [north, south], PLAIN)
    do("train", [north], PLAIN | {"train.rounds": 2})
    first, second = fu_flower.status(tmp_path / "run")["sites"]
    assert (first["version"], first["error"], first["online"]) == (
        fu_flower.__version__,
        None,
        None,
    )
    assert second["error"] == "its node is not connected"
    assert second["last_seen"] <= second["error_time"]
    assert "source connection/env" in " ".join(fu("status", tmp_path / "run")[1].split())


@pytest.mark.default_policy
def test_closed_form_sums_leave_only_under_masks_unless_a_site_says_otherwise(site, do):
    north, south = site("north", range(3)), site("south")
    values = {"train.algorithm": "ridge", "ridge.width": 72, "forget.method": "auto"}
    for policy in ({"share-ridge": False}, {"secure-sums": False}):
        with pytest.raises(BadInput, match=r"policy of north withholds.*share-ridge = true"):
            do("train", [north | policy, south], values)
    with pytest.raises(BadInput, match="south: it has a class of fewer than 5"):
        do(
            "train",
            [s | {"share-ridge": True, "secure-sums": False} for s in (north, south)],
            values,
        )
    Path(south["state"], "sent.jsonl").unlink()
    do("train", [north, south], values)
    assert disclosed(south) == set()


@pytest.mark.default_policy
def test_an_own_app_that_wants_flowers_masks_gets_ours_or_nothing(tmp_path):
    app = ClientApp(mods=[secaggplus_mod])
    fu_flower.add_forgetting(app, own_partition)
    grid = InlineGrid(app, [{"partition-id": n, "state": str(tmp_path / str(n))} for n in (0, 1)])
    with pytest.raises(fu_flower.RunFailed, match="approved no peers to mask its sums with"):
        fu_flower.train(tmp_path / "run", SHARED | PLAIN | {"runtime": "link"}, grid=grid)


def own_partition(client):
    return TensorDataset(torch.rand(40, 1, 16, 16), torch.arange(40) % 2)
