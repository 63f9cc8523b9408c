"""Masked sums at real sites in one process: what the server gets, and what a fault costs."""

import numpy as np
import pytest
import torch
from flwr.app import Error, Message
from hypothesis import given
from hypothesis import strategies as st
from support.federation import SHARED
from support.runs import FAST, model_hash, rounds_of
from support.sites import OWN, SiteGrid
from support.ward import Ward

import fu_flower
from fu_flower import BadInput, RunFailed
from fu_flower.clients import roster
from fu_flower.clients.identity import Identity
from fu_flower.federation.cohorts import MaskedSum
from fu_flower.federation.masks import CHECK, Cohort, MaskKey, public_key, simulated_key
from fu_flower.federation.protocol import Reply, Train
from fu_flower.federation.transport import NODE_UNAVAILABLE

pytestmark = pytest.mark.default_policy

NAMES = ("north", "south", "west")
VALUES = SHARED | {"runtime": "link", "sites.patience": 0, "forget.method": "retrain"}
CLOSED_FORM = {"train.algorithm": "ridge", "ridge.width": 72, "ridge.noise": 0}
CLOSED_FORM["forget.method"] = "auto"
UNMASKED = {"secure-sums": False, "share-ridge": True, "share-scores": True}


@pytest.fixture
def sites(site):
    return [site(name, range(place, place + 8)) for place, name in enumerate(NAMES)]


def train(folder, grid, values=None):
    return fu_flower.train(folder, VALUES | (values or {}), grid=grid, progress=False)


class Tapped(SiteGrid):
    """Keeps every reply. `fault` may replace a site's `number`-th one of a type."""

    def __init__(self, configs, fault=lambda grid, site, kind, number, message: None):
        super().__init__(configs)
        self.replies, self.fault, self.offline = [], fault, set()

    def get_node_ids(self):
        return [node for node in super().get_node_ids() if node not in self.offline]

    def _deliver(self, message):
        site = self.configs[message.metadata.dst_node_id]["client"]
        kind = message.metadata.message_type
        number = 1 + sum(seen[:2] == (site, kind) for seen in self.replies)
        error = self.fault(self, site, kind, number, message)
        sent = super()._deliver(message)
        self.replies.append((site, kind, self._replies[sent]))
        if error:
            self._replies[sent] = Message(error, reply_to=message)
        return sent


@given(st.integers(2, 5), st.integers(0, 70_000), st.integers(0, 2**32))
def test_masks_cancel_to_the_bit(count, size, seed):
    random, names = torch.Generator().manual_seed(seed), list(map(str, range(count)))
    terms = torch.randint(-(2**62), 2**62, (count, size), generator=random)
    keys = {name: MaskKey(public=public_key(simulated_key(name))) for name in names}
    cohort, total = Cohort(number=1, keys=keys), MaskedSum({"x": terms[0]})
    for name, own in zip(names, terms, strict=True):
        masked = cohort.mask({"x": own}, name, simulated_key(name), b"")
        assert not (masked["x"] == own).any()
        assert total.add(masked)
    assert total.unmasked()["x"].equal(terms.sum(dim=0))


@pytest.mark.parametrize("values", [{}, CLOSED_FORM], ids=["rounds", "closed-form"])
def test_the_server_gets_no_sites_own_part_and_the_same_weights(sites, tmp_path, values):
    def life(name, policy):
        grid = Tapped([site | policy | {"state": site["state"] + name} for site in sites])
        run = train(tmp_path / name, grid, values)
        hashes, figures = [model_hash(run)], fu_flower.evaluate(run, grid=grid)
        fu_flower.forget(run, "west", grid=grid)
        audit = fu_flower.audit(run, {"audit.retrainings": 1}, grid=grid)
        retained = [row["metrics"]["retained_acc"] for row in audit["rows"]]
        return grid.replies, (hashes, model_hash(run), figures["per_class"], retained)

    own, expected = life("plain", UNMASKED)
    received, outcome = life("masked", {})
    assert outcome == expected

    def sums(replies):
        return [term for *_, reply in replies for term in Reply.unpack(reply.content).sums.values()]

    everything = np.concatenate([term.numpy().ravel() for term in sums(received)])
    secrets = np.concatenate([term.numpy().ravel() for term in sums(own)])
    assert len(secrets) > 10_000
    assert not np.isin(secrets, everything).any()
    assert np.mean(np.abs(everything) > 2**62) == pytest.approx(0.5, abs=0.02), "it is uniform"
    for _, kind, reply in received:
        text = reply.content["fu"]["json"]
        assert reply.content.array_records.keys() <= {"sums"}, kind
        assert not any(key in text for key in ('"labels":{', '"labels":[', '"accuracy":{')), kind
        assert text.count('"correct":') == text.count('"correct":0'), kind
    assert not fu_flower.Run.open(tmp_path / "masked").label_counts()


def test_tables_are_scaled_by_a_masked_total_as_in_a_simulation(tmp_path):
    for name in ("real", "simulated"):
        (tmp_path / name).mkdir()
    real, simulated = Ward(tmp_path / "real", is_real=True), Ward(tmp_path / "simulated")
    scales = [ward.opened.model().weights["scaling.factor"] for ward in (real, simulated)]
    assert scales[0].equal(scales[1])
    assert (scales[0] > 0).all()
    assert not (real.run / "scaling").exists()


def test_a_simulation_can_switch_the_masks_on(tmp_path, monkeypatch):
    checks, unmasked = [], MaskedSum.unmasked
    monkeypatch.setattr(MaskedSum, "unmasked", lambda s: checks.append(s[CHECK]) or unmasked(s))
    plain = fu_flower.train(tmp_path / "plain", FAST, progress=False)
    assert not checks
    masked = fu_flower.train(tmp_path / "masked", FAST | {"sites.simulate-masks": True})
    assert len(checks) > FAST["train.rounds"]
    assert model_hash(masked) == model_hash(plain)
    assert fu_flower.evaluate(masked) == fu_flower.evaluate(plain)


def drops_out(grid, site, kind, number, message):
    if (site, kind, number) == ("west", "train.round", 2):
        grid.offline.add(message.metadata.dst_node_id)
        return Error(NODE_UNAVAILABLE, "it went offline")
    return None


def test_a_site_that_drops_out_costs_one_round(sites, tmp_path, caplog):
    grid = Tapped(sites, drops_out)
    run = train(tmp_path / "run", grid, {"train.rounds": 3})
    delivered = [line["clients"] for line in rounds_of(run.path, "train")]
    assert delivered == [list(NAMES), *[["north", "south"]] * 2]
    assert sum(seen[:2] == ("north", "train.round") for seen in grid.replies) == 4
    assert "round 2 is trained anew without client west: it went offline" in caplog.text
    assert "each can infer the other" in caplog.text


def test_a_round_that_stopped_is_resumed_with_whoever_is_there(sites, tmp_path):
    values = {"train.rounds": 2, "train.quorum": 1}
    for name in ("all", "fewer"):
        with pytest.raises(RunFailed, match=r"below train\.quorum"):
            train(tmp_path / name, Tapped(sites, drops_out), values)
    unbroken = train(tmp_path / "unbroken", SiteGrid(sites), values)
    with pytest.raises(RunFailed, match=r"below train\.quorum"):
        train(tmp_path / "all", SiteGrid(sites[:2]), values)
    assert model_hash(train(tmp_path / "all", SiteGrid(sites), values)) == model_hash(unbroken)
    assert (
        train(tmp_path / "fewer", SiteGrid(sites[:2]), values | {"train.quorum": 0.5}).rounds == 2
    )


def test_a_site_that_restarts_or_loses_a_message_costs_nothing(sites, tmp_path):
    def faults(grid, site, kind, number, message):
        if (site, kind, number) == ("west", "train.round", 1):
            grid._contexts[message.metadata.dst_node_id].state.clear()
        return Error(3, "lost") if (site, kind, number) == ("north", "train.round", 3) else None

    run = train(tmp_path / "run", grid := Tapped(sites, faults))
    assert model_hash(run) == model_hash(train(tmp_path / "unbroken", SiteGrid(sites)))
    assert sum(seen[1] == "query.keys" for seen in grid.replies) == 5


def test_a_site_that_keeps_failing_is_left_out(sites, tmp_path):
    def fails(grid, site, kind, number, message):
        return Error(2, "no memory") if (site, kind) == ("west", "train.round") else None

    run = train(tmp_path / "run", grid := Tapped(sites, fails), {"train.rounds": 5})
    assert [line["clients"] for line in rounds_of(run.path, "train")] == [["north", "south"]] * 5
    assert sum(seen[:2] == ("west", "train.round") for seen in grid.replies) == 2


def test_a_figure_is_given_for_one_set_of_sites(sites, tmp_path):
    for name in ("first", "second"):
        train(tmp_path / name, SiteGrid(sites))
    fu_flower.evaluate(tmp_path / "first", grid=SiteGrid(sites))
    with pytest.raises(RunFailed, match="has answered this among north, south, west"):
        fu_flower.evaluate(tmp_path / "first", grid=SiteGrid(sites[:2]))

    two = fu_flower.evaluate(tmp_path / "second", grid=SiteGrid(sites[:2]))
    again = fu_flower.evaluate(tmp_path / "second", grid=SiteGrid(sites))
    assert (again["accuracy"], list(again["absent"])) == (two["accuracy"], ["west"])


def test_closed_form_waits_for_all_sites_and_then_takes_a_newcomer(site, sites, tmp_path):
    run = train(tmp_path / "run", SiteGrid(sites), CLOSED_FORM)
    with pytest.raises(RunFailed, match=r"takes every member.* west"):
        train(run.path, SiteGrid(sites[:2]), CLOSED_FORM)
    before = model_hash(train(run.path, SiteGrid(sites), CLOSED_FORM))
    assert model_hash(train(run.path, SiteGrid([*sites, site("east")]), CLOSED_FORM)) != before


def test_a_newcomer_takes_part_once_the_others_have_approved_it(sites, tmp_path, caplog):
    grid = SiteGrid(sites)
    for config in list(grid.configs.values())[:2]:
        peers = (identity := Identity.of_site(config)).peers()
        identity.approve({name: key for name, key in peers.items() if name != "west"})
    run = train(tmp_path / "run", grid, {"train.rounds": 1})
    assert rounds_of(run.path, "train")[0]["clients"] == ["north", "south"]
    assert "west: not every site has approved the others' keys" in caplog.text


def test_a_site_without_masks_trains_beside_the_others(sites, tmp_path):
    mixed = train(tmp_path / "mixed", SiteGrid([sites[0] | {"secure-sums": False}, *sites[1:]]))
    assert model_hash(mixed) == model_hash(train(tmp_path / "masked", SiteGrid(sites)))


def test_a_last_site_trains_alone_only_if_it_opts_in(sites, tmp_path):
    run = train(tmp_path / "run", SiteGrid(sites[:2]))
    with pytest.raises(RunFailed, match=r"no other site's masks.*`share-updates = true`"):
        fu_flower.forget(run, "north", grid=SiteGrid(sites[:2]))
    fu_flower.forget(run, "north", grid=SiteGrid([sites[1] | OWN]))
    assert fu_flower.Run.open(run.path).model().ancestry == {"south"}


@pytest.mark.parametrize("method", ["federaser", "fedrecovery", "pga", "fedosd", "knot"])
def test_a_method_that_needs_single_updates_says_so_before_training(sites, tmp_path, method):
    values = {"forget.method": method, "train.algorithm": "fedavg"}
    with pytest.raises(BadInput, match=f"{method} needs single updates.*share-updates = true"):
        train(tmp_path / "run", grid := Tapped(sites), values)
    assert "train.round" not in {kind for _, kind, _ in grid.replies}


def test_the_weight_that_a_site_declares_is_capped(sites, tmp_path, monkeypatch, caplog):
    profile, weights = roster.profile, []

    def watch(grid, site, kind, number, message):
        claim = {"examples": 10**9 if site == "west" else 40}
        monkeypatch.setattr(roster, "profile", lambda *of: profile(*of).model_copy(update=claim))
        if kind == "train.round":
            weights.append(Train.unpack(message.content).client_weights)

    train(tmp_path / "run", Tapped(sites, watch), {"train.rounds": 1})
    assert weights[0] == pytest.approx({"north": 1 / 12, "south": 1 / 12, "west": 10 / 12})
    assert "west declares 1000000000 samples, and counts as 400" in caplog.text
