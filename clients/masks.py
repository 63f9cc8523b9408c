"""A site's side of masked sums: its key for a command, its checks of a cohort, and the masking."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from flwr.app import ConfigRecord, Message

from fu_flower.clients.node import Node
from fu_flower.engine import Weights
from fu_flower.federation.masks import Cohort, MaskKey, public_key, simulated_key
from fu_flower.federation.protocol import Instruction, Keys, Train
from fu_flower.store.records import JsonFile
from fu_flower.utils import signing
from fu_flower.utils.errors import BadInput
from fu_flower.utils.hashing import fingerprint

_SECRET = "fu-flower masks"
"""The record of Flower's context, which lasts for one command and is never written to disk."""
_NEGLIGIBLE = 0.01
"""A peer hides nothing if its weight is below this share of the site's own."""


def new_key(node: Node, instruction: Instruction) -> Keys:
    """Make the site's key for this command, and return it signed, unless it uses no masks.

    The data is opened first, since a site that fails in a sum spoils it for all.
    """
    if node.site is None or not node.policy.masks:
        return Keys()
    peers, identity, key = node.identity.peers(), node.identity, X25519PrivateKey.generate()
    for client in instruction.clients:
        node.client_data(client)
    node.context.state[_SECRET] = ConfigRecord({"key": key.private_bytes_raw(), "number": 0})
    signature = signing.sign(identity.key(), _statement(node, node.site, public := public_key(key)))
    return Keys(
        key=MaskKey(public=public, signer=identity.signer, signature=signature), peers=peers
    )


def _statement(node: Node, site: str, public: str) -> list[str]:
    return ["fu-flower mask key", str(node.context.run_id), site, public]


def is_hidden_among(node: Node, weights: Mapping[str, float]) -> bool:
    """Return whether enough of the cohort's peers have a weight beside the site's own."""
    if node.site is None or node.cohort is None:
        return True
    least = _NEGLIGIBLE * abs(weights.get(node.site, 0))
    peers = sum(weights.get(peer, 0) >= least for peer in node.cohort.keys if peer != node.site)
    return peers >= node.policy.least_peers(len(node.identity.peers()))


class _Sites(JsonFile):
    sites: list[str]


class Masking:
    """A node's part in one masked sum.

    Raises:
        BadInput: The cohort has a stranger, or too few peers.
    """

    def __init__(
        self, node: Node, cohort: Cohort, message: Message, instruction: Instruction
    ) -> None:
        self._node, self._cohort, self._instruction = node, cohort, instruction
        self._type, records = message.metadata.message_type, message.content.array_records
        self._arrays = {n: hashlib.sha256(records[n]["flat"].data).hexdigest() for n in records}
        if node.site is not None:
            self._check_peers(node.site)

    @property
    def is_stale(self) -> bool:
        """Whether the site has lost its key in the cohort, or has used that for this sum.

        Two replies under one mask would give away their difference.
        """
        if (site := self._node.site) is None:
            return False
        if (secret := self._node.context.state.config_records.get(_SECRET)) is None:
            return True
        is_own = self._cohort.keys[site].public == public_key(self._key())
        return not is_own or self._cohort.number <= int(str(secret["number"]))

    def answered_for(self) -> list[str]:
        """Return the sites with which this one has answered the same sum, if those were others."""
        if self._node.site is None or not (path := self._answer_path()).exists():
            return []
        sites = _Sites.read(path).sites
        return [] if sites == sorted(self._cohort.keys) else sites

    def masked(self, terms: Weights) -> Weights:
        """Return the masked terms, once the site has noted that it answered this sum."""
        node, instruction = self._node, self._instruction
        if node.site is not None:
            _Sites(sites=sorted(self._cohort.keys)).write(self._answer_path())
            if (known := self._known_sites()) != self._read_known():
                _Sites(sites=known).write(self._folder() / "sites.json")
            node.context.state.config_records[_SECRET]["number"] = self._cohort.number
        erased = instruction.exclusions and instruction.exclusions.classes
        common = self._type, instruction.in_common(), sorted(self._arrays.items()), self._run()
        context = hashlib.sha256(repr((common, erased)).encode()).digest()
        return self._cohort.mask(terms, node.site or instruction.clients[0], self._key(), context)

    def _check_peers(self, site: str) -> None:
        node, keys, approved = self._node, self._cohort.keys, self._node.identity.peers()
        if site not in keys:
            raise BadInput("it is not among the sites of this sum")
        for peer in sorted(keys.keys() - {site}):
            statement = _statement(node, peer, keys[peer].public)
            if not signing.is_signed_by(approved.get(peer, ""), statement, keys[peer].signature):
                raise BadInput(
                    f"it has not approved the key of {peer}. Run `fu deploy enrol` there"
                )
        if (count := len(keys) - 1) < (least := node.policy.least_peers(len(approved))):
            raise BadInput(
                f"its policy wants {least} other site{'s' * (least > 1)} in a sum, and this "
                f"has {count} (see `min-peers` in its node config)"
            )
        if isinstance(train := self._instruction, Train) and not is_hidden_among(
            node, train.client_weights
        ):
            raise BadInput(
                "the other sites' weights are too small to hide its update. Lower sites.weight-cap"
            )

    def _key(self) -> X25519PrivateKey:
        if self._node.site is None:
            return simulated_key(self._instruction.clients[0])
        secret = self._node.context.state.config_records[_SECRET]["key"]
        assert isinstance(secret, bytes)
        return X25519PrivateKey.from_private_bytes(secret)

    def _run(self) -> tuple[str, tuple[str, ...]]:
        """Return the run's name, and those of its requests."""
        exclusions = self._instruction.exclusions
        return (exclusions.key_id, exclusions.recorded) if exclusions else ("", ())

    def _folder(self) -> Path:
        return self._node.state(str(self._node.site)) / "sums" / fingerprint(self._run()[0])

    def _read_known(self) -> list[str]:
        return _Sites.read(path).sites if (path := self._folder() / "sites.json").exists() else []

    def _known_sites(self) -> list[str]:
        """Return every site that has been in one of the run's sums, this one included."""
        return sorted({*self._read_known(), *self._cohort.keys})

    def _answer_path(self) -> Path:
        """Return the file that stands for this sum, whatever its sites, weights and settings.

        A request or a newcomer makes every sum a new one, or no total could follow them.
        """
        instruction = self._instruction
        asked = self._type, instruction.subject(), self._arrays.get("tensors"), instruction.clients
        return self._folder() / f"{fingerprint(asked, self._run(), self._known_sites())}.json"
