"""The descriptions from which any party builds the same network, and the same input for it."""

from pydantic import BaseModel, ConfigDict, Field

from fu_flower.fedsycle.spec import EncoderSpec

_PRETRAINED_SIZE = 224


class InputSpec(BaseModel):
    """What all clients' data is brought to: one list of classes, and one shape of image or clip."""

    model_config = ConfigDict(frozen=True)

    classes: tuple[str, ...]
    channels: int
    image_size: int
    frames: int | None = None


class Architecture(BaseModel):
    """A backbone for square images, alone or with ZeroFU's conditions or FedSycle's encoder.

    With an encoder there may be no backbone. `pretrained` is where the backbone's training starts.
    With `frames` it takes clips of that length.
    """

    model_config = ConfigDict(frozen=True)

    backbone: str | None
    channels: int
    image_size: int
    classes: int
    conditioned: bool = False
    encoder: EncoderSpec | None = None
    pretrained: str | None = None
    frames: int | None = Field(default=None, exclude_if=lambda frames: frames is None)

    @property
    def title(self) -> str:
        """The network in a few words."""
        name = ("conditioned " if self.conditioned else "") + (self.backbone or "linear classifier")
        return f"{name} with the {self.encoder.kind} encoder" if self.encoder else name

    def encoder_size(self, encoder: EncoderSpec) -> int:
        """Return the size at which `encoder` reads a file, however small the backbone's copy is."""
        return self.image_size if encoder.kind == "fixed" else _PRETRAINED_SIZE
