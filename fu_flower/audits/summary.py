"""From the clients' testimony to each model's figures, with a reason for each that is missing."""

from collections.abc import Mapping
from pathlib import Path

from fu_flower.audits.collector import GroupMetrics
from fu_flower.audits.convergence import note_convergence
from fu_flower.audits.domains import note_inconsistency
from fu_flower.audits.features import note_attack
from fu_flower.audits.metrics import MEASURES
from fu_flower.audits.model_set import Entry, Findings, ModelSet
from fu_flower.settings import Settings
from fu_flower.stats.estimate import Estimate, normal_interval, wilson_interval
from fu_flower.store.metrics import Metrics

NO_FEATURES = (
    "It needs single samples' features from both sides: audit.features above 0, and at real "
    "sites `share-scores`."
)
NO_REFERENCES = "There is no other retraining to compare with. Raise audit.retrainings."
_CONDITIONAL = (
    "forgotten_acc_as_retained",
    "forgotten_acc_general",
    "confidence_general",
    "asr_as_retained",
)


def note_figures(
    run: Path,
    settings: Settings,
    model_set: ModelSet,
    retained: GroupMetrics,
    leavers: GroupMetrics,
) -> None:
    """Fill in the findings of every entry."""
    estimates, domains = retained.estimates() | leavers.estimates(), retained.domains()
    for model, entry in enumerate(model_set.entries):
        findings = entry.findings
        _note_estimates(findings, estimates, model)
        _note_cost(entry, run)
        if model:
            note_inconsistency(findings, domains, model)
            _note_clients(findings, retained, model)
        else:
            reason = "It is the change from this model that is measured."
            findings.mark_missing(reason, "domain_inconsistency", "worst_client_loss")
        if retained.features and leavers.features:
            note_attack(findings, retained.features, leavers.features, model)
        if not model_set.references(model):
            findings.mark_missing(NO_REFERENCES, "weight_distance", "agreement")
        _excuse_the_rest(entry, settings, leavers)


def _note_estimates(findings: Findings, estimates: Mapping[str, Estimate], model: int) -> None:
    for metric in estimates.keys() & MEASURES.keys():
        estimate = estimates[metric]
        if (value := estimate.values[model]) is None:
            continue
        interval = normal_interval(*estimate.contrast({model: 1}))
        if MEASURES[metric].unit == "rate":
            low, high = wilson_interval(value, estimate.samples)
            if metric == "retained_balanced_acc":  # Rare classes make it less sure than its size.
                low, high = max(0, min(low, interval[0])), min(1, max(high, interval[1]))
            is_delong = metric == "mia_auc" and interval[0] < interval[1]
            interval = (max(0, interval[0]), min(1, interval[1])) if is_delong else (low, high)
        findings.record(metric, value, interval)


def _note_cost(entry: Entry, run: Path) -> None:
    if entry.checkpoints is None:
        return entry.findings.mark_missing("The model was made elsewhere.", *_group("cost"))
    entry.findings.record("seconds", entry.model.seconds)
    lines = Metrics(run, entry.checkpoints).read()
    note_convergence(entry.findings, lines, entry.model.seconds)
    cost = entry.cost or {"rounds": entry.model.rounds}
    if entry.cost is None and len(lines) == entry.model.rounds:
        cost["bytes_sent"] = sum(line.get("bytes", 0) for line in lines)
    for metric, value in cost.items():
        entry.findings.record(metric, value)
    entry.findings.mark_missing("Only a method needs anything stored.", "bytes_stored")
    entry.findings.mark_missing("Its rounds were not one training's.", "bytes_sent")


def _note_clients(findings: Findings, retained: GroupMetrics, model: int) -> None:
    changes = {
        client: client_metrics.estimates["retained_acc"].difference(model, [0])
        for client, client_metrics in retained.sheets.items()
        if "retained_acc" in client_metrics.estimates
    }
    findings.client_changes = {client: change for client, (change, _) in changes.items()}
    if changes:
        change, variance = min(changes.values())
        low, high = normal_interval(-change, variance)
        findings.record("worst_client_loss", max(0.0, -change), (max(0, low), min(1, high)))


def _excuse_the_rest(entry: Entry, settings: Settings, leavers: GroupMetrics) -> None:
    mark_missing = entry.findings.mark_missing
    mark_missing("No retained client with test samples answered.", *_group("retained"))
    if entry.generated:
        mark_missing(
            "No retained client that answered has two images of a class.", *_group("images")
        )
    mark_missing("This model was not trained on generated images.", *_group("images"))
    if not entry.model.architecture.conditioned:
        mark_missing("The model takes no condition.", *_CONDITIONAL)
    if not settings.audit.backdoor:
        reason = "The leaver's data carries no backdoor; audit.backdoor=true plants one."
        mark_missing(reason, "asr", "asr_as_retained")
    if not leavers.sheets:
        mark_missing(f"No answer from {leavers.absent}.", *_group("leaver"), *_group("membership"))
    if not settings.audit.relearning_rounds:
        mark_missing("audit.relearning-rounds is 0.", "relearned_acc")
    mark_missing("The leaver has no test samples with the trigger.", "asr", "asr_as_retained")
    mark_missing(
        "The leaver has no held-out samples to match its training samples.", "mia_auc", "mia_tpr"
    )
    mark_missing(NO_FEATURES, "mia_precision", "mia_recall")
    mark_missing("The leaver has no test samples.", "forgotten_acc", "forgotten_acc_as_retained")
    mark_missing("The leaver has no samples without the backdoor.", *_group("leaver"))


def _group(group: str) -> list[str]:
    return [name for name, measure in MEASURES.items() if measure.group == group]
