"""Which retrainings an audit needs, where they are cached, and what the audit would cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fu_flower.audits.model_set import Family
from fu_flower.models.architecture import Architecture
from fu_flower.planning.families import Families
from fu_flower.planning.requests import audited
from fu_flower.planning.sources import model_sources
from fu_flower.settings import Settings, training_values
from fu_flower.store.checkpoints import Checkpoints, read_card
from fu_flower.store.model import Model
from fu_flower.store.records import FORMAT, ORIGIN_FILE, Client, Request
from fu_flower.store.run import Run
from fu_flower.store.sources import holder_of
from fu_flower.utils.hashing import fingerprint

_TRAINING = "0.1.0"
"""The last release that changed what given settings train. Older references are not reused."""


@dataclass(frozen=True)
class Reference:
    """One retraining without the leavers. Its batches are drawn independently of the others'."""

    name: str
    replicate: int
    family: Family
    rounds: int
    folder: Path

    @property
    def id(self) -> str:
        """The name of its row."""
        return f"{self.name}-{self.replicate}"

    def rounds_left(self) -> int:
        """Return the rounds that the cache lacks."""
        latest = Checkpoints(self.folder).latest()
        return self.rounds - (read_card(latest).rounds if latest else 0)


def retained_by(run: Run, request: Request) -> dict[str, Client]:
    """Return who stays, less real sites that joined afterwards and so never saw the original."""
    ancestry = read_card(Path(str(run.model_path(before=request)))).ancestry
    trained = set(map(holder_of, ancestry))
    staying = {name: c for name, c in run.members.items() if name not in request.leavers}
    earlier = {name: client for name, client in staying.items() if name in trained}
    is_own_original = (run.path / ORIGIN_FILE).exists()
    return earlier if run.settings.is_remote and earlier and not is_own_original else staying


def for_audit(
    run: Run, settings: Settings, request: Request, files: Sequence[Architecture] = ()
) -> tuple[dict[Family, str], Family, Family]:
    """Return the families of an audit with their names, the original's family and the result's.

    `files` holds the architecture of each model from elsewhere.
    """
    families = Families(run, settings, request)
    result = families.of_result(Model.load(run.result_path(request)))
    original = families.of_original([result])
    names = {result: "reference"}
    if original != result:
        names = {original: "plain-reference"} | names
    for architecture in files:
        names.setdefault(Family(architecture), "independent-reference")
    return names, original, result


def needed(
    run: Run,
    settings: Settings,
    request: Request,
    families: Mapping[Family, str],
    replicates: range,
    training: Sequence[object] = (),
) -> list[Reference]:
    """Return those references of each named family. `training` is the key of a method's own."""
    original = read_card(Path(str(run.model_path(before=request))))
    digests = {c.source or c.id: c.digest for c in retained_by(run, request).values()}
    sources = model_sources(settings)

    def folder(family: Family, replicate: int) -> Path:
        shape = family.architecture.model_dump(mode="json")
        key = _TRAINING, training_values(settings), shape, original.rounds, digests, replicate
        start = [] if family.start is None else [family.start]
        folder = run.path / "references" / fingerprint(*key, *training, *sources, *start)
        return folder / "checkpoints" if training else folder

    return [
        Reference(name, n, family, original.rounds, folder(family, n))
        for family, name in families.items()
        for n in replicates
    ]


def first_replicates(settings: Settings) -> range:
    """Return the numbers of the references that an audit begins with."""
    return range(1, settings.retrainings + 1)


def cost(run: Run, settings: Settings, external: int) -> dict[str, Any]:
    """Say what an audit would train, and guess its time from that of the run's own rounds.

    The keys that begin with `most_` hold for an audit whose verdict stays open.
    """
    request = audited(run)
    path = Path(str(run.model_path(before=request)))
    original, result = read_card(path), read_card(run.result_path(request))
    families, *_ = for_audit(run, settings, request, [result.architecture] * external)
    references = needed(run, settings, request, families, first_replicates(settings))
    later = range(settings.retrainings + 1, settings.max_retrainings + 1)
    added = needed(run, settings, request, families, later)
    more = sum(reference.rounds_left() + settings.audit.relearning_rounds for reference in added)
    left = [rounds for reference in references if (rounds := reference.rounds_left())]
    models = 2 + len(references) + external + ("class" in request.scopes)
    relearning = models * settings.audit.relearning_rounds
    kept = sum(client.examples for client in retained_by(run, request).values())
    gone = sum(c.examples for c in run.record.with_parts() if c.id in request.to_forget)
    a_round = run.seconds_a_round() * kept / (kept + gone)
    return {
        "format": FORMAT,
        "request": request.id,
        "models": models,
        "retrainings": len(references),
        "retrainings_cached": len(references) - len(left),
        "retraining_rounds": sum(left),
        "relearning_rounds": relearning,
        "estimated_seconds": (sum(left) + relearning) * a_round,
        "most_retrainings": len(references) + len(added),
        "most_seconds": (sum(left) + relearning + more) * a_round,
        "estimated_bytes": len(left) * min(2, original.rounds) * path.stat().st_size,
    }
