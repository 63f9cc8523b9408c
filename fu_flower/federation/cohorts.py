"""The server's side of masked sums: choosing each sum's sites, and unmasking its total."""

from collections import Counter
from collections.abc import Collection, Mapping

import torch
from torch import Tensor

from fu_flower.engine.sums import Sum
from fu_flower.engine.weights import Weights
from fu_flower.federation.masks import CHECK, Cohort, Layout, MaskKey, public_key, simulated_key
from fu_flower.federation.protocol import Keys
from fu_flower.utils.errors import RunFailed
from fu_flower.utils.names import sort_names
from fu_flower.utils.progress import log

_MOST_FAULTS = 2
"""A site that spoils so many sums in a row is left out for the rest of the command."""


class Cohorts:
    """Keeps the sites' keys for one command, and whom to leave out after a fault.

    Attributes:
        keys: What each site has answered to the request for its key.
    """

    def __init__(self) -> None:
        self.keys: dict[str, Keys] = {}
        self._number, self._has_warned = 0, False
        self._faults, self._resting = Counter[str](), dict[str, str]()

    def simulate(self, clients: Collection[str]) -> None:
        """Give simulated clients their keys."""
        for client in set(clients) - self.keys.keys():
            self.keys[client] = Keys(key=MaskKey(public=public_key(simulated_key(client))))

    def left_out(self, sites: Collection[str]) -> dict[str, str]:
        """Return why any of `sites` cannot be in the next sum. A fault costs a site one sum."""
        causes = {site: cause for site, cause in self._resting.items() if site in sites}
        self._resting = {s: c for s, c in self._resting.items() if self._faults[s] >= _MOST_FAULTS}
        masking = [site for site in sites if site not in causes and self.keys[site].key]
        while conflicts := self._conflicts(masking):
            # It goes that has the most conflicts, and of those the one that the others refuse.
            counts = Counter(site for pair in conflicts for site in pair)
            refused = Counter(peer for _, peer in conflicts)
            site = max(counts, key=lambda site: (counts[site], refused[site]))
            behind = sort_names({own for own, peer in conflicts if site in (own, peer)})
            causes[site] = (
                "not every site has approved the others' keys. Run `fu deploy enrol` at "
                + ", ".join(behind)
            )
            masking.remove(site)
        return causes

    def form(self, sites: Collection[str], layout: Layout) -> Cohort | None:
        """Return the cohort of those of `sites` that mask their sums, if there are two."""
        keys = {site: key for site in sorted(sites) if (key := self.keys[site].key)}
        if len(keys) < 2:
            return None
        if len(keys) == 2 and all(key.signer for key in keys.values()) and not self._has_warned:
            self._has_warned = True
            log.warning(
                "Only %s and %s are in this sum, so each can infer the other's part.", *keys
            )
        self._number += 1
        return Cohort(number=self._number, keys=keys, layout=layout)

    def note(self, cohort: Cohort, faults: Mapping[str, str]) -> None:
        """Note which of a cohort's sites spoilt its sum, and why."""
        self._resting |= faults
        for site in cohort.keys:
            self._faults[site] = self._faults[site] + 1 if site in faults else 0

    def _conflicts(self, sites: list[str]) -> list[tuple[str, str]]:
        """Return each site with each peer whose signing key it has not approved."""
        signers = {
            site: key.signer for site in sites if (key := self.keys[site].key) and key.signer
        }
        return [
            (site, peer)
            for site in signers
            for peer, signer in signers.items()
            if peer != site and self.keys[site].peers.get(peer) != signer
        ]


class MaskedSum(Sum):
    """Adds up masked terms, which mean nothing until all of a cohort's are in."""

    def __init__(self, zeros: Mapping[str, Tensor]) -> None:
        self._sparse = {name for name, zero in zeros.items() if zero.is_sparse}
        shapes = {name: torch.empty(zeros[name].shape, device="meta") for name in self._sparse}
        super().__init__({**zeros, **shapes, CHECK: torch.zeros(2, dtype=torch.int64)})

    def unmasked(self) -> Weights:
        """Return the total, as the terms that one node with all of those clients would send.

        Raises:
            RunFailed: The masks have not cancelled.
        """
        if self.totals[CHECK].any():
            raise RunFailed(
                "The sites' masks do not cancel, so their terms differ in names or shapes. Install "
                "the same code at every site, and have a method's handler send the same sums."
            )
        terms = {}
        for name, total in self.totals.items():
            if name == CHECK or ("/" in name and not total.any()):
                continue
            if self._kind(name) in self._sparse:
                total = torch.stack([cells := total.nonzero()[:, 0], total[cells]])
            terms[name] = total
        return terms
