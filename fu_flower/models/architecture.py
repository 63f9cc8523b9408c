"""The descriptions from which any party builds the same network, and the same input for it."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from fu_flower.tasks.base import InputShape, TaskSpec
from fu_flower.utils.hashing import fingerprint

EncoderKind = Literal["fixed", "dinov2", "deadiff", "ip-adapter"]
FeatureKind = Literal["patches", "stages", "fourier", "last"]
CENTRED = (0.5,)
"""As the mean and the std, it lets pixels run from -1 to 1."""
FIXED = "requires_grad=False"
"""As a pattern of frozen layers, it matches the parameters that need no gradient."""


class InputSpec(InputShape):
    """Gives the list of classes and the shape of sample to which all clients' data is brought."""

    classes: tuple[str, ...]


class EncoderSpec(BaseModel):
    """Holds all that is needed to rebuild a frozen encoder.

    `weights` are Hub ids or folders, and `identities` say what each held when the spec was made.
    `version` is that of the code that computes the features.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: EncoderKind
    content_width: int
    style_width: int
    weights: tuple[str, ...] = ()
    identities: tuple[str, ...] = ()
    version: int = 1

    @property
    def id(self) -> str:
        """A name that changes with the features, but not with where a folder lies."""
        return f"{self.kind}-{fingerprint(self.model_dump(exclude={'weights'}))}"


class FeatureSpec(BaseModel):
    """Names the fixed features of a closed-form network, and the most that it has.

    If it `is_adapted`, its logits take account of each client's label distribution.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: FeatureKind
    width: int
    is_adapted: bool = True


class Architecture(BaseModel):
    """Describes a network. Its JSON form is stored with every model.

    `channels`, `image_size`, `frames` and `task` are an `InputShape`, which `task_of` reads.
    `conditioned`, `encoder` and `features` choose what a method adds. `extension_of` reads them.

    Attributes:
        backbone: The value of `model.name`. With an encoder or features there may be none.
        classes: The number of classes.
        conditioned: Whether the network takes each client's label distribution.
        encoder: The frozen encoder whose features the network takes beside each sample.
        features: The fixed features, if the head is solved for in closed form.
        pretrained: The weights from which the backbone's training starts.
        init: The value of `model.init`.
        freeze: The value of `model.freeze`, and `FIXED` if the backbone fixes parameters itself.
        lora: The rank of the adapters that `model.lora` adds, or 0.
        pooling: Whether a text encoder has the classifier that transformers gives it, or else the
            mean of its last states.
        mean: What is subtracted from a pixel, which `task_of` reads. Only images have it.
        std: What it is then divided by, likewise.
    """

    model_config = ConfigDict(frozen=True)

    backbone: str | None
    channels: int
    image_size: int
    classes: int
    conditioned: bool = False
    encoder: EncoderSpec | None = None
    features: FeatureSpec | None = Field(default=None, exclude_if=lambda spec: spec is None)
    pretrained: str | None = None
    init: Literal["he", "pytorch"] = "pytorch"
    frames: int | None = Field(default=None, exclude_if=lambda frames: frames is None)
    task: TaskSpec | None = Field(default=None, exclude_if=lambda task: task is None)
    freeze: tuple[str, ...] = Field(default=(), exclude_if=lambda names: not names)
    lora: int = Field(default=0, exclude_if=lambda rank: not rank)
    pooling: Literal["mean", "own"] = Field(default="mean", exclude_if=lambda way: way == "mean")
    mean: tuple[float, ...] = Field(default=(), exclude_if=lambda values: not values)
    std: tuple[float, ...] = Field(default=(), exclude_if=lambda values: not values)

    @property
    def key(self) -> dict[str, Any]:
        """The JSON form for the keys of stored artifacts, without values that change nothing."""
        neutral = {"init": "pytorch", "mean": list(CENTRED), "std": list(CENTRED)}
        values = self.model_dump(mode="json").items()
        return {name: value for name, value in values if (name, value) not in neutral.items()}

    @property
    def title(self) -> str:
        """The network's name in a few words."""
        if self.features:
            return f"closed-form model ({self.backbone or self.features.kind})"
        name = ("conditioned " if self.conditioned else "") + (self.backbone or "linear classifier")
        return f"{name} with the {self.encoder.kind} encoder" if self.encoder else name
