"""Which samples of a source the settings ask for."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fu_flower.data import named
from fu_flower.data.lots import draw_lots, turns
from fu_flower.data.reading import Choices
from fu_flower.data.source import Index, Source
from fu_flower.data.splits import Rule, is_by_name, split_rule, stratified_order
from fu_flower.settings import Settings
from fu_flower.utils.errors import BadInput
from fu_flower.utils.hashing import derive_seed
from fu_flower.utils.names import class_key


@dataclass(frozen=True)
class Selection:
    """Says which samples of a source are wanted, and at what size. Its fields key the cache.

    The `public` part is drawn first, so the clients' part shares no sample with it.
    """

    source: str
    limit: int | None = None
    size: int | None = None
    seed: int = 0
    classes: int | None = None
    public: int = 0
    part: Literal["clients", "public"] = "clients"
    choices: Choices = field(default_factory=Choices)
    frames: int = 16
    split: Rule = "stratified"

    @classmethod
    def of(cls, settings: Settings) -> "Selection":
        """Return the clients' part of `data.source`."""
        data, published = settings.data, named.PUBLISHED.get(settings.data.source)
        classes = data.classes or (published.chosen_classes if published else None)
        chosen = data.limit, data.image_size, settings.data_seed, classes, data.public
        choices, rule = Choices.of(settings), split_rule(settings)
        return cls(data.source, *chosen, choices=choices, frames=data.frames, split=rule)

    def is_by_name(self, source: Source) -> bool:
        """Return whether the samples of `source` are chosen and placed by their names."""
        return is_by_name(self.split, "group" in source.metadata)


def with_chosen_classes(source: Source, wanted: Selection) -> Source:
    """Return `source` with a seeded choice of its classes, if fewer are wanted."""
    names = source.labels.names
    if wanted.classes is None or wanted.classes >= len(names):
        return source
    if wanted.is_by_name(source):
        order = np.argsort(draw_lots([(class_key(name),) for name in names], wanted.seed, "class"))
    else:
        order = np.random.default_rng(derive_seed(wanted.seed, "classes")).permutation(len(names))
    chosen = sorted(order[: wanted.classes])
    source.account.note(f"data.classes leaves {len(names) - len(chosen):,} classes out.")
    return replace(source, labels=source.labels.renamed([names[code] for code in chosen]))


def choose_rows(source: Source, wanted: Selection) -> Index:
    """Return the rows with a label that `limit` and `public` choose.

    By name they take turns. Otherwise each class of each domain keeps its proportion.
    """
    rows = np.flatnonzero(source.labels.codes >= 0)
    if not (wanted.limit or wanted.public or wanted.part == "public"):
        return rows
    if wanted.is_by_name(source):
        order, units = turns(source, rows, wanted.seed)
        is_public, is_chosen = choose_by_turn(units, wanted.public, wanted.limit)
    else:
        strata, groups = source.labels.codes[rows], source.metadata.get("group")
        if source.domains:
            strata = strata * len(source.domains.names) + source.domains.codes[rows]
        rng = np.random.default_rng(derive_seed(wanted.seed, "subset"))
        order = rows[stratified_order(strata, rng)]
        is_public = _set_aside(groups.units()[order] if groups else order, wanted.public)
        is_chosen = ~is_public & (np.cumsum(~is_public) <= (wanted.limit or len(rows)))
    if wanted.public and is_public.all():
        raise BadInput(f"data.public takes all {len(rows)} samples from the clients. Lower it.")
    return np.sort(order[is_public if wanted.part == "public" else is_chosen])


def choose_by_turn(
    units: Index, public: int, limit: int | None
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Mark the server's samples and the clients', given their groups' numbers in rising order.

    The clients get the first sample of each group, then the second, and so on. So whether a group
    is used does not depend on its own size, and no sample loses its place when another goes.
    """
    is_public, is_chosen = _set_aside(units, public), np.zeros(len(units), dtype=bool)
    rest = np.flatnonzero(~is_public)
    is_chosen[rest[np.argsort(rest - units.searchsorted(units[rest]), kind="stable")[:limit]]] = 1
    return is_public, is_chosen


def _set_aside(units: Index, count: int) -> NDArray[np.bool_]:
    """Mark the first whole groups that hold `count` samples, given each sample's group."""
    distinct, first, sizes = np.unique(units, return_index=True, return_counts=True)
    turn = np.argsort(first)
    return np.isin(units, distinct[turn][sizes[turn].cumsum() - sizes[turn] < count])
