"""The content of `details.json`: what the report draws, beyond the audit's rows."""

from pathlib import Path
from typing import Any

import numpy as np

from fu_flower.audits.collector import GroupMetrics
from fu_flower.audits.convergence import learning_curve
from fu_flower.audits.features import projection
from fu_flower.audits.model_set import ModelSet
from fu_flower.audits.summary import NO_FEATURES, NO_REFERENCES
from fu_flower.stats.membership import FPR_GRID
from fu_flower.store.metrics import Metrics
from fu_flower.store.records import CONTACT_SHEET, FORMAT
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
    layers: dict[str, dict[str, float]],
) -> dict[str, Any]:
    """Gather the curves and points of every model."""
    sheets = retained.sheets | leavers.sheets
    told = run.label_counts() | {
        c: client_metrics.labels for c, client_metrics in sheets.items() if client_metrics.labels
    }
    generated = [entry.generated for entry in model_set.entries if entry.generated]
    content: dict[str, Any] = {
        "labels": {
            client.id: told[client.id] for client in run.record.clients if client.id in told
        },
        "curves": _curves(run.path, model_set),
        "roc": _roc(model_set, leavers),
        "layers": {name: found for name, found in layers.items() if found},
        "tsne": _projections(model_set, retained, leavers),
        "contact_sheet": None,
    }
    if generated:
        client_metrics = generated[0].with_name(CONTACT_SHEET)
        content["contact_sheet"] = client_metrics.relative_to(run.path).as_posix()
    reasons = {key: reason for key, reason in _IF_EMPTY.items() if not content[key]}
    return {"format": FORMAT, **content, "reasons": reasons}


def _curves(run: Path, model_set: ModelSet) -> dict[str, list[tuple[int, float]]]:
    folders = {entry.id: entry.checkpoints for entry in model_set.entries if entry.checkpoints}
    curves = {name: learning_curve(Metrics(run, folder).read()) for name, folder in folders.items()}
    return {name: list(curve.items()) for name, curve in curves.items() if curve}


def _roc(model_set: ModelSet, leavers: GroupMetrics) -> dict[str, dict[str, list[float]]]:
    """With several leavers, a curve is the mean of theirs."""
    sheets = [client_metrics for client_metrics in leavers.sheets.values() if client_metrics.roc]
    if not sheets:
        return {}
    sizes = [client_metrics.estimates["mia_auc"].samples for client_metrics in sheets]
    curves = np.average([client_metrics.roc for client_metrics in sheets], axis=0, weights=sizes)
    return {
        entry.id: {"fpr": FPR_GRID.round(5).tolist(), "tpr": curve.round(5).tolist()}
        for entry, curve in zip(model_set.entries, curves, strict=True)
    }


def _projections(
    model_set: ModelSet, retained: GroupMetrics, leavers: GroupMetrics
) -> dict[str, Any]:
    """One reference is enough to look at."""
    if not (retained.features or leavers.features):
        return {}
    judged = [n for n, entry in enumerate(model_set.entries) if entry.role != "reference"]
    found = {
        model_set.entries[n].id: projection(retained.features, leavers.features, n)
        for n in sorted({*judged, *model_set.references(judged[-1])[:1]})
    }
    return {name: points for name, points in found.items() if points}
