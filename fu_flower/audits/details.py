"""The content of `details.json`: what the report draws, beyond the audit's rows."""

from pathlib import Path
from typing import Any

import numpy as np

from fu_flower.audits.collector import Testimony
from fu_flower.audits.convergence import learning_curve
from fu_flower.audits.features import projection
from fu_flower.audits.model_set import Lineup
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
    lineup: Lineup,
    retained: Testimony,
    leavers: Testimony,
    layers: dict[str, dict[str, float]],
) -> dict[str, Any]:
    """Gather the curves and points of every model."""
    sheets = retained.sheets | leavers.sheets
    told = run.label_counts() | {c: sheet.labels for c, sheet in sheets.items() if sheet.labels}
    generated = [entry.generated for entry in lineup.entries if entry.generated]
    content: dict[str, Any] = {
        "labels": {
            client.id: told[client.id] for client in run.record.clients if client.id in told
        },
        "curves": _curves(run.path, lineup),
        "roc": _roc(lineup, leavers),
        "layers": {name: found for name, found in layers.items() if found},
        "tsne": _projections(lineup, retained, leavers),
        "contact_sheet": None,
    }
    if generated:
        sheet = generated[0].with_name(CONTACT_SHEET)
        content["contact_sheet"] = sheet.relative_to(run.path).as_posix()
    reasons = {key: reason for key, reason in _IF_EMPTY.items() if not content[key]}
    return {"format": FORMAT, **content, "reasons": reasons}


def _curves(run: Path, lineup: Lineup) -> dict[str, list[tuple[int, float]]]:
    folders = {entry.id: entry.checkpoints for entry in lineup.entries if entry.checkpoints}
    curves = {name: learning_curve(Metrics(run, folder).read()) for name, folder in folders.items()}
    return {name: list(curve.items()) for name, curve in curves.items() if curve}


def _roc(lineup: Lineup, leavers: Testimony) -> dict[str, dict[str, list[float]]]:
    """With several leavers, a curve is the mean of theirs."""
    sheets = [sheet for sheet in leavers.sheets.values() if sheet.roc]
    if not sheets:
        return {}
    sizes = [sheet.estimates["mia_auc"].samples for sheet in sheets]
    curves = np.average([sheet.roc for sheet in sheets], axis=0, weights=sizes)
    return {
        entry.id: {"fpr": FPR_GRID.round(5).tolist(), "tpr": curve.round(5).tolist()}
        for entry, curve in zip(lineup.entries, curves, strict=True)
    }


def _projections(lineup: Lineup, retained: Testimony, leavers: Testimony) -> dict[str, Any]:
    """One reference is enough to look at."""
    if not (retained.features or leavers.features):
        return {}
    judged = [n for n, entry in enumerate(lineup.entries) if entry.role != "reference"]
    found = {
        lineup.entries[n].id: projection(retained.features, leavers.features, n)
        for n in sorted({*judged, *lineup.references(judged[-1])[:1]})
    }
    return {name: points for name, points in found.items() if points}
