"""What a site's policy keeps at the site, whatever the server asks."""

import hashlib
import json
from pathlib import Path

import pytest
from support import internals
from support.runs import rounds_of

import fu_flower
from fu_flower import BadInput
from fu_flower.clients.node import Node
from fu_flower.clients.policy import Policy
from fu_flower.federation.protocol import Reply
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
    ("config", "withheld"),
    [
        ({}, "moments ridge scores"),
        ({"share-moments": True, "share-styles": "False", "share-ridge": True}, "scores styles"),
        (NO_COUNTS | {"share-scores": True}, "label-counts moments ridge scores"),
    ],
)
def test_the_keys_say_what_is_withheld(config, withheld):
    assert Policy.of_site(config).withheld == [f"share-{kind}" for kind in withheld.split()]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"share-label-count": False}, "Did you mean 'share-label-counts'"),
        ({"share_styles": False}, "Did you mean 'share-styles'"),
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
    assert "north" in " ".join(evaluate([north, south | {"share-scores": True}])["limits"])
    assert (disclosed(north), disclosed(south)) == (set(), {"share-label-counts"})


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


def test_the_log_has_each_reply_as_it_was_sent(site, do, monkeypatch):
    packed, pack = [], Reply.pack
    monkeypatch.setattr(Reply, "pack", lambda self: packed.append(pack(self)) or packed[-1])
    north = site("north")
    kinds = do("train", [north, site("south")], PLAIN)
    assert {line["message"] for line in sent(north)} == kinds["north"]
    (line,) = (line for line in sent(north) if line["message"] == "train.round")
    updates = [c["fu"]["json"].encode() + c["sums"]["flat"].data for c in packed if "sums" in c]
    assert (line["bytes"], line["sha256"]) in [
        (len(update), hashlib.sha256(update).hexdigest()) for update in updates
    ]


def test_a_site_with_modules_imports_no_other_code(site, do):
    north, values = site("north"), PLAIN | {"model.name": "support.faulty:Watched"}
    with pytest.raises(fu_flower.RunFailed, match=r"add support\.faulty to `modules`"):
        do("train", [north | {"modules": ""}, site("south")], values | {"train.quorum": 1})
    do("train", [north | {"modules": "mine, support"}, site("south")], values)


@pytest.mark.parametrize("name", ["os:getcwd", "fu_flower.utils.files:os.getcwd", "fu_flowers:x"])
def test_other_code_is_not_reached_through_an_allowed_module(name):
    config = {"client": "a", "data": "own.data:make(a)", "state": "s", "modules": ""}
    modules = Node(config, validate({}), None).policy.modules
    assert modules == ("fu_flower", "own.data")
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


def test_closed_form_training_needs_each_site_to_opt_in(site, do, tmp_path):
    north, south = site("north"), site("south") | {"share-ridge": True}
    values = {"train.algorithm": "ridge", "ridge.width": 72, "forget.method": "auto"}
    with pytest.raises(BadInput, match=r"policy of north withholds.*share-ridge = true"):
        do("train", [north, south], values)
    assert disclosed(north) == disclosed(south) == set()
    do("train", [north | {"share-ridge": True}, south], values)
    assert disclosed(south) == {"share-label-counts", "share-ridge"}
    with pytest.raises(fu_flower.RunFailed, match=r"takes every member.* north"):
        do("train", [south], values)
