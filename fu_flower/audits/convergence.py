"""How soon a training converged, read from its validation accuracy and never from test data."""

from fu_flower.audits.model_set import Findings
from fu_flower.store.metrics import Line

_TOLERANCE = 0.02


def learning_curve(lines: list[Line]) -> dict[int, float]:
    """Return the validation accuracy after each round. Clients report it with the next round."""
    curve = {
        line["round"] - 1: line["val_acc_before"] for line in lines if "val_acc_before" in line
    }
    curve |= {line["round"]: line["val_acc"] for line in lines if "val_acc" in line}
    return dict(sorted(curve.items()))


def first_round_at(curve: dict[int, float], accuracy: float) -> int | None:
    """Return the first round of training that reached `accuracy`."""
    return next((n for n, reached in curve.items() if n > 0 and reached >= accuracy), None)


def note_convergence(findings: Findings, lines: list[Line], seconds: float) -> None:
    """Record when validation accuracy first came within two points of its last value."""
    curve = learning_curve(lines)
    converged = first_round_at(curve, curve[max(curve)] - _TOLERANCE) if curve else None
    if converged is None:
        reason = "The clients have no validation data." if lines else "It ran no federated rounds."
        findings.reasons |= dict.fromkeys(("rounds_to_converge", "seconds_to_converge"), reason)
        return
    later = sum(line["seconds"] for line in lines if line["round"] > converged)
    findings.metrics |= {"rounds_to_converge": converged, "seconds_to_converge": seconds - later}
