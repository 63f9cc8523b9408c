"""Every figure of an audit, with its name and its meaning. docs/audit.md has the definitions."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Measure:
    """One figure. Those in the groups `leaver` and `membership` derive from the leaver's data."""

    title: str
    group: Literal["retained", "leaver", "membership", "weights", "images", "cost"]
    unit: Literal["rate", "number", "seconds", "rounds", "bytes"]
    meaning: str


MEASURES = {
    "retained_acc": Measure(
        "Retained accuracy",
        "retained",
        "rate",
        "Accuracy on the retained clients' test data, each with the model that it would use.",
    ),
    "retained_balanced_acc": Measure(
        "Balanced accuracy",
        "retained",
        "rate",
        "The same, with each of a client's classes counting equally.",
    ),
    "majority_rate": Measure(
        "Majority-class rate",
        "retained",
        "rate",
        "What the retained clients would score by always answering their commonest class.",
    ),
    "worst_client_loss": Measure(
        "Worst client's loss",
        "retained",
        "rate",
        "The most accuracy that any retained client has lost since the original.",
    ),
    "domain_inconsistency": Measure(
        "Domain inconsistency",
        "retained",
        "number",
        "How unevenly the retained domains' accuracy changed since the original. 0 is even.",
    ),
    "forgotten_acc": Measure(
        "Leaver's accuracy",
        "leaver",
        "rate",
        "Accuracy on the leaver's test data, under its own condition if the model takes one.",
    ),
    "forgotten_acc_as_retained": Measure(
        "Leaver's accuracy as retained",
        "leaver",
        "rate",
        "The same, averaged over the retained clients' conditions.",
    ),
    "forgotten_acc_general": Measure(
        "Leaver's accuracy, general condition",
        "leaver",
        "rate",
        "Accuracy on all the leaver's data, under the condition that favours no class.",
    ),
    "forgotten_train_acc": Measure(
        "Leaver's training accuracy",
        "leaver",
        "rate",
        "Accuracy on the very images that the leaver trained on.",
    ),
    "confidence": Measure(
        "Confidence on the leaver",
        "leaver",
        "number",
        "The mean log-odds of the true class. Far below retraining's is a give-away too.",
    ),
    "confidence_general": Measure(
        "Confidence, general condition",
        "leaver",
        "number",
        "The same, under the condition that favours no class.",
    ),
    "agreement": Measure(
        "Agreement with retraining",
        "leaver",
        "rate",
        "How often the model gives a retrained model's answer on the leaver's data.",
    ),
    "relearned_acc": Measure(
        "Accuracy after relearning",
        "leaver",
        "rate",
        "Accuracy on the leaver's data after a little more training on retained data alone.",
    ),
    "restored_acc": Measure(
        "Accuracy with the old last layer",
        "leaver",
        "rate",
        "Accuracy on the leaver's data with the original's last layer put back, where that fits.",
    ),
    "asr": Measure(
        "Backdoor success rate",
        "leaver",
        "rate",
        "How often the leaver's trigger still brings up its target class (ASR).",
    ),
    "asr_as_retained": Measure(
        "Backdoor success rate as retained",
        "leaver",
        "rate",
        "The same, averaged over the retained clients' conditions.",
    ),
    "mia_auc": Measure(
        "Membership AUC",
        "membership",
        "rate",
        "How well RMIA tells the leaver's training images from its held-out ones. 50% is chance.",
    ),
    "mia_tpr": Measure(
        "Membership TPR at 1% FPR",
        "membership",
        "rate",
        "The share of training images that RMIA finds while accusing 1% of held-out ones.",
    ),
    "mia_precision": Measure(
        "Logistic attack's precision",
        "membership",
        "rate",
        "Of the leaver's images that ZeroFU's attack on features calls members, those that are.",
    ),
    "mia_recall": Measure(
        "Logistic attack's recall",
        "membership",
        "rate",
        "The share of the leaver's training images that this attack calls members.",
    ),
    "weight_distance": Measure(
        "Weight distance",
        "weights",
        "number",
        "L2 distance to the retrainings, over their norm. It mostly reflects initialisation.",
    ),
    "image_mse": Measure(
        "MSE, generated to real",
        "images",
        "number",
        "Mean squared error between a generated and a real image of one class, in 0 to 255.",
    ),
    "image_psnr": Measure(
        "PSNR, generated to real", "images", "number", "Their peak signal-to-noise ratio, in dB."
    ),
    "image_ssim": Measure(
        "SSIM, generated to real", "images", "number", "Their structural similarity. 1 is a copy."
    ),
    "real_mse": Measure(
        "MSE, real to real", "images", "number", "The control: two real images of one class."
    ),
    "real_psnr": Measure("PSNR, real to real", "images", "number", "The control for PSNR."),
    "real_ssim": Measure("SSIM, real to real", "images", "number", "The control for SSIM."),
    "seconds": Measure("Time", "cost", "seconds", "The time that making this model took."),
    "rounds": Measure("Rounds", "cost", "rounds", "The federated rounds that it took."),
    "bytes_sent": Measure(
        "Bytes sent", "cost", "bytes", "Tensors sent both ways, with each client a site of its own."
    ),
    "bytes_stored": Measure(
        "Bytes stored", "cost", "bytes", "What training had to keep on disk for the method."
    ),
    "rounds_to_converge": Measure(
        "Rounds to converge",
        "cost",
        "rounds",
        "The first round with validation accuracy within two points of the last round's.",
    ),
    "seconds_to_converge": Measure(
        "Time to converge", "cost", "seconds", "The time until the end of that round."
    ),
}

COMPARED = {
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
