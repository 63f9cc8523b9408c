"""A site's policy: what may leave it, among how many peers, and which code the server may name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from fu_flower.federation.disclosures import Disclosure
from fu_flower.utils.errors import BadInput, unknown
from fu_flower.utils.importing import ANY_MODULE, is_reference

_ALWAYS_SUMMED = {Disclosure.UPDATES, Disclosure.FIGURES}
"""Without their totals, a site would take no part at all."""
_SUMMED = _ALWAYS_SUMMED | {Disclosure.LABEL_COUNTS, Disclosure.RIDGE, Disclosure.SCALES}
_WITH_LABEL_COUNTS = {Disclosure.MOMENTS, Disclosure.RIDGE, Disclosure.SCORES}
_KEYS = [*map(str, Disclosure), "secure-sums", "min-peers", "modules"]
_MOST_PEERS_BY_DEFAULT = 3


@dataclass(frozen=True)
class Policy:
    """What a node lets leave. The default is a simulated node's, which allows everything.

    Attributes:
        allowed: The disclosures of the site's own.
        summed: Those that may leave under masks, as part of a total.
        modules: Those that the server may name. None means any.
        masks: Whether the site masks its sums.
        min_peers: The fewest other sites in a masked sum, if the site has chosen that.
    """

    allowed: frozenset[Disclosure] = frozenset(Disclosure)
    summed: frozenset[Disclosure] = frozenset(Disclosure)
    modules: tuple[str, ...] | None = None
    masks: bool = False
    min_peers: int | None = None

    @classmethod
    def of_site(cls, config: Mapping[str, Any]) -> Self:
        """Read a site's node config. If it refuses label counts, nothing that holds them leaves.

        Raises:
            BadInput: A key of the policy is misspelt, or its value is not allowed.
        """
        for key in config:
            if key not in _KEYS and key.lower().startswith(("share", "secure", "min", "module")):
                raise unknown("key of its node config", key, _KEYS)
        masks = _choice(config, "secure-sums", "true", "false") == "true"
        chosen = {
            kind: _choice(config, kind, *["total"] * (kind in _SUMMED), "false", "true")
            for kind in Disclosure
        }
        if chosen[Disclosure.LABEL_COUNTS] == "false":
            chosen |= dict.fromkeys(_WITH_LABEL_COUNTS, "false")
        allowed = {kind for kind, value in chosen.items() if value == "true"}
        summed = {kind for kind, value in chosen.items() if value != "false"} | _ALWAYS_SUMMED
        if not masks:  # Sums for ridge show too much to follow from this key alone.
            allowed |= summed - {Disclosure.RIDGE}
        peers = str(config.get("min-peers", ""))
        if peers and not (peers.isdecimal() and int(peers)):
            raise BadInput(f"min-peers in its node config is {peers!r}. Make it 1 or more.")
        least = int(peers) if peers else None
        return cls(frozenset(allowed), frozenset(summed), _modules(config), masks, least)

    @property
    def withheld(self) -> list[Disclosure]:
        """The disclosures that are not allowed. Of ridge statistics, a total is enough."""
        given = self.allowed | (self.summed & {Disclosure.RIDGE} if self.masks else set())
        return [kind for kind in Disclosure if kind not in given]

    def least_peers(self, approved: int) -> int:
        """Return the fewest other sites in a sum. The default is half of them, from 1 to 3."""
        return self.min_peers or min(max(1, approved // 2), _MOST_PEERS_BY_DEFAULT)


def _choice(config: Mapping[str, Any], key: str, *values: str) -> str:
    """Return a key's value, which by default is the first of those that are possible."""
    if (value := str(config.get(key, values[0])).lower()) not in values:
        total = ', or "total"' * ("total" in values)
        raise BadInput(f"{key} in its node config is {value!r}. Make it true or false{total}.")
    return value


def _modules(config: Mapping[str, Any]) -> tuple[str, ...] | None:
    modules = str(config.get("modules", "")).replace(",", " ").split()
    if is_reference(factory := str(config.get("data")).partition("(")[0]):
        modules.append(factory.partition(":")[0])
    return None if modules[:1] == [ANY_MODULE] else tuple(modules)
