"""`fu methods`: whether a method can run, and if not, the setting that would have allowed it."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any

from fu_flower.requests.request import SCOPES, Request, Scope
from fu_flower.settings import Settings, as_flat, validate
from fu_flower.store.layout import HISTORY
from fu_flower.store.records import HistoryKind
from fu_flower.store.run import Run
from fu_flower.strategies import registry
from fu_flower.tasks import task_of
from fu_flower.utils.errors import BadInput
from fu_flower.utils.progress import log

if TYPE_CHECKING:
    from fu_flower.strategies import FedAvg, Method

_EVERY_ROUND = {HistoryKind.UPDATES, HistoryKind.FIRST_ROUND}
"""The methods that store these replay training, round by round."""
_OF_CLOSED_FORM = ("retrain", "ridge")
_NOT_CLOSED_FORM = "it needs a model that trains in rounds, and this one is solved in closed form"
_ONLY_IN_ROUNDS = ("model.conditioned", "model.lora", "audit.canaries", "train.class-weights")


def training_conflict(method: "type[Method]", settings: Settings) -> str | None:
    """Return why a method cannot work with the way in which the run trains, if it cannot."""
    if settings.is_closed_form and method.name not in _OF_CLOSED_FORM:
        return _NOT_CLOSED_FORM
    if not method.stores():
        return None
    step, name = _algorithm(settings).linear_form(settings), settings.train.algorithm
    if method.replays == "mean" and step != (1, 0):
        return (
            f"it reads stored updates as steps of plain averaging, which train.algorithm={name} "
            "does not take; fedavg and fedprox do"
        )
    if method.replays == "linear" and step is None:
        return (
            f"it needs a server step that is linear in the updates, and that of train.algorithm="
            f"{name} is not; fedavg, fedavgm and fedprox have one"
        )
    if settings.train.keep == "best":
        return (
            "its stored updates lead to the last round's model, and train.keep=best keeps another"
        )
    return None


def check_training(settings: Settings, named: Iterable[str] = ()) -> None:
    """Refuse settings that cannot train, or that would make a `named` method impossible."""
    _algorithm(settings)
    if settings.is_closed_form:
        _check_closed_form(settings)
    if settings.train.keep == "best" and not settings.data.validation:
        raise BadInput("train.keep=best needs a validation split. Set data.validation above 0.")
    for name in named:
        if name != "all" and (reason := training_conflict(registry.find(name), settings)):
            raise BadInput(f"{name} cannot be prepared for: {reason}. Change one of the two.")


def _check_closed_form(settings: Settings) -> None:
    registry.find("ridge").check(settings)
    values = as_flat(settings)
    for key in (key for key in _ONLY_IN_ROUNDS if values[key] and values[key] != "auto"):
        raise BadInput(
            f"{key} needs training in rounds, which train.algorithm=ridge has none of. Leave out "
            "one of the two."
        )
    if settings.train.augment:
        log.warning("Closed-form training takes each sample as it is, without train.augment.")


def obstacle(
    name: str,
    settings: Settings,
    scopes: Collection[Scope],
    run: Run | None,
    request: Request | None = None,
    may_train: bool = False,
) -> str | None:
    """Say why a method cannot serve `scopes` from the model before `request`, or from a new one.

    With `may_train`, a method that needs an original of its own can be given one.
    """
    method = registry.find(name)
    needs, remedy = method.uses(settings), f"train.prepare-for={name} would have"
    prepared, task = settings.train.prepare_for, run and task_of(run.record.architecture).name
    if unserved := set(scopes) - method.scopes:
        served = " and ".join(word for scope, word in SCOPES.items() if scope in method.scopes)
        return f"it forgets {served}, and not {SCOPES[min(unserved)]}"
    if conflict := training_conflict(method, settings):
        return conflict
    if run and run.architecture(request).features and method.name not in _OF_CLOSED_FORM:
        return _NOT_CLOSED_FORM
    if task and method.tasks is not None and task not in method.tasks:
        return f"it takes {' or '.join(sorted(method.tasks))} data, and this run has {task} data"
    if "conditioned-model" in needs and not may_train:
        network = run.architecture(request) if run else settings.model
        if not network.conditioned:
            return f"it needs a conditioned model, which {remedy} trained"
    earlier = [r for r in run.record.requests if r != request and r.folder] if run else []
    if earlier and (method.stores() or ("own-training" in needs and not may_train)):
        return "what training prepares for it serves only the first request"
    if method.stores():
        if run:
            kept = {kind for kind in method.stores() if (run.path / HISTORY / kind).is_dir()}
        else:
            kept = {kind for other in prepared for kind in registry.find(other).stores()}
        if not method.stores() <= kept:
            return f"it needs stored updates, which {remedy} kept"
        if run and method.stores() & _EVERY_ROUND and not _has_every_round(run, request):
            return "it needs the stored updates of every round, and some rounds have none"
    if "own-training" in needs and not may_train:
        if run and _has_original(run, settings, method, request):
            return _lacks_server_data(name, settings)
        if run and name in prepared:
            return (
                "its own training is unfinished, or had other settings; repeat `fu train` with "
                "these settings first"
            )
        if name not in prepared:
            return f"it needs a training of its own, which {remedy} run"
    return _lacks_server_data(name, settings)


def with_fallback(
    method: "type[Method]", run: Run, settings: Settings, leavers: Collection[str]
) -> tuple[Settings, str | None]:
    """Return the settings with which a method will run, and why, if it falls back on others."""
    fallback = method.fallback(run, settings, leavers)
    return (validate(fallback.values, settings), fallback.reason) if fallback else (settings, None)


def without_clients(run: Run, settings: Settings, request: Request) -> str:
    """Return a sentence that names the methods which could serve `request` with no client."""
    names = [
        name
        for name, method in zip(registry.METHODS, map(registry.find, registry.METHODS), strict=True)
        if not {"retained-data", "leaver-online"} & method.uses(settings)
    ]
    if possible := [n for n in names if not obstacle(n, settings, request.scopes, run, request)]:
        return f"These methods need no client, but are not exact: {', '.join(possible)}."
    return (
        f"The methods that need no client are {', '.join(names)}, and none can serve it: "
        f"`fu methods {run.path}` says why."
    )


def listed(name: str, run: Run | None) -> dict[str, Any]:
    """Return a method's line in `fu methods`. Another package's broken one says what is wrong."""
    try:
        method = registry.find(name)
    except BadInput as error:
        entry = {"name": name, "needs": [], "scopes": [], "summary": str(error), "citation": ""}
        return entry | ({"possible": False, "reason": str(error)} if run else {})
    settings = run.settings if run else Settings()
    entry = {
        "name": name,
        "needs": sorted(map(str, method.uses(settings))),
        "scopes": [scope for scope in SCOPES if scope in method.scopes],
        "summary": (method.__doc__ or "").strip().partition("\n")[0],
        "citation": method.citation,
    }
    if run is None:
        return entry
    scopes = run.pending.scopes if run.pending else [min(method.scopes)]
    reason = obstacle(name, settings, scopes, run, run.pending)
    return entry | {"possible": reason is None, "reason": reason}


def refusal(name: str, reason: str, run: Run | None) -> BadInput:
    """Return the error for a method that cannot run."""
    listing = f"; `fu methods {run.path}` lists them" if run else ""
    return BadInput(f"{name} cannot run here: {reason}. Choose another method{listing}.")


def _lacks_server_data(name: str, settings: Settings) -> str | None:
    if "server-data" in registry.find(name).uses(settings) and not settings.has_server_data:
        return (
            "it needs samples that belong to no client, which server.data=PATH gives, or in a "
            "simulation training with data.public=200"
        )
    return None


def _has_every_round(run: Run, request: Request | None) -> bool:
    from fu_flower.store.history import History  # Late, as it brings in torch.

    return History(run, (), run.card(request).rounds).is_complete()


def _has_original(
    run: Run, settings: Settings, method: "type[Method]", request: Request | None
) -> bool:
    from fu_flower.ops.originals import Original  # Late, as above.

    return Original(run, settings, request, method).is_trained


def _algorithm(settings: Settings) -> "type[FedAvg]":
    from fu_flower.strategies.training.algorithms import find_algorithm  # Late, as above.

    return find_algorithm(settings)
