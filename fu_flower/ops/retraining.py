"""How little a retraining may do and still be exact: where `forget.method=auto` starts it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fu_flower.models.architecture import Architecture
from fu_flower.requests.request import NO_METHOD, Request
from fu_flower.requests.versions import DataVersion
from fu_flower.settings import Settings
from fu_flower.store.checkpoints import Checkpoints, is_intact, read_card
from fu_flower.store.layout import BEFORE_JOINING
from fu_flower.store.model import Model
from fu_flower.store.run import Run
from fu_flower.strategies import Need, Stage, registry
from fu_flower.utils.errors import BadInput
from fu_flower.utils.importing import is_reference

_MAY_READ_TEST_DATA = {Need.LEAVER_ONLINE, Need.SERVER_DATA}
_MAY_READ_HELD_OUT = {*_MAY_READ_TEST_DATA, Need.OWN_TRAINING}
_CHOSEN_BY_METHODS = ("backbone", "conditioned", "encoder", "freeze", "lora", "pooling")
_UNUSED = "This data has influenced no weight and no choice."


@dataclass(frozen=True)
class Retraining:
    """A training of the run's own network on the retained data.

    Attributes:
        rounds: The number of its last round.
        start: The stored model from which it goes on. Without one it starts from fresh weights.
        stage: The earlier training whose random numbers it takes, if it repeats one.
        reason: Why `auto` chose it, in a sentence. It is empty if the user named `retrain`.
    """

    rounds: int
    start: Model | None = None
    stage: Stage | None = None
    reason: str = ""

    @property
    def trains(self) -> bool:
        """Whether any round is left."""
        return self.start is None or self.start.rounds < self.rounds


def fresh_retraining(run: Run) -> Retraining:
    """Return the retraining from fresh weights, for as many rounds as the current model has."""
    with suppress(BadInput):  # The current model is lost.
        return Retraining(run.rounds)
    return Retraining(run.settings.train.rounds)


def cheapest_retraining(run: Run, settings: Settings, request: Request) -> Retraining:
    """Return the retraining from the newest stored model that owes nothing to a request's data."""
    rounds, network = fresh_retraining(run).rounds, run.record.architecture
    if settings.is_closed_form:
        return Retraining(rounds, reason="The model is only sums, so the data is subtracted.")
    has_chosen_round = settings.train.keep == "best" and not _is_test_data(request)
    if has_chosen_round or is_reference(settings.train.algorithm):
        return Retraining(rounds, reason="Training may have chosen weights on this data.")
    before, stage = run.model_path(request), None
    is_reread = _has_shaped(run, request)
    for path in filter(is_intact, _stored_models(run, request)):
        card = read_card(path)
        if (ancestry := _without_request(run, request, card.ancestry)) is None or card.students:
            continue
        if path == before and card.rounds == rounds:
            if _reads_alike(card.architecture, network) and not is_reread:
                start = Model.load(path).replace(ancestry=ancestry)
                return Retraining(rounds, start, reason=_UNUSED)
            stage = _stage_of_model(run, request)
        if card.architecture == network and not is_reread and not _holds_erased_data(run, ancestry):
            reason = f"The stored model of round {card.rounds} owes nothing to this data."
            return Retraining(rounds, Model.load(path).replace(ancestry=ancestry), None, reason)
    return Retraining(rounds, None, stage, "Every stored model may owe something to this data.")


def _is_test_data(request: Request) -> bool:
    """Return whether all that a request takes was in test splits, on which nothing is chosen."""
    return not request.leavers and all(part.tested == part.samples for part in request.parts)


def _has_shaped(run: Run, request: Request) -> bool:
    """Return whether a request's data decided what others trained on, which no lineage shows."""
    if any(part.has_shaped for part in request.parts):
        return True
    has_moved = int(request.id) in run.record.redrawn
    if run.settings.is_remote:  # A site's data takes places only at that site.
        return has_moved and not all(part.examples for part in request.parts)
    # Simulated clients share one reading, even with a leaver that had nothing to train on.
    return has_moved or any(c.is_empty for c in run.record.clients if c.id in request.leavers)


def _stored_models(run: Run, request: Request) -> Iterator[Path]:
    """Yield the models that led to `request`, newest first, if their lineage tells everything."""
    earlier = run.record.requests[: run.record.requests.index(request) + 1]
    readers = _MAY_READ_TEST_DATA if _is_test_data(request) else _MAY_READ_HELD_OUT
    # Before samples were placed again, a model may have trained on what is now held out.
    first = max((n for n in run.record.redrawn if n < len(earlier)), default=0)
    for number in reversed(range(first, len(earlier))):
        if _is_made_without(run, earlier[:number], readers):
            folder = run.training_folder(earlier[number])
            rounds = [*Checkpoints(folder).all(), *Checkpoints(folder / BEFORE_JOINING).all()]
            yield from sorted(rounds, key=lambda path: path.name, reverse=True)
            yield from map(run.result_path, earlier[:number][-1:])


def _is_made_without(run: Run, requests: list[Request], needs: set[Need]) -> bool:
    """Return whether the model after `requests` surely owes nothing to a method with `needs`.

    KNOT, for one, chooses a cluster on validation data, and an imported model's splits are unknown.
    """
    for request in reversed(requests):
        if request.method == NO_METHOD:
            continue
        if request.source:
            return False
        method, settings = registry.find(request.method), registry.resolve(request.settings)
        if method.uses(settings) & needs:
            return False
        if method.is_fresh_start(settings) and not method.stores():
            return True
    return not run.record.imported


def _without_request(
    run: Run, request: Request, ancestry: list[DataVersion]
) -> frozenset[DataVersion] | None:
    """Return a model's ancestry in the versions that `request` leaves, if it trained on no more.

    A holder whose part was never in a training split gave the model the same with or without it.
    """
    record, erased = run.record, run.record.erased_by(request)
    held_out = {part.version.client for part in request.parts if not part.examples}
    renamed = {
        version: DataVersion(version.client, request.tag) for version in erased.among(ancestry)
    }
    earlier = (record.erased_by(other) for other in record.requests if other is not request)
    if (
        any(version.client not in held_out for version in renamed)
        or erased.among(run.inherited)
        or any(other.among(renamed) for other in earlier)  # The new name would hide that.
    ):
        return None
    return frozenset(renamed.get(version, version) for version in ancestry)


def _holds_erased_data(run: Run, ancestry: frozenset[DataVersion]) -> bool:
    return any(run.record.erased_by(request).among(ancestry) for request in run.record.requests)


def _reads_alike(architecture: Architecture, network: Architecture) -> bool:
    """Return whether two networks agree in all that the data decides, such as their classes."""
    chosen = {name: getattr(network, name) for name in _CHOSEN_BY_METHODS}
    return architecture.model_copy(update=chosen) == network


def _stage_of_model(run: Run, request: Request) -> Stage:
    """Return the stage that began the model before `request`.

    Data that decided only classes or columns is removed by repeating that stage. The result is then
    the same as if it had decided nothing, and the model had been kept.
    """
    changes = [r for r in run.record.requests if r is not request and r.method != NO_METHOD]
    name, number = ("forget", changes[-1].id) if changes else ("train", None)
    return Stage(name, number, method="retrain")
