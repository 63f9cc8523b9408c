"""The description from which any party builds the same network."""

from pydantic import BaseModel, ConfigDict


class Architecture(BaseModel):
    """A backbone for square images, with or without ZeroFU's condition module."""

    model_config = ConfigDict(frozen=True)

    backbone: str
    channels: int
    image_size: int
    classes: int
    conditioned: bool = False
