"""Holds the table of the metrics that an audit reports.

Adding a metric takes two changes:

1. Add it to `METRICS`.
2. Return a score for each sample under that name from `clients/audit/leaver.py`, or from
   `clients/audit/member.py` for the retained clients. A metric that needs no client's data is
   recorded in `fu_flower/audits/server_metrics.py` instead.

Its pooling over clients, its interval, its place in `audit.json`, the report and a sweep's CSV
file, and its redaction by `fu purge` all follow from the table.

The verdict rests on `STATISTICS` alone. A new one needs its entry there, its scores in
`clients/audit/leaver.py`, a new version of the rule, and a new calibration.
"""

from dataclasses import dataclass
from typing import Final, Literal

Group = Literal["trace", "retained", "leaver", "membership", "weights", "images", "cost"]

LEAVER: Final = "leaver"
OTHER: Final = "other"

NO_FEATURES = (
    "It needs single samples' features from both sides: audit.features above 0, and at real "
    "sites `share-scores`."
)
_NO_TEST_SAMPLES = "The leaver has no test samples."
_NO_TRIGGERED_SAMPLES = "The leaver has no test samples with the trigger."
_NO_HELD_OUT_SAMPLES = "The leaver has no held-out samples to match its training samples."


@dataclass(frozen=True)
class Metric:
    """The description of one metric.

    Attributes:
        title: Its name for readers.
        describes: `LEAVER` if it is measured on the leaver's data, so that a purge erases it.
        group: The part of the report that shows it.
        unit: How it is printed. A `rate` lies between 0 and 1.
        meaning: The sentence that explains it in the report.
        one_sided: Whether only a value below retraining's counts against a model.
        conditional: Whether only a conditioned model has it.
        if_missing: The reason to give when it has no value, in place of its group's reason.
    """

    title: str
    describes: Literal["leaver", "other"]
    group: Group
    unit: Literal["rate", "number", "seconds", "rounds", "bytes"]
    meaning: str
    one_sided: bool = False
    conditional: bool = False
    if_missing: str = ""


METRICS = {
    "trace": Metric(
        "Trace of the leaver",
        LEAVER,
        "trace",
        "number",
        "Where the model lies between retraining (0) and the original (1). Below 0 it overshoots.",
    ),
    "canary_p": Metric(
        "Canaries' p-value",
        OTHER,
        "trace",
        "number",
        "The chance that a model which never met the leaver's canaries would know them this well.",
        if_missing="Training planted no canaries; audit.canaries does that in a new run.",
    ),
    "retained_acc": Metric(
        "Retained accuracy",
        OTHER,
        "retained",
        "rate",
        "Accuracy on the retained clients' test data, each with the model that it would use.",
        one_sided=True,
    ),
    "retained_balanced_acc": Metric(
        "Balanced accuracy",
        OTHER,
        "retained",
        "rate",
        "The same, with each of a client's classes counting equally.",
    ),
    "majority_rate": Metric(
        "Majority-class rate",
        OTHER,
        "retained",
        "rate",
        "What the retained clients would score by always answering their commonest class.",
    ),
    "worst_client_loss": Metric(
        "Worst client's loss",
        OTHER,
        "retained",
        "rate",
        "The most accuracy that any retained client has lost since the original.",
    ),
    "domain_inconsistency": Metric(
        "Domain inconsistency",
        OTHER,
        "retained",
        "number",
        "How unevenly the retained domains' accuracy changed since the original. 0 is even.",
    ),
    "forgotten_acc": Metric(
        "Leaver's accuracy",
        LEAVER,
        "leaver",
        "rate",
        "Accuracy on the leaver's test data, under its own condition if the model takes one. For "
        "groups and samples it is that on the erased training samples themselves.",
        if_missing=_NO_TEST_SAMPLES,
    ),
    "forgotten_acc_as_retained": Metric(
        "Leaver's accuracy as retained",
        LEAVER,
        "leaver",
        "rate",
        "The same, averaged over the retained clients' conditions.",
        conditional=True,
        if_missing=_NO_TEST_SAMPLES,
    ),
    "forgotten_acc_general": Metric(
        "Leaver's accuracy, general condition",
        LEAVER,
        "leaver",
        "rate",
        "Accuracy on all the leaver's data, under the condition that favours no class.",
        conditional=True,
    ),
    "forgotten_train_acc": Metric(
        "Leaver's training accuracy",
        LEAVER,
        "leaver",
        "rate",
        "Accuracy on the very samples that the leaver trained on.",
    ),
    "confidence": Metric(
        "Confidence on the leaver",
        LEAVER,
        "leaver",
        "number",
        "The mean log-odds of the true class. Far below retraining's is a give-away too.",
    ),
    "confidence_general": Metric(
        "Confidence, general condition",
        LEAVER,
        "leaver",
        "number",
        "The same, under the condition that favours no class.",
        conditional=True,
    ),
    "agreement": Metric(
        "Agreement with retraining",
        LEAVER,
        "leaver",
        "rate",
        "How often the model gives a retrained model's answer on the leaver's data.",
        one_sided=True,
    ),
    "relearned_acc": Metric(
        "Accuracy after relearning",
        LEAVER,
        "leaver",
        "rate",
        "Accuracy on the leaver's data after a little more training on retained data alone.",
    ),
    "restored_acc": Metric(
        "Accuracy with the old last layer",
        LEAVER,
        "leaver",
        "rate",
        "Accuracy on the leaver's data with the original's last layer put back, where that fits.",
    ),
    "asr": Metric(
        "Backdoor success rate",
        LEAVER,
        "leaver",
        "rate",
        "How often the leaver's trigger still brings up its target class (ASR).",
        if_missing=_NO_TRIGGERED_SAMPLES,
    ),
    "asr_as_retained": Metric(
        "Backdoor success rate as retained",
        LEAVER,
        "leaver",
        "rate",
        "The same, averaged over the retained clients' conditions.",
        conditional=True,
        if_missing=_NO_TRIGGERED_SAMPLES,
    ),
    "mia_auc": Metric(
        "Membership AUC",
        LEAVER,
        "membership",
        "rate",
        "How well RMIA tells the leaver's training samples from its held-out ones. 50% is chance.",
        if_missing=_NO_HELD_OUT_SAMPLES,
    ),
    "mia_tpr": Metric(
        "Membership TPR at 1% FPR",
        LEAVER,
        "membership",
        "rate",
        "The share of training samples that RMIA finds while accusing 1% of held-out ones.",
        if_missing=_NO_HELD_OUT_SAMPLES,
    ),
    "mia_precision": Metric(
        "Logistic attack's precision",
        LEAVER,
        "membership",
        "rate",
        "Of the leaver's samples that ZeroFU's attack on features calls members, those that are.",
        if_missing=NO_FEATURES,
    ),
    "mia_recall": Metric(
        "Logistic attack's recall",
        LEAVER,
        "membership",
        "rate",
        "The share of the leaver's training samples that this attack calls members.",
        if_missing=NO_FEATURES,
    ),
    "weight_distance": Metric(
        "Weight distance",
        OTHER,
        "weights",
        "number",
        "L2 distance to the retrainings, over their norm. It means little without a shared start.",
    ),
    "image_mse": Metric(
        "MSE, generated to real",
        OTHER,
        "images",
        "number",
        "Mean squared error between a generated and a real image of one class, in 0 to 255.",
    ),
    "image_psnr": Metric(
        "PSNR, generated to real",
        OTHER,
        "images",
        "number",
        "Their peak signal-to-noise ratio, in dB.",
    ),
    "image_ssim": Metric(
        "SSIM, generated to real",
        OTHER,
        "images",
        "number",
        "Their structural similarity. 1 is a copy.",
    ),
    "real_mse": Metric(
        "MSE, real to real", OTHER, "images", "number", "The control: two real images of one class."
    ),
    "real_psnr": Metric("PSNR, real to real", OTHER, "images", "number", "The control for PSNR."),
    "real_ssim": Metric("SSIM, real to real", OTHER, "images", "number", "The control for SSIM."),
    "seconds": Metric("Time", OTHER, "cost", "seconds", "The time that making this model took."),
    "rounds": Metric("Rounds", OTHER, "cost", "rounds", "The federated rounds that it took."),
    "bytes_sent": Metric(
        "Bytes sent",
        OTHER,
        "cost",
        "bytes",
        "Tensors sent both ways, with each client a site of its own.",
    ),
    "bytes_stored": Metric(
        "Bytes stored", OTHER, "cost", "bytes", "What training had to keep on disk for the method."
    ),
    "rounds_to_converge": Metric(
        "Rounds to converge",
        OTHER,
        "cost",
        "rounds",
        "The first round with validation accuracy within two points of the last round's.",
    ),
    "seconds_to_converge": Metric(
        "Time to converge", OTHER, "cost", "seconds", "The time until the end of that round."
    ),
}


@dataclass(frozen=True)
class Statistic:
    """The description of one statistic on the scale of `trace`.

    Attributes:
        title: Its name for readers.
        subject: The words with which a sentence about its value begins.
        meaning: The sentence that explains it in the report.
        margin: The share of the leaver's part in the original that it always tolerates.
        is_primary: Whether it can show forgetting. The others can only speak against it.
        is_two_sided: Whether a value far below 0 counts against a model too.
        in_log_odds: Whether its scores are log-odds, and not probabilities.
        unchanged_within: A model counts as unchanged if it is nearer to the original than this
            share of every reference's distance.
        has_trace: Whether a trace is computed from it. If not, it only finds unchanged models.
        remedy: What to do if it could not run.
    """

    title: str
    subject: str
    meaning: str
    margin: float = 0.25
    is_primary: bool = False
    is_two_sided: bool = True
    in_log_odds: bool = True
    unchanged_within: float = 0.25
    has_trace: bool = True
    remedy: str = "Repeat the audit with the retained clients connected."


STATISTICS = {
    "probability": Statistic(
        "Trace in probabilities",
        "The trace",
        "The probability of the true class, on each of the leaver's samples.",
        is_primary=True,
        in_log_odds=False,
    ),
    "log_odds": Statistic(
        "Trace in log-odds",
        "The trace",
        "The same as log-odds of logits with a common spread. They differ even near 0% and 100%.",
        is_primary=True,
    ),
    "backdoor": Statistic(
        "Trace of the backdoor",
        "The trace of the backdoor",
        "The probability of the backdoor's class, on the leaver's samples with the trigger.",
        is_primary=True,
        in_log_odds=False,
    ),
    "backdoor_log_odds": Statistic(
        "Trace of the backdoor in log-odds",
        "The trace of the backdoor",
        "The same as log-odds of logits with a common spread, in which overshooting shows.",
        is_primary=True,
    ),
    "raw_log_odds": Statistic(
        "Trace in raw log-odds",
        "The trace",
        "The log-odds of the logits as they are, in which gross overshooting shows best.",
        is_primary=True,
    ),
    "general": Statistic(
        "Trace with no condition",
        "With no client's condition, the trace",
        "The log-odds under the condition that favours no class.",
        margin=0.5,
    ),
    "relearned": Statistic(
        "Trace after relearning",
        "After more training on retained data, the trace",
        "The log-odds after a little more training on retained data alone.",
        margin=0.5,
        is_two_sided=False,
        remedy="Repeat the audit with the retained clients connected, or a lower train.quorum.",
    ),
    "refitted": Statistic(
        "Trace with a refitted head",
        "With its last layer refitted on retained data, the trace",
        "The log-odds with a last layer that imitates the original on retained data.",
        is_two_sided=False,
    ),
    "pattern": Statistic(
        "Pattern of the logits",
        "The pattern",
        "How each class's logit varies over the leaver's samples, whatever its level and scale.",
        unchanged_within=0.5,
        has_trace=False,
    ),
    "distance": Statistic(
        "Distance from retraining",
        "The distance from retraining",
        "How far the probabilities lie from retraining's in any direction, so nothing cancels.",
        margin=0.75,
        is_two_sided=False,
        in_log_odds=False,
    ),
}
"""The statistics that a verdict rests on, beside retained accuracy."""

CANARY_LEVEL = 0.01
"""A `canary_p` below this shows that a trace remains."""

RETAINED_TEST = "retained_acc"
"""The metric that shows whether the retained clients were harmed."""

COMPARED = {
    "trace": "Trace",
    "retained_acc": "Retained",
    "forgotten_acc": "Leaver",
    "asr": "ASR",
    "mia_auc": "MIA AUC",
    "domain_inconsistency": "DI",
    "seconds": "Time",
    "rounds": "Rounds",
    "bytes_sent": "Sent",
    "bytes_stored": "Stored",
}
"""The columns of a comparison, with their headings."""
