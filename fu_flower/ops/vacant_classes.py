"""Finding the classes that a model still has, though only erased data had them."""

from fu_flower.federation import Federation, protocol
from fu_flower.federation.protocol import Describe
from fu_flower.utils.progress import log


def note_vacant_classes(federation: Federation) -> None:
    """Record the classes of which no member has a sample, unless the user has chosen them."""
    run, settings = federation.run, federation.settings
    is_settled = run.record.requests[-1].is_decided_again and not run.record.vacant_classes
    if is_settled or run.record.imported or settings.has_chosen_classes:
        return
    classes, stored = run.record.classes, run.label_counts()
    # Once a client has lost people, its counts are noisy.
    exact = {c.id for c in run.members.values() if c.id in stored and not (c.tag or c.missing)}
    held = {name for c in exact for name, count in zip(classes, stored[c], strict=True) if count}
    if not held.issuperset(classes):
        instruction = Describe(settings=settings, with_labels=False, classes_only=True)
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
    if (vacant := [name for name in classes if name not in held]) != run.record.vacant_classes:
        run.record.vacant_classes = vacant
        run.save()
