"""`trackers/` in the run folder: the trackers' files, and which rounds each has been sent."""

from collections.abc import Container, Iterable
from urllib.parse import quote

from filelock import FileLock

from fu_flower.store.folder import RunFolder
from fu_flower.store.lock import LOCK_FILE
from fu_flower.store.records import FORMAT, ORIGIN_FILE, read_json
from fu_flower.utils.files import write_json
from fu_flower.utils.hashing import fingerprint

TRACKERS = "trackers"
_SENT = "sent"


class SentRounds:
    """The record of what one tracker holds of one stage.

    If the rounds stay in the tracker's folder, so does this record, and both are deleted together.
    Otherwise it outlasts a purge, so that nothing is sent twice and the receipt can name it.

    Attributes:
        folder: The folder for the tracker's own files.
        last_round: The last round that the tracker is known to hold, or 0.
    """

    def __init__(self, run: RunFolder, tracker: str, destination: str | None, stage: str) -> None:
        self._run, self._tracker = run, tracker
        self.folder = run.path / TRACKERS / quote(tracker.replace(":", "-"))
        outside = run.path / TRACKERS / _SENT / fingerprint(tracker, destination)
        self._path = (self.folder / _SENT if destination is None else outside) / f"{stage}.json"
        content = read_json(self._path) if self._path.exists() else {}
        self.last_round: int = content.get("round", 0)
        self._clients: set[str] = set(content.get("derives_from", ()))
        self._marked: set[str] = set()

    def announce(self, clients: Iterable[str]) -> None:
        """Record, before a round is sent, that the tracker has figures to which `clients` add."""
        if not (new := set(clients) - self._marked):
            return
        self._marked |= new
        with FileLock(self._run.path / "logs" / LOCK_FILE):  # Workers may train side by side.
            origin = self.folder / ORIGIN_FILE
            earlier = (
                read_json(origin, derives_from=list)["derives_from"] if origin.exists() else []
            )
            self._run.mark_derived(self.folder, "trackers' files", list(new.union(earlier)))
        self._clients |= new
        self.confirm(self.last_round)

    def confirm(self, last_round: int) -> None:
        """Record that the tracker holds every round up to `last_round`."""
        self.last_round = last_round
        content = {"tracker": self._tracker, "round": last_round}
        write_json(self._path, {"format": FORMAT, **content, "derives_from": sorted(self._clients)})


def trackers_outside(run: RunFolder, erased: Container[str]) -> list[str]:
    """Return the trackers that may hold rounds of the `erased` data beyond the run folder."""
    paths = (run.path / TRACKERS / _SENT).glob("*/*.json")
    records = (read_json(path, tracker=str, derives_from=list) for path in paths)
    return sorted({r["tracker"] for r in records if any(n in erased for n in r["derives_from"])})
