"""A run's current model as a client uses it, for predictions and exports."""

from fu_flower.models.extension import extension_of
from fu_flower.ops.checks import check_member
from fu_flower.store.model import Model
from fu_flower.store.run import Run
from fu_flower.utils.errors import BadInput
from fu_flower.utils.progress import log

UNAPPLIED = "Request {} is not applied yet, so this model still holds {}."


def class_names(run: Run) -> list[str]:
    """Return a name for each logit. An erased class that still has one is known by its place."""
    pending = run.pending.named("class") if run.pending else []
    erased = set(run.record.erased_classes).difference(pending).union(run.record.vacant_classes)
    classes = enumerate(run.record.classes)
    return [f"(erased class {place})" if name in erased else name for place, name in classes]


def as_used_by(run: Run, client: str | None) -> tuple[Model, list[float] | None]:
    """Return the model that `client` uses and, if that is personalised, the label distribution."""
    if client is not None:
        check_member(run, client)
    model = run.model().used_by(client)
    if pending := run.pending:
        log.warning("%s", UNAPPLIED.format(pending.id, pending.subject))
    extension = extension_of(model.architecture)
    if not extension.is_personalised or (client is None and not extension.needs_distribution):
        return model, None
    if client is None:
        log.info(
            "This model is personalised. Without --client, all classes count as equally likely."
        )
    if client is not None and client not in run.label_counts():
        raise BadInput(
            f"The run has no label counts of {client}, whose policy withholds them. Leave out "
            "--client, or ask it for `share-label-counts = true` and repeat `fu train`."
        )
    counts = [1] * model.architecture.classes if client is None else run.label_counts()[client]
    return model, [count / sum(counts) for count in counts]
