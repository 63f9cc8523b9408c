"""Deciding a run's classes, columns and channels again, from the data that a request leaves."""

import torch

from fu_flower.federation import Federation, protocol
from fu_flower.federation.protocol import Describe
from fu_flower.models import initial_weights
from fu_flower.ops.sites import describe, take_profile
from fu_flower.requests.request import Request
from fu_flower.store.inputs import DecidedInput
from fu_flower.store.model import Model
from fu_flower.store.run import Run
from fu_flower.tasks import merged_task
from fu_flower.tasks.base import shape_fields
from fu_flower.utils.errors import BadInput
from fu_flower.utils.names import class_key, sort_names
from fu_flower.utils.progress import log

_NEVER = -100.0
"""The logit of a class that a model does not have."""


def decided_again(federation: Federation, request: Request) -> tuple[DecidedInput, bool]:
    """Return the classes, network and samples of a run that had never held the erased data.

    What the user has chosen stays. So does all if a member does not answer, for an imported model,
    and for data whose splits depend on all of it. The flag says whether no choice is left in which
    the erased data may have had a part.
    """
    run, settings, decided = federation.run, federation.settings, DecidedInput.of(federation.run)
    if run.record.imported:
        return decided, False
    asked = dict.fromkeys(list(run.members)[: None if settings.is_remote else 1], 1)
    instruction = Describe(settings=settings, with_labels=False, afresh=True)
    outcome = federation.router.map(federation.grid, protocol.DESCRIBE, instruction, asked)
    replies = [reply for _, reply in outcome.replies]
    profiles = [profile for reply in replies for profile in reply.profiles.values()]
    if outcome.failures or not profiles:
        return decided, False
    if any(reply.has_moved for reply in replies):
        decided.redrawn = sorted({*decided.redrawn, int(request.id)})
    present = {name for profile in profiles for name in profile.classes}
    classes = [name for name in decided.classes if name in present]
    lost = set(map(class_key, decided.classes)) - set(map(class_key, classes))
    if respelt := {class_key(n): n for n in sorted(present) if class_key(n) in lost}:
        names = sort_names([*classes, *respelt.values()])
        classes = names if settings.data.class_order == () else sorted(names)
    classes = decided.classes if settings.has_chosen_classes or len(classes) < 2 else classes
    changes = shape_fields(merged_task(profiles).shape) | {"classes": len(classes)}
    if (architecture := decided.architecture.model_copy(update=changes)) != decided.architecture:
        try:
            initial_weights(architecture, 0)
        except BadInput as error:
            log.warning("The network keeps its classes and its input. %s", error)
            return decided, False
    if not (is_read_alike := all(reply.is_read_alike for reply in replies)):
        log.warning(
            "Without the erased data, a new run would find other texts or labels in the table, or "
            "another encoding. This run keeps its reading, and the certificate says so. In a new "
            "run, data.task, data.columns and data.encoding choose."
        )
    # The samples of a backdoor and the choice of data.classes are not drawn again.
    has_rivals = settings.audit.backdoor or (
        settings.data.classes and len(classes) < len(decided.classes)
    )
    changed = decided.model_copy(update={"classes": classes, "architecture": architecture})
    return changed, is_read_alike and not has_rivals


def with_input(federation: Federation, decided: DecidedInput) -> Federation:
    """Return the federation with those classes, network and samples. Nothing records that."""
    if decided == DecidedInput.of(federation.run):
        return federation
    run = Run(federation.run.path, federation.run.record.model_copy())
    run.record.classes, run.record.architecture = decided.classes, decided.architecture
    run.record.redrawn = decided.redrawn
    run.record.clients = [client.model_copy() for client in run.record.clients]
    # A simulated client that rests may get samples.
    asked = run.members if federation.settings.is_remote else run.staying
    clients = {client.id: client for client in run.record.clients if client.id in asked}
    for client in clients.values():
        client.digest = ""  # It is of the form in which the data is read.
    federation = federation.in_state(run)
    for name, profile in describe(federation, clients).profiles.items():
        take_profile(clients[name], profile)
    return federation


def before(federation: Federation, request: Request) -> Federation:
    """Return the federation with the classes and the network of the model before `request`."""
    return with_input(federation, DecidedInput.before(federation.run, request))


def adopt(run: Run, state: Run, request: Request) -> None:
    """Give `run` the classes and the network of another `state` of it. The caller saves it."""
    if state is run:
        return
    DecidedInput.before(run, request).keep(run, request)
    rewrite_label_counts(run)
    if (now := len(state.record.classes)) != len(run.record.classes):
        log.info("The model has %d classes now, and had %d.", now, len(run.record.classes))
    run.record = state.record


def rewrite_label_counts(run: Run) -> None:
    """Store the run's label counts, if it has any, under its present classes alone."""
    if counts := run.stored_label_counts():
        run.save_label_counts(counts)


def widened(model: Model, classes: list[str], earlier: list[str]) -> Model:
    """Return a model of `classes` as one of the `earlier` classes, which never gives the others."""
    if classes == earlier:
        return model
    architecture = model.architecture.model_copy(update={"classes": len(earlier)})
    numbers = {key: n for spell in (class_key, str) for n, key in enumerate(map(spell, earlier))}
    places, weights = (
        torch.tensor([numbers.get(name, numbers[class_key(name)]) for name in classes]),
        {},
    )
    for name, like in initial_weights(architecture, 0).items():
        weights[name] = value = model.weights[name]
        for axis in (n for n in range(value.dim()) if value.shape[n] != like.shape[n]):
            blank = torch.full_like(like, _NEVER if name == "head.bias" else 0)
            weights[name] = blank.index_copy(axis, places, value)
    return model.replace(architecture=architecture, weights=weights)
