"""The settings of the methods that ZeroFU and FedSycle are compared with.

Defaults are the authors', except where docs/methods.md says otherwise.
"""

from typing import Any, Literal

from pydantic import Field

from fu_flower.settings.options import Options


def _rate(default: float | None, description: str) -> Any:
    return Field(default=default, gt=0, le=1e38, description=description)


def _count(default: int | None, description: str, least: int = 1) -> Any:
    return Field(default=default, ge=least, description=description)


def _recovery(least: int = 0) -> Any:
    return _count(10, "Rounds on the retained clients afterwards.", least)


class AdversarialSettings(Options):
    """Distillation on generated images, by default with ZeroFU's budget."""

    rounds: int = _count(100, "Batches that the generator makes.")
    steps: int = _count(10, "Student steps for each of them.")
    batch_size: int = _count(64, "Generated images a step.", 2)
    generator_width: int = _count(32, "The generator's channels.", 2)
    class_share: float = Field(
        default=0.1, gt=0, le=1, description="A class is a leaver's from this share of its data."
    )
    lr: float = _rate(1e-3, "The student's, for Adam.")


class FedGKTSettings(AdversarialSettings):
    """FedGKT."""

    threshold: float = Field(
        default=0.01, gt=0, le=1, description="The most probability that a leaver's class may get."
    )


class FedBadTSettings(AdversarialSettings):
    """FedBadT."""

    lr: float = _rate(1e-4, "The student's, for Adam.")


class FedMMSettings(Options):
    """FedMM."""

    batch_size: int = _count(256, "Noise images of each kind.", 2)
    noise_steps: int = _count(40, "Steps that learn the noise.")
    noise_lr: float = _rate(0.1, "Their rate, for Adam.")
    penalty: float = Field(default=0.1, ge=0, description="λ, on the noise's squared length.")
    steps: int = _count(20, "Steps that impair, and steps that repair.")
    lr: float = _rate(0.02, "The rate of impairing, for Adam.")
    repair_rate: float = _rate(0.5, "The rate of repairing, relative to that.")


class FedEraserSettings(Options):
    """FedEraser."""

    interval: int = _count(2, "Δt: one round in this many is replayed.")
    ratio: float = Field(default=0.5, gt=0, le=1, description="r: the share of `train.epochs`.")


class FedRecoverySettings(Options):
    """FedRecovery."""

    sigma: float = Field(default=0.02, ge=0, description="σ of the noise on each weight.")


class KnotSettings(Options):
    """KNOT."""

    clusters: int = _count(2, "The number of clusters. It acts in training.")


class FedKDUSettings(Options):
    """FedKDU."""

    temperature: float = _rate(3.0, "τ.")
    alpha: float = Field(default=0.0, ge=0, le=1, description="The weight of the true labels.")
    epochs: int = _count(5, "Epochs on the server's images.")
    lr: float | None = _rate(None, "Default: `train.lr`.")


class EWCSGASettings(Options):
    """EWC-SGA."""

    penalty: float = Field(default=0.5, ge=0, description="λ, on moving important weights.")
    fisher: Literal["retained", "leaver"] = Field(
        default="leaver", description="Whose data says which weights are important."
    )
    fisher_samples: int = _count(128, "Samples a client for that, at most.")
    clip: float = _rate(5.0, "The gradient's greatest length.")
    epochs: int | None = _count(None, "Epochs of ascent. Default: `train.epochs`.")
    lr: float | None = _rate(None, "Their rate. Default: `train.lr`.")
    recovery_rounds: int = _recovery()


class MoDeSettings(Options):
    """MoDe."""

    rounds: int | None = _count(None, "Default: as many as the model has.")
    momentum: float = Field(
        default=0.95, ge=0, le=1, description="λ: what each degradation keeps of the model."
    )
    degradation: float = Field(
        default=0.93, gt=0, le=1, description="The share of the rounds that degrade."
    )
    lr: float | None = _rate(None, "The leaver's rate. Default: `train.lr`.")
    retained_rate: float = _rate(0.005, "The retained clients', relative to `train.lr`.")


class FedOSDSettings(Options):
    """FedOSD."""

    rounds: int = _count(10, "Rounds of unlearning.")
    lr: float = _rate(4e-4, "Their rate.")
    recovery_rounds: int = _recovery()
    recovery_lr: float = _rate(1e-6, "Their rate.")


class NoTSettings(Options):
    """NoT."""

    recovery_rounds: int = _recovery(least=1)


class FedQUITSettings(Options):
    """FedQUIT."""

    epochs: int = _count(1, "Epochs of distillation.")
    lr: float = _rate(1e-4, "Their rate, for Adam.")
    batch_size: int = _count(32, "Samples a step.")
    recovery_rounds: int = _recovery()


class PGASettings(Options):
    """Projected gradient ascent."""

    epochs: int = _count(5, "Epochs of ascent, at most.")
    lr: float = _rate(0.01, "Their rate.")
    momentum: float = Field(default=0.9, ge=0, lt=1, description="SGD's momentum.")
    batch_size: int = _count(128, "Samples a step.")
    clip: float = _rate(5.0, "The gradient's greatest length.")
    distance: float = _rate(2.2, "Stop at this squared distance from the leaver's last model.")
    recovery_rounds: int = _recovery()


class ContinueSettings(Options):
    """The control."""

    rounds: int = _count(10, "Rounds on the retained clients.")
