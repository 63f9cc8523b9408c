"""Builds the content of `details.json`, which the report plots."""

from pathlib import Path

from fu_flower.audits.collector import GroupMetrics
from fu_flower.audits.features import projection
from fu_flower.audits.model_set import ModelSet
from fu_flower.audits.summary import NO_REFERENCES
from fu_flower.stats.membership import FPR_GRID
from fu_flower.store.audit_metrics import NO_FEATURES
from fu_flower.store.audit_schema import Details, Embedding, LayerDistances, Roc
from fu_flower.store.layout import CONTACT_SHEET
from fu_flower.store.metrics import Metrics, learning_curve
from fu_flower.store.run import Run

_IF_EMPTY = {
    "labels": "No site disclosed its label counts; `share-scores` in its node config allows that.",
    "curves": "The clients have no validation data.",
    "roc": "The leaver could not be asked, or has no held-out samples.",
    "layers": NO_REFERENCES,
    "tsne": NO_FEATURES,
    "contact_sheet": "No model was trained on generated images.",
}


def details(
    run: Run,
    model_set: ModelSet,
    retained: GroupMetrics,
    leavers: GroupMetrics,
    layers: LayerDistances,
) -> Details:
    """Return the data of the report's plots, with a reason for each plot that has none."""
    replies = retained.by_client | leavers.by_client
    counts = run.label_counts() | {c: reply.labels for c, reply in replies.items() if reply.labels}
    details = Details(
        labels={c.id: counts[c.id] for c in run.record.clients if c.id in counts},
        curves=_curves(run.path, model_set),
        roc=_roc(model_set, leavers),
        layers={name: distances for name, distances in layers.items() if distances},
        tsne=_projections(model_set, retained, leavers),
    )
    if generated := [audited.generated for audited in model_set.models if audited.generated]:
        picture = generated[0].with_name(CONTACT_SHEET)
        details.contact_sheet = picture.relative_to(run.path).as_posix()
    details.reasons = {
        key: reason for key, reason in _IF_EMPTY.items() if not getattr(details, key)
    }
    return details


def _curves(run: Path, model_set: ModelSet) -> dict[str, list[tuple[int, float]]]:
    """Return the learning curve of each model that has one."""
    folders = {
        audited.id: audited.checkpoints for audited in model_set.models if audited.checkpoints
    }
    curves = {name: learning_curve(Metrics(run, folder).read()) for name, folder in folders.items()}
    return {name: list(curve.items()) for name, curve in curves.items() if curve}


def _roc(model_set: ModelSet, leavers: GroupMetrics) -> dict[str, Roc]:
    """Return each model's membership ROC curve, averaged over the leavers by sample count."""
    if (curves := leavers.roc) is None:
        return {}
    return {
        audited.id: Roc(fpr=FPR_GRID.round(5).tolist(), tpr=curve.round(5).tolist())
        for audited, curve in zip(model_set.models, curves, strict=True)
    }


def _projections(
    model_set: ModelSet, retained: GroupMetrics, leavers: GroupMetrics
) -> dict[str, Embedding]:
    """Return t-SNE coordinates for all models but the references, and for one reference."""
    if not (retained.features or leavers.features):
        return {}
    judged = [
        n
        for n, audited in enumerate(model_set.models)
        if audited.role not in ("reference", "control")
    ]
    matrices = {
        model_set.models[n].id: projection(retained.features, leavers.features, n)
        for n in sorted({*judged, *model_set.references(judged[-1])[:1]})
    }
    return {name: points for name, points in matrices.items() if points}
