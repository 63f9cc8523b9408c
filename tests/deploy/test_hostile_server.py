"""A site gives nothing useful to a server that changes our code. The server here is a mock."""

import pytest
import torch
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from support.federation import SHARED
from support.sites import SiteGrid

import fu_flower
from fu_flower.federation import protocol
from fu_flower.federation.masks import Cohort, MaskKey, public_key, simulated_key, with_cohort
from fu_flower.federation.transport import build_messages, copy_of
from fu_flower.utils import signing

pytestmark = pytest.mark.default_policy

NAMES = ["north", "south", "west"]


class Server(SiteGrid):
    """Trains one honest round, and then sends what a test makes of that round's instruction."""

    def __init__(self, configs, folder):
        super().__init__(configs)
        self.nodes = {config["client"]: node for node, config in self.configs.items()}
        self.honest, self.number = {}, 100
        values = {"runtime": "link", "forget.method": "retrain", "train.rounds": 1}
        fu_flower.train(folder, SHARED | values, grid=self, progress=False)

    def _deliver(self, message):
        if message.metadata.message_type == "train.round" and len(self.honest) < len(NAMES):
            site = self.configs[message.metadata.dst_node_id]["client"]
            self.honest[site] = protocol.Train.unpack(message.content)
            self.keys = Cohort.of(message.content).keys
        return super()._deliver(message)

    def cohort(self, sites=NAMES, **keys):
        self.number += 1
        return Cohort(number=self.number, keys={site: self.keys[site] for site in sites} | keys)

    def ask(self, site, cohort, spec=protocol.TRAIN, **changes):
        instruction = spec.instruction(**dict(self.honest[site]) | {"seed": 7} | changes)
        (message,) = build_messages(spec, [(instruction, self.nodes[site])], 60)
        (reply,) = self.send_and_receive([copy_of(message, with_cohort(message.content, cohort))])
        return spec.reply.unpack(reply.content)


@pytest.fixture
def server(site, tmp_path):
    return Server([site(name) for name in NAMES], tmp_path / "run")


def is_noise(terms):
    return float((terms.abs() > 2**62).double().mean()) == pytest.approx(0.5, abs=0.03)


def refusal(reply):
    assert reply.sums | reply.tensors | reply.extras == {}
    return "".join(reply.failures.values())


def total(server, changes_at_north):
    cohort = server.cohort()
    replies = [server.ask(s, cohort, **changes_at_north if s == "north" else {}) for s in NAMES]
    assert all(is_noise(reply.sums["update"]) for reply in replies)
    return sum(reply.sums["update"] for reply in replies)


def test_different_models_or_orders_give_noise(server):
    assert total(server, {}).abs().max() < 2**40
    model = server.honest["north"].tensors
    assert is_noise(total(server, {"tensors": model | {"head.bias": model["head.bias"] + 1}}))
    assert is_noise(total(server, {"lr": 1e-9}))
    assert is_noise(total(server, {"client_weights": dict.fromkeys(NAMES, 0.1)}))


@pytest.mark.parametrize("name", ["south", "stranger"])
def test_peers_of_the_servers_own_are_refused(server, name):
    signer, public = Ed25519PrivateKey.generate(), public_key(simulated_key("mine"))
    signature = signing.sign(signer, ["fu-flower mask key", str(server._run_id), name, public])
    own = MaskKey(
        public=public, signer=signer.public_key().public_bytes_raw().hex(), signature=signature
    )
    for key in (own, server.keys["south"].model_copy(update={"public": public})):
        reply = server.ask("north", server.cohort(["north"], **{name: key}))
        assert f"has not approved the key of {name}" in refusal(reply)


def test_a_site_is_never_alone_in_a_sum(server):
    assert "wants 1 other site" in refusal(server.ask("north", server.cohort(["north"])))
    assert "withholds single updates" in refusal(server.ask("north", None))
    assert "withholds single" in refusal(server.ask("north", server.cohort(), return_models=True))
    for weights in ({"north": 1, "south": 0, "west": 1e-9}, {"north": -1, "south": 0}):
        reply = server.ask("north", server.cohort(), client_weights=weights)
        assert "too small to hide" in refusal(reply)


def test_a_sum_is_answered_for_one_set_of_sites(server):
    assert server.ask("north", server.cohort()).sums
    for changes in ({}, {"client_weights": {"north": 0.5, "south": 0.5}}, {"config": {"new": 1}}):
        reply = server.ask("north", server.cohort(NAMES[:2]), **changes)
        assert (refusal(reply), reply.answered_for) == ("", NAMES)

    for context in server._contexts.values():  # A later command has new keys.
        context.state.clear()
    keys = {site: server.ask(site, None, protocol.KEYS).key for site in NAMES}
    assert server.ask(
        "north", server.cohort([], north=keys["north"], south=keys["south"])
    ).answered_for


def test_a_mask_is_used_once(server):
    first = server.ask("north", cohort := server.cohort())
    again = server.ask("north", cohort)
    assert (refusal(again), again.is_stale) == ("", True)
    assert is_noise(first.sums["update"] - server.ask("north", server.cohort()).sums["update"])


@pytest.mark.parametrize(
    ("handler", "cause"),
    [
        ("support.faulty:Watched", "does not allow"),
        ("os:getcwd", "does not allow"),
        ("fu_flower.cli:main", "does not allow"),
        ("fu_flower.clients.node:load_file", "does not allow"),
        ("fu_flower.clients.training:with_canaries", "is no handler"),
        ("fu_flower.clients.zerofu:class_moments", "is no handler"),
    ],
)
def test_only_listed_code_is_run(server, handler, cause):
    assert cause in refusal(server.ask("north", server.cohort(), handler=handler))


def test_a_network_must_be_listed_too(server):
    named = server.honest["north"].architecture.model_copy(
        update={"backbone": "fu_flower.cli:main"}
    )
    assert "does not allow" in refusal(server.ask("north", server.cohort(), architecture=named))


def test_a_methods_statistic_needs_masks_too(server):
    asked = {"handler": "fu_flower.clients.baselines.ssd:importance"}
    asked["config"] = {"batch_size": 8, "examples": 100}
    assert "withholds single updates" in refusal(server.ask("north", None, protocol.QUERY, **asked))
    masked = server.ask("north", server.cohort(), protocol.QUERY, **asked).sums["mean"]
    assert (masked.dtype, is_noise(masked)) == (torch.int64, True)
