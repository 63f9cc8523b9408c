"""Recording which data a method's models derive from, without believing the method."""

from collections.abc import Collection
from dataclasses import dataclass, field

from fu_flower.requests.versions import DataVersion, ErasedData
from fu_flower.utils.errors import RunFailed

WITHHELD = (
    "The method starts afresh, so it is not given the original's weights or anything derived from "
    "them. Start from `self.fresh(...)`, or remove `starts_afresh` from the method."
)


@dataclass
class Lineage:
    """What one method has been given, and whom it has asked. Its context and its router note both.

    Attributes:
        sources: The data from which anything that the method holds may derive.
        withheld: The data whose models it may not use.
        known: The exact ancestry of weights that the framework made or loaded, by their hash.
    """

    sources: set[DataVersion] = field(default_factory=set)
    withheld: ErasedData = field(default_factory=ErasedData)
    known: dict[str, frozenset[DataVersion]] = field(default_factory=dict)

    @classmethod
    def afresh(cls, inherited: Collection[DataVersion], withheld: ErasedData) -> "Lineage":
        """Return the lineage of a training from fresh weights, which have `inherited` ancestry."""
        clean = withheld.clean.union(inherited)
        return cls(set(inherited), withheld.model_copy(update={"clean": clean}))

    def note(self, ancestry: Collection[DataVersion]) -> None:
        """Note that the method uses a model with this ancestry.

        Raises:
            RunFailed: The method starts afresh, and the model derives from what it must forget.
        """
        if self.withheld.among(ancestry):
            raise RunFailed(WITHHELD)
        self.sources.update(ancestry)

    def ancestry_of(self, model_hash: str) -> frozenset[DataVersion]:
        """Return a model's ancestry. Weights of the method's own making may derive from anyone."""
        return self.known.get(model_hash, frozenset(self.sources))
