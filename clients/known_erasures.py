"""A site's memory of a run's erasures, by which it tells a server that has forgotten some."""

from pathlib import Path

from fu_flower.requests.request import Exclusions
from fu_flower.store.records import JsonFile
from fu_flower.utils.errors import BadInput
from fu_flower.utils.hashing import fingerprint


class _KnownErasures(JsonFile):
    requests: list[str]


def check_up_to_date(state: Path, exclusions: Exclusions) -> None:
    """Remember the requests that the server has recorded, in the site's `state` folder.

    Raises:
        BadInput: The server lacks one that it once had, as after an old backup was restored.
    """
    path = state / "erasures" / f"{fingerprint(exclusions.key_id)}.json"
    known = _KnownErasures.read(path).requests if path.exists() else []
    if lacking := len(set(known).difference(exclusions.recorded)):
        raise BadInput(
            f"it knows of {lacking} erasure{'s' * (lacking > 1)} that this run folder lacks, so "
            "that is an old copy, whose model may hold erased data. Restore the newest one. If it "
            f"is lost, add those tickets again, and then have the site delete {path.name} in "
            "the folder `erasures` of its state"
        )
    if len(exclusions.recorded) > len(known):
        _KnownErasures(requests=list(exclusions.recorded)).write(path)
