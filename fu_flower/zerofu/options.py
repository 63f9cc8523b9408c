"""The settings of ZeroFU, and those that its adversarial baselines share."""

from typing import Literal

from pydantic import Field

from fu_flower.settings.options import MOST_GENERATED, Options, count, positive


class ZeroFUOptions(Options):
    """ZeroFU. `l2` and `embedding-loss` act in training, and the rest on a request."""

    l2: float = Field(
        default=0.0, ge=0, description="λ of Eq. 14. The paper's 0.1 makes all conditions alike."
    )
    embedding_loss: bool = Field(default=True, description="Eq. 13. `false` is the first ablation.")
    recipe: Literal["rehearsal", "guided", "literal"] = Field(
        default="rehearsal",
        description="`rehearsal` needs class moments, which training then keeps. Without them it "
        "gives way to `guided`. `literal` is Algorithm 2 as the paper prints it.",
    )
    student: Literal["shared", "per-client"] = Field(
        default="shared", description="`per-client` is the paper's: one distilled on each client."
    )
    feature_loss: bool = Field(default=True, description="FLoss. `false` is the second ablation.")
    rounds: int = count(100, "T_u: batches that the generator makes.")
    steps: int = count(9, "T_k: student steps for each of them.")
    batch_size: int = count(64, "Generated samples a step.", 2, MOST_GENERATED)
    lr: float | None = positive(
        None, "Default: 0.001 for Adam, or 0.0003 if `rehearsal` keeps no layer; `literal`: 0.005."
    )
    temperature: float = Field(default=2.0, gt=0, description="τ of KLoss.")
    beta: float = Field(default=5.0, ge=0, description="β, the weight of KLoss.")
    gamma: float = Field(default=2.0, ge=0, description="γ, the weight of ALoss.")
    generator_width: int = count(32, "The generator's channels. `rehearsal` has half.", 2, 1024)
    stand_in_samples: int = Field(
        default=4000, ge=1, description="`rehearsal`: the most images of all stand-ins in a round."
    )
    kept_layers: int = Field(
        default=2,
        ge=0,
        description="`rehearsal`: the original's first convolutions that the student keeps, "
        "if images have 24 pixels a side or more.",
    )
    damping: float = Field(
        default=1.0, ge=0, description="How far the leaver's classes are damped. 0: not."
    )
    leaver_damping: float = Field(
        default=3.0,
        ge=0,
        description="`guided`: the same under the leaver's condition, for classes only it had.",
    )
    leaver_weight: float = Field(
        default=0.25,
        ge=0,
        description="`guided`: KLoss under the leaver's condition, relative to β.",
    )


class AdversarialOptions(Options):
    """Distillation on generated images, by default with ZeroFU's budget."""

    rounds: int = count(100, "Batches that the generator makes.")
    steps: int = count(10, "Student steps for each of them.")
    batch_size: int = count(64, "Generated samples a step.", 2, MOST_GENERATED)
    generator_width: int = count(32, "The generator's channels.", 2, 1024)
    class_share: float = Field(
        default=0.1, gt=0, le=1, description="A class is a leaver's from this share of its data."
    )
    lr: float = positive(1e-3, "The student's, for Adam.")
