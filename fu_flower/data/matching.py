"""Recognising the ledger's samples in data that has been renamed, re-sorted or edited."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import product
from typing import Literal

from fu_flower.data.ledger import Entry, Sample
from fu_flower.requests.request import ALIKE

Content = Literal["content", "like_content"]


class Matching:
    """Pairs samples with entries, from the surest evidence to the least sure, in linear time.

    An entry that is left out of training is paired only with what is surely that sample. So a new
    person is never taken for an erased one in silence.

    Args:
        entries: The ledger's.
        is_used: For each, whether it is neither erased nor held out.
        samples: What the source holds now.

    Attributes:
        unmatched: The samples that have no entry so far, by row.
        matched: The sample of each entry that has one, by the entry's position.
    """

    def __init__(
        self, entries: Sequence[Entry], is_used: Sequence[bool], samples: Iterable[Sample]
    ) -> None:
        self._entries, self._is_used = entries, is_used
        self.unmatched = {sample.row: sample for sample in samples}
        self.matched: dict[int, Sample] = {}
        self._has_owners = any(sample.client for sample in self.unmatched.values())
        self._order = sorted(range(len(entries)), key=lambda n: (not is_used[n], entries[n].row))

    def by_content(self, same: Content, is_sure: bool) -> None:
        """Pair those with the `same` content. If that `is_sure`, it needs no other evidence."""
        entries, is_used = self._entries, self._is_used
        self._pair((same, "first_id", "group", "label"), is_used.__getitem__)
        for fields in (("id", "group"), ("id",), ("like_id",)):
            self._pair((same, *fields), wanted=lambda sample: sample.like_id)
        for fields in (("group", "label"), ("like_group", "label"), ("group",), ("like_group",)):
            self._pair((same, *fields), wanted=lambda sample: sample.group)
        self._pair((same, "group", "label"), is_used.__getitem__, _is_nameless)
        for weak in ([same, "label"], [same]):
            self._pair(weak, lambda n: is_sure or (is_used[n] and entries[n].row >= 0))
        self._pair((same,), lambda n: entries[n].row >= 0, _is_nameless)

    def by_id(self) -> None:
        """Pair the samples that were edited, unless they now hold what is left out."""
        unused = (
            entry for entry, used in zip(self._entries, self._is_used, strict=True) if not used
        )
        barred = {content for entry in unused for content in entry.contents}
        self._pair(
            ("id",),
            self._is_used.__getitem__,
            lambda sample: sample.like_id and sample.content not in barred,
        )

    def _pair(
        self,
        fields: Sequence[str],
        accepts: Callable[[int], object] = lambda position: True,
        wanted: Callable[[Sample], object] = lambda sample: True,
    ) -> None:
        """Pair each `wanted` sample with the first free entry that has had all its `fields`."""
        if not (samples := list(filter(wanted, self.unmatched.values()))):
            return
        free: dict[tuple[str, ...], deque[int]] = defaultdict(deque)
        for position in (n for n in self._order if n not in self.matched and accepts(n)):
            entry = self._entries[position]
            owner = entry.client if self._has_owners else ""
            for key in product([owner], *(_had(entry, field) for field in fields)):
                free[key].append(position)
        for sample in samples:
            values = [getattr(sample, field.removeprefix("first_")) for field in fields]
            for queue in filter(None, (free.get((c, *values)) for c in (sample.client, ""))):
                while queue and queue[0] in self.matched:
                    queue.popleft()
                if queue:
                    self.matched[queue.popleft()] = self.unmatched.pop(sample.row)
                    break


def _is_nameless(sample: Sample) -> bool:
    return not (sample.like_id or sample.group)


def _had(entry: Entry, field: str) -> Collection[str]:
    """Return the values that an entry has had for a field of `Sample`."""
    if field in ("first_id", "label"):
        return entry.labels if field == "label" else [entry.id]
    is_like, kind = field.startswith("like_"), field.removeprefix("like_")
    names = [name for name in getattr(entry, f"{kind}s") if name.startswith(ALIKE) == is_like]
    return names or [""] * (kind == "group")
