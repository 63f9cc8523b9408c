"""Which samples of a source the settings ask for."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fu_flower.data import named
from fu_flower.data.lots import draw_lots, lot_names
from fu_flower.data.reading import Choices
from fu_flower.data.source import Column, Index, Source
from fu_flower.data.splits import Rule, is_by_name, split_rule, stratified_order
from fu_flower.settings import Settings
from fu_flower.utils.errors import BadInput
from fu_flower.utils.hashing import derive_seed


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


def with_chosen_classes(source: Source, wanted: Selection) -> Source:
    """Return `source` with a seeded choice of its classes, if fewer are wanted."""
    names = source.labels.names
    if wanted.classes is None or wanted.classes >= len(names):
        return source
    rng = np.random.default_rng(derive_seed(wanted.seed, "classes"))
    chosen = sorted(rng.permutation(len(names))[: wanted.classes])
    source.account.note(f"data.classes leaves {len(names) - len(chosen):,} classes out.")
    return replace(source, labels=source.labels.renamed([names[code] for code in chosen]))


def choose_rows(source: Source, wanted: Selection, rows: Index | None = None) -> Index:
    """Return those of `rows`, by default all with a label, that `limit` and `public` choose.

    By name the lowest lots are chosen. Otherwise each class of each domain keeps its proportion.
    """
    rows = np.flatnonzero(source.labels.codes >= 0) if rows is None else rows
    if not (wanted.limit or wanted.public or wanted.part == "public"):
        return np.sort(rows)
    groups = source.metadata.get("group")
    if is_by_name(wanted.split, groups is not None):
        units = lot_names(source, rows)
        samples = lot_names(source, rows, by_group=False) if groups else units
        turn = rows[np.argsort(draw_lots(units, wanted.seed, "public"), kind="stable")]
        names = [unit + sample for unit, sample in zip(units, samples, strict=True)]
        order = rows[np.argsort(draw_lots(names, wanted.seed, "subset"), kind="stable")]
    else:
        strata = source.labels.codes[rows]
        if source.domains:
            strata = strata * len(source.domains.names) + source.domains.codes[rows]
        rng = np.random.default_rng(derive_seed(wanted.seed, "subset"))
        turn = order = rows[stratified_order(strata, rng)]
    is_public = np.isin(order, turn[_set_aside(turn, wanted.public, groups)])
    if wanted.public and is_public.all():
        raise BadInput(f"data.public takes all {len(rows)} samples from the clients. Lower it.")
    chosen = order[is_public] if wanted.part == "public" else order[~is_public][: wanted.limit]
    return np.sort(chosen)


def _set_aside(order: Index, count: int, groups: Column | None) -> NDArray[np.bool_]:
    """Mark the first `count` rows, or the first whole groups that hold as many."""
    units = groups.units()[order] if groups else order
    distinct, first, sizes = np.unique(units, return_index=True, return_counts=True)
    turn = np.argsort(first)
    return np.isin(units, distinct[turn][sizes[turn].cumsum() - sizes[turn] < count])
