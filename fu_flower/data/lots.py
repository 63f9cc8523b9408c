"""Drawing lots by name, so that a sample's lot owes nothing to other samples or to its row."""

from collections.abc import Sequence

import numpy as np

from fu_flower.data.source import Column, Dataset, Index, Source
from fu_flower.utils.hashing import derive_seed
from fu_flower.utils.names import class_key, standard_spelling

Name = tuple[str, ...]
"""What a lot is drawn by: a kind, and the words that name a group or a sample of that kind."""


def lot_names(data: Source | Dataset, rows: Index, by_group: bool = True) -> list[Name]:
    """Return the name of each row's group, or else its own id, or else its content and label.

    A file goes by its content, as its path depends on where its site's data lies.
    """
    groups = data.metadata.get("group") if by_group else None
    in_groups = _spelt(groups, rows) if groups else [""] * len(rows)
    given = data.ids_as_given(rows) if isinstance(data, Source) else data.given_ids[rows].tolist()
    if (data.samples if isinstance(data, Source) else data).are_unique:
        given = [""] * len(rows)
    names: list[Name] = [
        ("group", group) if group else ("sample", standard_spelling(sample_id))
        for group, sample_id in zip(in_groups, given, strict=True)
    ]
    places = [place for place, name in enumerate(names) if not name[1]]
    bare, labels = rows[places], [class_key(name) for name in data.labels.names]
    contents = (
        data.samples.contents(bare) if isinstance(data, Source) else data.contents[bare].tolist()
    )
    for place, content, code in zip(places, contents, data.labels.codes[bare], strict=True):
        names[place] = "content", content.hex(), labels[code]
    return names


def draw_lots(names: Sequence[Name], seed: int, *purpose: str) -> Index:
    """Return a large random number for each name. Those of two purposes are independent."""
    lots = {name: derive_seed(seed, *name, *purpose) for name in set(names)}
    return np.array([lots[name] for name in names], dtype=np.int64)


def turns(data: Source | Dataset, rows: Index, seed: int) -> tuple[Index, Index]:
    """Return `rows` in the order of their lots, a group at a time, with a number for each group.

    A sample without a group has a number of its own.
    """
    groups, owners = data.metadata.get("group"), data.metadata.get("client") or data.domains
    units = groups.take(rows).units() if groups else np.arange(len(rows))
    group_lots, sample_lots = (
        draw_lots(lot_names(data, rows, by_group), seed, "turn") for by_group in (True, False)
    )
    ties = [column.codes[rows] for column in (data.metadata.get("split"), owners) if column]
    order = np.lexsort((*ties, sample_lots, group_lots))
    return rows[order], np.cumsum(np.diff(units[order], prepend=-1) != 0)


def content_order(source: Source, rows: Index, contents: Sequence[bytes]) -> Index:
    """Return the order of `rows` by their `contents`, and then by label, group and given id."""
    labels, groups = [class_key(name) for name in source.labels.names], source.metadata.get("group")
    columns = (
        contents,
        [labels[code] for code in source.labels.codes[rows].tolist()],
        _spelt(groups, rows) if groups else [""] * len(rows),
        source.ids_as_given(rows),
    )
    keys = list(zip(*columns, strict=True))
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.int64)


def _spelt(column: Column, rows: Index) -> list[str]:
    return Column(column.codes[rows], list(map(standard_spelling, column.names))).values()
