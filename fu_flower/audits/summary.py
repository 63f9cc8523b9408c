"""Turns the clients' replies into each model's metrics, with a reason for each missing one."""

from collections.abc import Mapping
from pathlib import Path

from fu_flower.audits.collector import GroupMetrics
from fu_flower.audits.features import record_attack
from fu_flower.audits.model_set import AuditedModel, Measurements, ModelSet
from fu_flower.audits.server_metrics import record_convergence, record_inconsistency
from fu_flower.audits.statistics import LEAST_SAMPLES
from fu_flower.models.extension import is_personalised
from fu_flower.settings import Settings
from fu_flower.stats.estimate import Estimate, normal_interval, wilson_interval
from fu_flower.store.audit_metrics import LEAVER, METRICS, Group
from fu_flower.store.metrics import Metrics

NO_REFERENCES = "There is no other retraining to compare with. Raise audit.retrainings."
_IF_MISSING: dict[Group, str] = {
    "retained": "No retained client with test samples answered.",
    "leaver": "The leaver has no samples without the backdoor.",
    "images": "This model was not trained on generated images.",
}


def record_metrics(
    run: Path,
    settings: Settings,
    model_set: ModelSet,
    retained: GroupMetrics,
    leavers: GroupMetrics,
) -> None:
    """Fill in the measurements of every model."""
    estimates, domains = retained.estimates | leavers.estimates, retained.domains
    for model, audited in enumerate(model_set.models):
        measurements = audited.measurements
        _record_estimates(measurements, estimates, model)
        _record_cost(audited, run)
        if model:
            record_inconsistency(measurements, domains, model)
            _record_client_changes(measurements, retained, model)
        else:
            reason = "It is the change from this model that is measured."
            measurements.mark_missing(reason, "domain_inconsistency", "worst_client_loss")
        if retained.features and leavers.features:
            record_attack(measurements, retained.features, leavers.features, model)
        if not model_set.references(model):
            measurements.mark_missing(NO_REFERENCES, "weight_distance", "agreement")
        _explain_missing(audited, settings, leavers)


def _record_estimates(
    measurements: Measurements, estimates: Mapping[str, Estimate], model: int
) -> None:
    """Record the value and the 95% interval of each metric that the clients measured."""
    for metric in estimates.keys() & METRICS.keys():
        estimate = estimates[metric]
        if (value := estimate.values[model]) is None:
            continue
        if METRICS[metric].describes == LEAVER and estimate.samples < LEAST_SAMPLES:
            measurements.too_few.append(metric)
        interval = normal_interval(*estimate.contrast({model: 1}))
        if METRICS[metric].unit == "rate":
            low, high = wilson_interval(value, estimate.samples)
            if metric == "retained_balanced_acc":  # Rare classes make it less sure than its size.
                low, high = max(0, min(low, interval[0])), min(1, max(high, interval[1]))
            is_delong = metric == "mia_auc" and interval[0] < interval[1]
            interval = (max(0, interval[0]), min(1, interval[1])) if is_delong else (low, high)
        measurements.record(metric, value, interval)


def _record_cost(audited: AuditedModel, run: Path) -> None:
    """Record the time, rounds and bytes that making the model took."""
    if audited.checkpoints is None:
        return audited.measurements.mark_missing("The model was made elsewhere.", *_group("cost"))
    audited.measurements.record("seconds", audited.model.seconds)
    lines = Metrics(run, audited.checkpoints).read()
    record_convergence(audited.measurements, lines, audited.model.seconds)
    cost = audited.cost or {"rounds": audited.model.rounds}
    if audited.cost is None and len(lines) == audited.model.rounds:
        cost["bytes_sent"] = sum(line.get("bytes", 0) for line in lines)
    for metric, value in cost.items():
        audited.measurements.record(metric, value)
    audited.measurements.mark_missing("Only a method needs anything stored.", "bytes_stored")
    audited.measurements.mark_missing("Its rounds were not one training's.", "bytes_sent")


def _record_client_changes(measurements: Measurements, retained: GroupMetrics, model: int) -> None:
    """Record each retained client's change in accuracy since the original, and the worst loss."""
    changes = {
        client: summary.accuracy.difference(model, [0])
        for client, summary in retained.by_client.items()
        if summary.accuracy
    }
    measurements.client_changes = {client: change for client, (change, _) in changes.items()}
    if changes:
        change, variance = min(changes.values())
        low, high = normal_interval(-change, variance)
        measurements.record("worst_client_loss", max(0.0, -change), (max(0, low), min(1, high)))


def _explain_missing(audited: AuditedModel, settings: Settings, leavers: GroupMetrics) -> None:
    """Give every metric that has no value a reason. The first one that applies is kept."""
    mark_missing = audited.measurements.mark_missing
    if audited.generated:
        mark_missing(
            "No retained client that answered has two images of a class.", *_group("images")
        )
    if not is_personalised(audited.model.architecture):
        conditional = (name for name, metric in METRICS.items() if metric.conditional)
        mark_missing("The model takes no condition.", *conditional)
    if not settings.audit.backdoor:
        reason = "The leaver's data carries no backdoor; audit.backdoor=true plants one."
        mark_missing(reason, "asr", "asr_as_retained")
    if not leavers.by_client:
        of_leaver = (name for name, metric in METRICS.items() if metric.describes == LEAVER)
        mark_missing(f"No answer from {leavers.absent}.", *of_leaver)
    if not leavers.estimates:
        of_leaver = (name for name, metric in METRICS.items() if metric.describes == LEAVER)
        mark_missing("None of the erased training samples is there to be scored.", *of_leaver)
    if audited.relearning_failed:
        mark_missing("Too few clients could train this model on.", "relearned_acc")
    if not settings.audit.relearning_rounds:
        mark_missing("audit.relearning-rounds is 0.", "relearned_acc")
    for name, metric in METRICS.items():
        reason = metric.if_missing or _IF_MISSING.get(metric.group, "It was not measured.")
        mark_missing(reason, name)


def _group(group: Group) -> list[str]:
    return [name for name, metric in METRICS.items() if metric.group == group]
