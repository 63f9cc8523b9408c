"""Originals of their own, for methods that the run's model does not suit.

Each is a run within the run, at `originals/KEY/`, with the same clients and training settings.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from fu_flower.models.architecture import Architecture
from fu_flower.planning.sources import model_sources
from fu_flower.settings import Settings
from fu_flower.store.checkpoints import read_card
from fu_flower.store.records import Client, Request
from fu_flower.store.run import Run
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.importing import is_ours

if TYPE_CHECKING:
    from fu_flower.strategies import Method


def training_key(method: "type[Method]", settings: Settings) -> list[object]:
    """Return what sets a method's training apart from plain averaging, which may be nothing."""
    if "own-training" not in method.needs:
        return []
    options = method.options_in(settings).model_dump(mode="json")
    return [method.name, options, *([] if is_ours(method) else [method.source_hash()])]


def folder_of(
    run: Run, settings: Settings, method: "type[Method]", request: Request | None
) -> Path | None:
    """Return where the method's own original belongs, unless the run's model will do."""
    architecture, key = network(run, method, request), training_key(method, settings)
    if not key and architecture == run.architecture(request):
        return None
    shape, clients = architecture.model_dump(mode="json"), sorted(clients_of(run, request))
    if not (request and request.parts):  # Before those, the original had its clients' whole data.
        clients = run.record.sources(clients)
    return run.path / "originals" / fingerprint(key, shape, clients, *model_sources(settings))


def is_trained(
    run: Run, settings: Settings, method: "type[Method]", request: Request | None
) -> bool:
    """Whether the method's original has as many rounds as the run's model."""
    folder = folder_of(run, settings, method, request)
    if folder is None:
        return True
    own = Run.find(folder)
    return own is not None and own.rounds == read_card(Path(str(run.model_path(request)))).rounds


def label(method: "type[Method]", settings: Settings) -> str:
    """Return the word that tells a method's own original and references from the run's."""
    return method.name if training_key(method, settings) else "conditioned"


def network(run: Run, method: "type[Method]", request: Request | None) -> Architecture:
    """Return the architecture of the original that `method` needs."""
    own = run.architecture(request)
    if "conditioned-model" in method.needs and not own.conditioned:
        return run.record.architecture.model_copy(update={"conditioned": True})
    return own


def clients_of(run: Run, request: Request | None) -> dict[str, Client]:
    """Return those who trained the model before `request`."""
    leavers = request.leavers if request else ()
    return {c.id: c for c in run.record.clients if c.state == "member" or c.id in leavers}
