"""Finding the classes that a model still has, though only erased data had them."""

from typing import TYPE_CHECKING

from fu_flower.settings import Settings
from fu_flower.store.run import Run
from fu_flower.utils.progress import log

if TYPE_CHECKING:
    from fu_flower.federation import Federation


def note_held_classes(run: Run, held: set[str]) -> None:
    """Do as `note_vacant_classes`, given the classes that the members' samples have."""
    if not _is_settled(run, run.settings):
        _record(run, held | _known_classes(run)[1])


def _is_settled(run: Run, settings: Settings) -> bool:
    is_decided = run.record.requests[-1].is_decided_again and not run.record.vacant_classes
    return bool(is_decided or run.record.imported or settings.has_chosen_classes)


def _known_classes(run: Run) -> tuple[set[str], set[str]]:
    """Return the members whose stored counts are exact, and the classes that those have."""
    classes, stored = run.record.classes, run.label_counts()
    # Once a client has lost people, its counts are noisy.
    exact = {c.id for c in run.members.values() if c.id in stored and not (c.tag or c.missing)}
    return exact, {name for c in exact for name, n in zip(classes, stored[c], strict=True) if n}


def note_vacant_classes(federation: "Federation") -> None:
    """Record the classes of which no member has a sample, unless the user has chosen them."""
    from fu_flower.federation import protocol  # Late, as it brings in torch.

    run, settings = federation.run, federation.settings
    if _is_settled(run, settings):
        return
    classes, (exact, held) = run.record.classes, _known_classes(run)
    if not held.issuperset(classes):
        instruction = protocol.Describe(settings=settings, with_labels=False, classes_only=True)
        asked = dict.fromkeys(run.members, 1)
        outcome = federation.router.map(federation.grid, protocol.DESCRIBE, instruction, asked)
        profiles = (profile for _, reply in outcome.replies for profile in reply.profiles.values())
        held.update(name for profile in profiles for name in profile.classes)
        if outcome.failures.keys() - exact and not held.issuperset(classes):
            log.warning(
                "An export may name a class that only erased data had, as there is no answer from "
                "%s. Repeat `fu purge` when all clients can answer.",
                outcome.explain(),
            )
            held.update(set(classes).difference(run.record.vacant_classes))
    _record(run, held)


def _record(run: Run, held: set[str]) -> None:
    vacant = [name for name in run.record.classes if name not in held]
    if vacant != run.record.vacant_classes:
        run.record.vacant_classes = vacant
        run.save()
