"""`trackers/` in the run folder: the trackers' files, and which rounds each has been sent."""

from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import quote

from filelock import FileLock

from fu_flower.requests.versions import DataVersion, HasSources
from fu_flower.store.artifacts import Origin
from fu_flower.store.folder import RunFolder
from fu_flower.store.layout import LOCK_FILE, ORIGIN_FILE, SENT_ROUNDS
from fu_flower.store.reach import Reach
from fu_flower.store.records import JsonFile


class _Sent(JsonFile, HasSources):
    tracker: str
    round: int = 0
    derives_from: list[DataVersion] = []


class SentRounds:
    """The record of what one tracker holds of one stage.

    If the rounds stay in the tracker's folder, so does this record, and both are deleted together.
    Otherwise it outlasts a purge, so that nothing is sent twice and the receipt can name it.

    Attributes:
        folder: The folder for the tracker's own files.
        last_round: The last round that the tracker is known to hold, or 0.
    """

    def __init__(self, run: RunFolder, tracker: str, destination: str | None, stage: str) -> None:
        self._run, self._is_outside = run, destination is not None
        self.folder = run.path / "trackers" / quote(tracker.replace(":", "-"))
        outside = run.store.path(SENT_ROUNDS, tracker, destination)
        self._path = (outside if self._is_outside else self.folder / "sent") / f"{stage}.json"
        self._sent = _Sent.read(self._path) if self._path.exists() else _Sent(tracker=tracker)
        self.last_round = self._sent.round
        self._announced: set[DataVersion] = set()

    def announce(self, sources: Iterable[DataVersion]) -> None:
        """Record, before a round is sent, that the tracker has figures to which `sources` add."""
        if not (new := set(sources) - self._announced):
            return
        self._announced |= new
        store, origin = self._run.store, self.folder / ORIGIN_FILE
        with FileLock(store.root / "logs" / LOCK_FILE):  # Workers may train side by side.
            earlier = Origin.read(origin).derives_from if origin.exists() else []
            store.record(self.folder, "trackers' files", new.union(earlier))
            if self._is_outside:
                store.record(store.root / SENT_ROUNDS, "records of trackers", ())
        self._sent.derives_from = sorted(new.union(self._sent.derives_from))
        self.confirm(self.last_round)

    def confirm(self, last_round: int) -> None:
        """Record that the tracker holds every round up to `last_round`."""
        self.last_round = self._sent.round = last_round
        self._sent.write(self._path)


def trackers_outside(run: RunFolder) -> dict[str, list[str]]:
    """Return the trackers that may hold rounds of each request's data beyond the run folder."""
    reach, holding = Reach(run.record), defaultdict[str, int](int)
    for sent in map(_Sent.read, (run.path / SENT_ROUNDS).glob("*/*.json")):
        holding[sent.tracker] |= reach.of(sent.derives_from)
    return {
        request.id: sorted(name for name in holding if reach.includes(holding[name], request))
        for request in run.record.requests
    }
